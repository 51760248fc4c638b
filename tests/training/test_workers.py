"""Faults in real worker processes."""

import ctypes
import gc
import os
import signal
import sys
import threading
import time
import tracemalloc
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from nfconstraint import InputError, TrainingError
from nfconstraint.training import Target
from nfconstraint.training.calling.pace import Pace
from nfconstraint.training.calling.pools import open_pool
from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.rows import Stage, Status

POINTS = np.arange(12.0)[:, None]


def target_of(nll, **options):
    return Target(nll=nll, names=["x"], start=[0], **options)


@contextmanager
def started(source, count=1, timeout=None, load_timeout=120):
    with open_pool(source, count, load_timeout) as (target, pool):
        yield Workers(target.likelihood, pool, 10**6, lambda _: None, timeout)


def answered(workers, points=POINTS, stage=Stage.TRAINING):
    rows = workers.rows(len(points))
    rows["point"], rows["stage"] = points, stage
    workers.dispatcher.submit(rows.copy())
    while workers.dispatcher.outstanding:
        found, places = workers.receive(block=True)
        rows[places] = found
    return rows


def test_each_fault_costs_its_own_point_and_no_other(tmp_path):
    def nll(x):
        with (tmp_path / "calls").open("a") as log:
            print(int(x[0]), file=log)
        if x[0] == 2:
            ctypes.memset(0, 0, 1)
        if x[0] == 4:
            time.sleep(600)
        if x[0] == 6 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {}["key"] if x[0] == 8 else x[0]

    with started(target_of(nll), count=2, timeout=1.5) as workers:
        answered(workers, POINTS[:1])  # now that it is known to be fast, points share a task
        rows = answered(workers, POINTS[1:])
    bad = {2: Status.CRASH, 4: Status.TIMEOUT, 8: Status.EXCEPTION}
    assert rows["status"].tolist() == [bad.get(x, Status.VALUE) for x in range(1, 12)]
    expected = [np.nan if x in bad else -x for x in range(1, 12)]
    np.testing.assert_array_equal(rows["log_likelihood"], expected)
    assert sorted(np.loadtxt(tmp_path / "calls")) == sorted([*range(12), 2, 4, 6])
    found = workers.faults.provenance()
    assert sorted(found["points"]) == [[2], [4], [8]]
    assert sorted(found["interrupted_points"]) == [[2], [4], [6]]
    assert workers.calls == 12


def test_a_worker_killed_while_idle_is_replaced_with_no_blame_on_a_point():
    with started(target_of(lambda x: os.getpid())) as workers:
        first = psutil.Process(int(workers.cost(POINTS[:1])[0]))
        first.kill()
        while first.status() != "zombie":
            time.sleep(0.01)
        assert workers.cost(POINTS[:1])[0] not in (first.pid, np.inf)
    assert not workers.faults.provenance()


def test_a_vectorized_function_is_narrowed_down_to_the_points_that_fail():
    def nll(x):
        if 3 in x:
            raise ValueError("no threes")
        return os._exit(1) if 7 in x else x[:, 0]

    with started(target_of(nll, vectorized=True)) as workers:
        rows = answered(workers)
    assert {i: s for i, s in enumerate(rows["status"]) if s} == {
        3: Status.EXCEPTION,
        7: Status.CRASH,
    }
    np.testing.assert_array_equal(np.delete(rows["log_likelihood"] + POINTS[:, 0], [3, 7]), 0)


def test_a_factory_runs_once_in_each_worker_and_never_here(tmp_path):
    def make():
        lock = threading.Lock()  # cannot be pickled
        (tmp_path / str(os.getpid())).write_text(str({"jax", "torch"} & set(sys.modules)))
        return Target(nll=lambda x: lock and x[0], names=["x"], start=[0], lower=-1)

    with started(make, count=2) as workers:
        assert workers.parameters.lower == [-1]
        while len(list(tmp_path.iterdir())) < 2:
            np.testing.assert_array_equal(workers.cost(POINTS), POINTS[:, 0])
        while not all(path.read_text() for path in tmp_path.iterdir()):
            time.sleep(0.01)
    makers = {int(path.name): path.read_text() for path in tmp_path.iterdir()}
    assert list(makers.values()) == ["set()", "set()"]
    assert not any(map(psutil.pid_exists, makers))


