"""The asynchronous loop: workers draw from a lagged checkpoint while the model goes on learning."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait

import numpy as np

from nfconstraint.training.fitting import Checkpoint, Fitting
from nfconstraint.training.proposals import Batch, draw_batch
from nfconstraint.training.validation import check_peak
from nfconstraint.training.workers import Workers

LAG = 0.6
"""The share of the calls due that must be back before the next step."""


class Trainer:
    def __init__(
        self,
        fitting: Fitting,
        workers: Workers,
        rng: np.random.Generator,
        report: Callable[[float, float | None], None],
    ) -> None:
        """`report` hears the fraction of the work that is done, and the running rESS."""
        self._fitting, self._workers, self._rng, self._report = fitting, workers, rng, report
        self._asked = self._received = 0
        self._pending: dict[Future[Batch], int] = {}

    def run(self) -> Checkpoint:
        fitting = self._fitting
        while not fitting.done:
            self._exchange()
            fitting.advance(self._asked)
            self._report(fitting.step / fitting.schedule.steps, fitting.running_ress)
        while self._pending:
            self._receive(block=True)
        return fitting.best

    def _exchange(self) -> None:
        """Keep the workers supplied, and wait only if the steps have run far ahead of the calls."""
        schedule, step = self._fitting.schedule, self._fitting.step
        gathering = self._workers.count and step < schedule.cooling_from
        needed = schedule.calls_due(step) * (LAG if gathering else 1.0)
        self._receive(block=False)
        self._dispatch()
        while self._received < needed:
            self._receive(block=True)
            self._dispatch()

    def _dispatch(self) -> None:
        fitting, count = self._fitting, max(1, self._workers.count)
        due, proposal = fitting.schedule.calls_due(fitting.step), None
        # Each worker has one batch in hand and one waiting.
        while self._asked < due and len(self._pending) < 2 * count:
            size = max(8, min(1000, max(due // 10, 100) // count))
            size = min(size, fitting.schedule.calls - self._asked)
            proposal = proposal or fitting.training_proposal()
            seed = int(self._rng.integers(2**63))
            future = self._workers.submit(draw_batch, proposal, size, seed, fitting.gradients)
            self._pending[future] = size
            self._asked += size

    def _receive(self, block: bool) -> None:
        if block:
            wait(self._pending, return_when=FIRST_COMPLETED)
        for future in [future for future in self._pending if future.done()]:
            self._received += self._pending.pop(future)
            batch = self._workers.collect(future)
            check_peak(self._workers.likelihood, batch, self._fitting.family.peaks[0])
            self._fitting.absorb(batch)
