"""The exchange with slow workers, against a stand-in that learns nothing."""

import time
from types import SimpleNamespace

import numpy as np

from nfconstraint import Flow
from nfconstraint.training import Target
from nfconstraint.training.calling.pools import open_pool
from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.proposals import Proposal
from nfconstraint.training.schedule import CHUNK, Schedule
from nfconstraint.training.search.curvature import Peak
from nfconstraint.training.trainer import MAX_LAG, Trainer


class Spectator:
    """Notes how many points it had, and how many had been asked for, at each step."""

    family, best = SimpleNamespace(peaks=[Peak(np.zeros(1), 0.0, np.eye(1))]), None

    def __init__(self):
        self.schedule, self.step = Schedule(calls=400, steps=2000, cooling_from=1000), 0
        self.points, self.seen = [], []

    @property
    def done(self):
        return self.step >= self.schedule.steps

    def training_proposal(self):
        density = Flow.from_gaussian([0.0], [[1.0]], ["x"]).model.density
        return Proposal(density, 1, np.zeros((1, 1)), np.eye(1), [1.0], (1, 0, 0, 0))

    def absorb(self, batch):
        self.points += batch.points[:, 0].tolist()

    def advance(self, asked):
        self.seen.append((self.schedule.calls_due(self.step), len(self.points), asked))
        self.step += CHUNK


def test_steps_wait_for_calls_without_spinning_and_workers_have_work_queued():
    target = Target(nll=lambda x: time.sleep(0.02) or x[0] ** 2 / 2, names=["x"], start=[0])
    fitting, began, cpu = Spectator(), time.monotonic(), time.thread_time()
    with open_pool(target, 2, 120) as (_, pool):
        workers = Workers(target.likelihood, pool, 1000, lambda _: None)
        Trainer(fitting, workers, np.random.default_rng(1), fit=1).run(lambda: None)
    assert time.thread_time() - cpu < 0.25 * (time.monotonic() - began)
    due, had, asked = np.transpose(fitting.seen)
    assert (had >= (1 - MAX_LAG) * due).all()
    assert (asked >= due).all()
    assert len(set(fitting.points)) == workers.calls == 400
