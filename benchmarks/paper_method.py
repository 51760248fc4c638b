"""The paper's method beside the default on the standard yardstick: python paper_method.py

Everything runs in this process, and times are CPU times. `--full` takes the sizes of the paper's
Table 5, which need far longer; the default sizes have a hundredth of its weights.
"""

import argparse
import time

from scoring import score_draws
from yardsticks import yardstick

from nfconstraint.training import Hybrid, train

REDUCED = Hybrid(couplings=2, coupling_units=32, splines=3, spline_units=40)
DRAWS = 100_000
# The paper spends 2.5 of its 4 million calls on the post-fit Gaussian.
GAUSSIAN_SHARE = 0.625


def run(label, seed, calls, **method):
    standard, began = yardstick("standard", seed), time.process_time()
    options = {"max_calls": calls, "seed": seed, "workers": 0, "min_ress": 0, "progress": False}
    flow = train(standard.target, **method, **options)
    seconds = time.process_time() - began
    weights = sum(weight.size for weight in flow.model.weights.values())
    ress, made = score_draws(flow, standard.nll, DRAWS)[0], flow.provenance["calls"]
    print(f"| {label} | {weights:,} | {made:,} | {seconds:.0f} | {ress:.1%} |", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=15_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--full", action="store_true")
    options = parser.parse_args()
    seed, calls, sizes = options.seed, options.calls, Hybrid() if options.full else REDUCED

    def paper(label, calls):
        first = round(GAUSSIAN_SHARE * calls)
        return run(label, seed, calls, architecture=sizes, loss="symmetric_kl", first_data=first)

    print("| Method | Weights | Calls | Seconds | rESS |\n| --- | --- | --- | --- | --- |")
    ours, theirs = run("Default", seed, calls), paper("Paper's, equal calls", calls)
    # The steps, and so the time, are about in proportion to the calls.
    paper("Paper's, about equal time", max(5000, round(calls * ours / theirs)))
    run("Default architecture, paper's loss", seed, calls, loss="symmetric_kl")


if __name__ == "__main__":
    main()
