"""rESS per likelihood call, with default settings: python fidelity.py [ROW ...] [--seeds N]

Each run has its own likelihood seed and training seed, and is scored from its saved file. The last
line of a row gives the worst of its runs. All rows take about two hours.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import lhc_workspaces
import numpy as np
import scoring
from yardsticks import SHAPES, yardstick

import nfconstraint
from nfconstraint.training import train


class Row(NamedTuple):
    yardstick: str
    calls: int
    gradients: bool = False
    tails: bool = False
    draws: int = 100_000


ROWS = {
    "standard-10k": Row("standard", 10_000),
    "standard-40k": Row("standard", 40_000, tails=True),
    "standard-200k": Row("standard", 200_000),
    "standard-gradients": Row("standard", 10_000, gradients=True),
    "awkward": Row("awkward", 60_000),
    "walls": Row("walls", 100_000, tails=True),
    "atlas": Row("atlas", 50_000, gradients=True),
    "t2k-gradients": Row("t2k", 50_000, gradients=True),
    "t2k": Row("t2k", 400_000),
    **{name: Row(name, 50_000) for name in SHAPES},
    **{name: Row(name, 50_000, True, draws=10_000) for name in lhc_workspaces.DESIGNS},
}


def measure(row, seed, path):
    case = yardstick(row.yardstick, seed, row.gradients)
    began = time.monotonic()
    train(case.target, max_calls=row.calls, seed=seed, progress=False).save(path)
    seconds, flow = time.monotonic() - began, nfconstraint.load(path)
    ress, log_integral = scoring.score_draws(flow, case.nll, row.draws)
    given = case.target.covariance is not None
    fit = (case.target.best_fit, case.target.covariance) if given else (flow.mode, flow.covariance)
    figures = {
        "rESS": ress,
        "calls": flow.provenance["calls"],
        "seconds": seconds,
        "kB": path.stat().st_size / 1e3,
    }
    if seed == 1:
        bounds = flow.lower, flow.upper
        figures["Gaussian rESS"] = scoring.gaussian_ress(*fit, *bounds, case.nll, row.draws)
    if row.yardstick in SHAPES:
        figures["coverage error"] = abs(np.exp(log_integral - case.source.log_normaliser) - 1)
    if row.tails:
        crossings = scoring.true_crossings(case.source, (3, 5))
        errors = scoring.profile_errors(flow, case.source, crossings)
        figures |= {f"profile error at {n}σ": error for n, error in errors.items()}
        figures["mode shift"] = np.max(abs(flow.mode - fit[0]) / np.sqrt(np.diag(fit[1])))
        figures["miss from 10σ out"] = scoring.distant_start_error(flow)
    return figures


def show(label, figures):
    print(f"{label}:", ", ".join(f"{name} {x:.6g}" for name, x in figures.items()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder for the models")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.rows:
            runs = []
            for seed in range(1, options.seeds + 1):
                path = Path(options.keep or scratch, f"{name}-{seed}.nfm")
                runs.append(measure(ROWS[name], seed, path))
                show(f"  {name}, seed {seed}", runs[-1])
            worst = {k: (min if "rESS" in k else max)(run[k] for run in runs) for k in runs[-1]}
            show(name, worst)


if __name__ == "__main__":
    main()
