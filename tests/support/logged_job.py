"""A training job that logs every call, and that can be interrupted at a chosen one.

Usage: python logged_job.py FOLDER CALL SIGNAL
"""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

from nfconstraint import training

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
            time.sleep(0.2)
            os.kill(trainer, signal_number)
            time.sleep(600)

    from nfconstraint.training import run
    from nfconstraint.training.calling import dispatch

    # A shell starts a background job with Ctrl-C ignored, and this process would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    run.SAVE_SECONDS, dispatch.MAX_TASK = 0.0, 4
    training.train(logged_target(folder, interrupt), workers=1, run_dir=f"{folder}/run", **OPTIONS)
