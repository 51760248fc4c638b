"""Training on a real Dask cluster, whose workers come and go."""

import importlib
import logging
import os
import signal
import sys
import threading
import time

import distributed
import numpy as np
import psutil
import pytest
from logged_job import OPTIONS, gumbel, ress

from nfconstraint import InputError
from nfconstraint.training import Target, train
from nfconstraint.training.calling.pools import open_pool
from nfconstraint.training.calling.workers import Workers


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "silence_logs": logging.CRITICAL}
    # Even without a dashboard it serves HTTP, by default on a port that may be taken.
    options |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def crew_of(client):
    workers = map(psutil.Process, client.run(os.getpid).values())
    children = [child for worker in workers for child in worker.children()]
    return [child for child in children if "serving" in " ".join(child.cmdline())]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_worker_is_killed_midway_another_joins_and_a_few_points_fail(client, tmp_path, caplog):
    killed = tmp_path / "killed"

    def nll(x):
        with (tmp_path / "callers").open("a") as log:
            print(os.getppid(), file=log, flush=True)
        if len((tmp_path / "callers").read_text().split()) > 400 and not killed.exists():
            killed.touch()
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)
        digit = int(abs(x[0]) * 1e7) % 50
        return {1: np.nan}.get(digit, x[0] + np.exp(-x[0])) if digit != 2 else [][0]

    def join():
        wait_until((tmp_path / "callers").exists)
        client.cluster.scale(2)

    (joining := threading.Thread(target=join)).start()
    target = Target(nll=nll, names=["x"], best_fit=[0], covariance=[[1]])
    flow = train(target, workers=client, run_dir=tmp_path / "run", **OPTIONS | {"max_calls": 1500})
    joining.join()
    assert len(set((tmp_path / "callers").read_text().split())) >= 2
    # Had the 4% that fail been taken as zero, both would be that much lower.
    assert min(ress(flow), flow.validation.ress) > 0.99
    assert flow.validation.log_evidence == pytest.approx(0, abs=0.015)
    failures = flow.provenance["failures"]
    assert min(failures["nan"], failures["exception"]) > 5
    assert failures["interrupted"] >= 1
    assert f"{failures['exception']} exception" in caplog.text
    assert "Dask worker left or was killed at x=" in (tmp_path / "run" / "failures.log").read_text()
    assert not crew_of(client)


def test_by_address_with_a_script_that_the_workers_cannot_see(client, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text(
        "from nfconstraint.training import Target\n"
        "from functools import cached_property\n"
        "class Fit:\n"
        "    slope = cached_property(lambda self: 2)\n"
        "def nll(x): return Fit().slope * x[0]\n"
        "def make(): return Target(nll=nll, names=['x'], start=[0])\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    make = importlib.import_module("only_here").make
    with open_pool(make, client.scheduler.address, 120) as (target, pool):
        workers = Workers(target.likelihood, pool, 1000, lambda _: None)
        assert workers.cost(np.arange(3.0)[:, None]).tolist() == [0, 2, 4]
    del sys.modules["only_here"]


def test_a_trainer_that_vanishes_leaves_no_process_on_the_cluster(client):
    from nfconstraint.training.calling.cluster import ClusterPool

    with distributed.Client(client.scheduler.address, set_as_default=False) as other:
        ClusterPool(Target(nll=gumbel, names=["x"], start=[0]), other, 120)
        wait_until(lambda: crew_of(client))
    wait_until(lambda: not crew_of(client))


def test_an_address_that_is_none():
    with pytest.raises(InputError, match="cannot reach a Dask scheduler at nowhere://"):
        train(Target(nll=gumbel, names=["x"], start=[0]), workers="nowhere://127.0.0.1:1")