def test_workers_that_make_different_likelihoods_are_refused():
    def make():
        offset = os.getpid()
        return Target(nll=lambda x: offset + x[0], names=["x"], start=[0])

    def keep_asking(workers):
        for _ in range(100_000):
            answered(workers)

    with started(make, count=2) as workers, pytest.raises(InputError, match="different Targets"):
        keep_asking(workers)


@pytest.mark.parametrize(
    ("make", "options", "error", "message"),
    [
        (lambda: 1 / 0, {}, TrainingError, "(?s)making the Target failed.*ZeroDivisionError"),
        (lambda: 1 / 0, {"count": 0}, TrainingError, "(?s)Target failed.*ZeroDivisionError"),
        (lambda: time.sleep(600), {"load_timeout": 0.05}, TrainingError, "failed to load 3 times"),
        (lambda: 3, {"count": 0}, InputError, "must return a Target, not int"),
        (lambda x: x, {"count": 0}, InputError, r"write Target\(nll="),
    ],
)
def test_bad_factories(make, options, error, message):
    with pytest.raises(error, match=message), started(make, **options):
        pass


def test_many_failures_stop_early_with_the_first_traceback_and_point():
    calls = []

    def fragile(x):
        calls.append(x)
        return x[0] if x[0] < 100 or x[0] % 3 else [][0]

    with started(target_of(fragile), count=0) as workers:
        with pytest.raises(TrainingError, match=r"failed at .* draws from the model") as caught:
            [answered(workers, part) for part in np.arange(9000.0).reshape(-1, 20, 1)]
        assert len(calls) < 400
    assert caught.value.point.tolist() == [102]
    assert "IndexError: list index out of range (at x=102)" in str(caught.value)
    assert "in fragile" in str(caught.value)


def test_a_lone_nan_is_told_from_a_region_of_them():
    with started(target_of(lambda x: np.nan if x[0] == 3 or x[0] > 9.5 else 0.0), 0) as workers:
        workers.dispatcher.filler.best_fit = np.zeros(1)
        rows = answered(workers)
    found = {i: status for i, status in enumerate(rows["status"]) if status}
    assert found == {3: Status.NAN, 10: Status.NAN_REGION, 11: Status.NAN_REGION}
    assert workers.calls == 15


def test_before_training_a_lone_failure_is_replaced_by_its_neighbour():
    with started(target_of(lambda x: 1 / 0 if x[0] == 3 else x[0]), count=0) as workers:
        np.testing.assert_allclose(workers.cost(POINTS), POINTS[:, 0], atol=0.004)
    assert workers.faults.provenance()["exception"] == 1


def test_the_default_timeout_follows_the_longest_call():
    pace = Pace()
    assert pace.timeout(1) == 3600
    pace.observe(1, 0.4)
    assert pace.timeout(1) == 30
    pace.observe(10, 4.0)
    assert (pace.timeout(1), pace.timeout(20)) == (120, 240)


def test_nothing_is_kept_of_the_calls_that_have_come_back():
    def in_use_after(rounds):
        for _ in range(rounds):
            answered(workers, np.arange(100.0)[:, None])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with started(target_of(lambda x: x[0] if x[0] else np.nan)) as workers:
        workers.dispatcher.pool.task_seconds = 0.0  # a task for each call
        tracemalloc.start()
        try:
            before, after = in_use_after(2), in_use_after(20)
        finally:
            tracemalloc.stop()
    assert after - before < 2000 * 40  # a row alone has 41 bytes
