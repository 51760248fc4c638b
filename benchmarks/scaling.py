"""How busy workers are, what that costs in fidelity, and the limits of one trainer.

Usage: python benchmarks/scaling.py busy WORKERS CALLS [dask]
       python benchmarks/scaling.py limit CALLS [dask]

Both train on the standard yardstick with a run folder. `busy` adds a sleep of 0.4 s to each call
and compares the model with the in-process one. `limit` adds none, and measures the trainer alone.
"""

import os
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from scoring import score_draws
from yardsticks import yardstick

from nfconstraint.training import Target, train

SLEEP = 0.4
OPTIONS = {"seed": 1, "min_ress": 0, "progress": False}


def one_at_a_time(source, sleep, log):
    """Each call appends its process, beginning and end to `log`."""

    def nll(x):
        began = time.time()
        time.sleep(sleep)
        value = source.nll(x[None])[0]
        with log.open("ab") as file:
            file.write(np.array([os.getpid(), began, time.time()]).tobytes())
        return value

    known = {"best_fit": source.best_fit, "covariance": source.covariance}
    return Target(nll=nll, names=source.names, **known)


@contextmanager
def workers_of(count, dask):
    """The scheduler of a Dask cluster gets a process of its own, as it would a machine."""
    if not dask:
        yield count
        return
    from distributed.deploy.subprocess import SubprocessCluster

    sizes = {"n_workers": 2, "threads_per_worker": max(1, count // 2)}
    with SubprocessCluster(host="127.0.0.1", dashboard_address=None, **sizes) as cluster:
        yield cluster.scheduler_address


def busy(count, calls, dask):
    problem = yardstick("standard")
    with tempfile.TemporaryDirectory() as folder, workers_of(count, dask) as workers:
        log = Path(folder) / "calls"
        target = one_at_a_time(problem.source, SLEEP, log)
        began, cpu = time.time(), time.process_time()
        flow = train(target, max_calls=calls, workers=workers, run_dir=f"{folder}/run", **OPTIONS)
        ended, cpu = time.time(), time.process_time() - cpu
        callers, starts, ends = np.fromfile(log).reshape(-1, 3).T
    loaded = max(starts[callers == caller].min() for caller in set(callers))

    def busy_since(moment):
        return np.maximum(ends - np.maximum(starts, moment), 0).sum() / count / (ended - moment)

    print(
        f"{count} workers, {len(starts):,} calls in {ended - began:.0f} s: busy "
        f"{busy_since(began):.1%} of the whole run and {busy_since(loaded):.1%} "
        f"once all had loaded ({loaded - began:.0f} s); trainer CPU {cpu:.0f} s; "
        f"rESS {score_draws(flow, problem.nll, 100_000)[0]:.1%}",
        flush=True,
    )
    cpu = time.process_time()
    flow = train(problem.target, max_calls=calls, workers=0, **OPTIONS)
    print(
        f"In-process: {flow.provenance['calls']:,} calls; CPU {time.process_time() - cpu:.0f} s; "
        f"rESS {score_draws(flow, problem.nll, 100_000)[0]:.1%}"
    )


def limit(calls, dask):
    """Each call is a task of its own, as it is when calls are slow."""
    from nfconstraint.training.calling.cluster import ClusterPool
    from nfconstraint.training.calling.pools import LocalPool

    LocalPool.task_seconds = ClusterPool.task_seconds = 0.0
    source, memory, finished = yardstick("standard").source, [], threading.Event()

    def watch():
        while not finished.wait(0.5):
            memory.append(psutil.Process().memory_info().rss / 1e6)

    with tempfile.TemporaryDirectory() as folder, workers_of(2, dask) as workers:
        target = one_at_a_time(source, 0.0, Path(folder) / "calls")
        threading.Thread(target=watch, daemon=True).start()
        cpu = time.process_time()
        flow = train(target, max_calls=calls, workers=workers, run_dir=f"{folder}/run", **OPTIONS)
        rate = flow.provenance["calls"] / (time.process_time() - cpu)
        finished.set()
        for child in psutil.Process().children() if dask else ():
            if "scheduler" in " ".join(child.cmdline()):
                print(f"Scheduler: {flow.provenance['calls'] / sum(child.cpu_times()[:2]):.0f}/s")
    quarters = ", ".join(f"{part.max():.0f}" for part in np.array_split(np.array(memory), 4))
    print(
        f"{flow.provenance['calls']:,} calls at {rate:.0f} for each second of the trainer's CPU, "
        f"which {rate * SLEEP:.0f} workers supply; MB in each quarter of the run: {quarters}"
    )


if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if word != "dask"]
    if (*words[:1], len(words)) not in (("busy", 3), ("limit", 2)):
        sys.exit(__doc__)
    {"busy": busy, "limit": limit}[words[0]](*map(int, words[1:]), "dask" in sys.argv)
