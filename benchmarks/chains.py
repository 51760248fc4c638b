"""Models from chains: agreement with public chains, fidelity on the yardstick, and memory.

python benchmarks/chains.py public [--seeds 1 2 3]
python benchmarks/chains.py metropolis [--seeds 1 2 3]
python benchmarks/chains.py memory [--steps 1000000 3000000] [--folder DIRECTORY]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from scipy import special
from scoring import score_draws
from yardsticks import SHARED, yardstick

import nfconstraint
from nfconstraint.training import fit_samples
from nfconstraint.training.readers import read_chain

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/support"))

import sampled

PUBLIC = (
    "DES_shear.1.txt",
    "eight_schools-eight_schools_noncentered.json.zip",
    "non_centered_eight.nc",
    "eight_schools_output1.csv",
)
STEPS, ACCEPTANCE = 400_000, 0.234
WIDE, BLOCK = 700, 5000


def timed_fit(*arguments, **options):
    began = time.process_time()
    flow = fit_samples(*arguments, **options, progress=False)
    made = flow.provenance
    return (
        flow,
        f"{made['model']} from the {made['fitted_to']}, {time.process_time() - began:.0f} s",
    )


def public(seed):
    for name in PUBLIC:
        chain = read_chain(SHARED / "data/chains" / name)
        flow, how = timed_fit(chain, seed=seed)
        worst = abs(sampled.pulls(flow, sampled.steps_of(chain, flow.names))).max(axis=1)
        print(f"{name}, seed {seed}: {how}; worst mean, width and quantiles {worst.round(1)}")


def metropolis(seed):
    truth, rng = yardstick("standard", seed).source, np.random.default_rng(seed)
    factor = np.linalg.cholesky(truth.covariance) * 2.38 / np.sqrt(len(truth.names))

    def run(start, steps):
        points, values = sampled.metropolis(lambda x: -truth.nll(x), start, factor, steps, rng)
        return points, values, np.mean(np.diff(values) != 0)

    point = truth.best_fit
    for trial in range(8):
        points, _, rate = run(point, 2500)
        factor *= (special.ndtri(ACCEPTANCE / 2) / special.ndtri(rate / 2)) ** (1 / max(trial, 1))
        point = points[-1]
    points, values, rate = run(truth.best_fit, STEPS)
    flow, how = timed_fit(points, truth.names, log_likelihood=values, seed=seed)
    with tempfile.TemporaryDirectory() as folder:
        flow.save(Path(folder, "model.nfm"))
        ress, _ = score_draws(nfconstraint.load(Path(folder, "model.nfm")), truth.nll, 100_000)
    own = flow.validation
    print(
        f"seed {seed}, acceptance {rate:.3f}, effective size {own.effective_samples:.0f}: {how}; "
        f"rESS {ress:.1%}, by its own validation {own.ress or 0:.1%}"
    )


def write_wide_chain(path, steps):
    """An emcee file of correlated parameters, four of them curved, that repeats rows as MCMC does.

    Its distinct rows are independent. That is the costliest case: it is read twice, and supports
    a flow.
    """
    rng = np.random.default_rng(1)
    with h5py.File(path, "w") as file:
        group = file.create_group("mcmc")
        group.attrs["iteration"] = steps
        points = group.create_dataset("chain", (steps, 1, WIDE), "f4")
        values = group.create_dataset("log_prob", (steps, 1), "f8")
        for start in range(0, steps, BLOCK):
            moves = np.r_[0, np.cumsum(rng.random(min(BLOCK, steps - start) - 1) < ACCEPTANCE)]
            base = rng.standard_normal((moves[-1] + 1, WIDE))
            rows = base + 0.6 * np.pad(base[:, :-1], ((0, 0), (1, 0)))
            rows[:, -4:] += 0.5 * base[:, :4] ** 2
            points[start : start + BLOCK, 0] = rows[moves]
            values[start : start + BLOCK, 0] = -0.5 * np.sum(base**2, axis=1)[moves]


def memory(steps, folder):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        chain, model = Path(scratch, "chain.h5"), Path(scratch, "model.nfm")
        write_wide_chain(chain, steps)
        command = [sys.executable, "-m", "nfconstraint.cli", "train", chain, "-o", model]
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    print(
        f"{steps:,} steps by {WIDE}: exit status {status}, peak memory "
        f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB, {usage.ru_utime + usage.ru_stime:.0f} s of CPU"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["public", "metropolis", "memory"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, nargs="+", default=[1_000_000, 3_000_000])
    parser.add_argument("--folder", help="for the chain, which takes 2.8 GB a million steps")
    chosen = parser.parse_args()
    if chosen.what == "memory":
        for count in chosen.steps:
            memory(count, chosen.folder)
    else:
        for seed in chosen.seeds:
            (public if chosen.what == "public" else metropolis)(seed)
