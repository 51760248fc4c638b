"""A training job that logs every call, and that can be interrupted at a chosen one.

Usage: python logged_job.py FOLDER CALL SIGNAL
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

from nfconstraint import training

LATE_CALL = 500
OPTIONS = {"max_calls": 1000, "seed": 1, "progress": False}


def gumbel(x):
    return x[..., 0] + np.exp(-x[..., 0])


def logged_target(folder, at_call=lambda number: None, scale=1.0):
    def nll(x):
        with (Path(folder) / "calls").open("ab") as log:
            log.write(x.tobytes())
            log.flush()
            number = log.tell() // x.nbytes
        at_call(number)
        return scale * gumbel(x)

    return training.Target(nll=nll, names=["x"], start=[1])


def calls_made(folder):
    return np.fromfile(Path(folder) / "calls")


def ress(flow):
    draws = flow.sample(20_000, seed=2)
    weights = np.exp(-gumbel(draws) - flow.log_prob(draws))
    return weights.mean() ** 2 / np.mean(weights**2)


if __name__ == "__main__":
    folder, chosen, signal_number, trainer = sys.argv[1], *map(int, sys.argv[2:]), os.getpid()

    def interrupt(number):
        if number == chosen:
            (Path(folder) / "worker").write_text(str(os.getpid()))
            # On a busy machine, the worker gets this far while the first steps still compile.
            while chosen > LATE_CALL and not Path(folder, "run", "state.safetensors").exists():
                time.sleep(0.1)
            time.sleep(0.2)
            os.kill(trainer, signal_number)
            time.sleep(600)

    from nfconstraint.training import run
    from nfconstraint.training.calling import dispatch

    run.SAVE_SECONDS, dispatch.MAX_TASK = 0.0, 4
    target = logged_target(folder, interrupt)
    training.train(target, workers=1, run_dir=f"{folder}/run", call_timeout=300, **OPTIONS)
