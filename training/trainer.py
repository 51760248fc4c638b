"""The asynchronous loop: workers evaluate draws from a lagged checkpoint while the model learns."""

import statistics
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.draws import as_batch
from nfconstraint.training.learning.fitting import Checkpoint, Fitting
from nfconstraint.training.rows import Rows, Stage
from nfconstraint.training.schedule import CHUNK
from nfconstraint.training.validation import check_peak

MAX_LAG = 0.4
"""The share of the calls due that may still be out at a step."""
STOCK_SECONDS = 15.0
"""Work that is queued so that workers outlast the trainer's longest pause, its compilation."""


class Trainer:
    def __init__(
        self, fitting: Fitting, workers: Workers, rng: np.random.Generator, fit: int
    ) -> None:
        self._fitting, self._workers, self._rng, self._fit = fitting, workers, rng, fit
        self._dispatcher, self._asked = workers.dispatcher, 0
        self._chunk_seconds = deque([0.0], maxlen=50)
        self._dispatcher.filler.best_fit = workers.parameters.wrap(fitting.family.peaks[0].point)

    def recall(self, rows: Rows) -> None:
        """Take in what was evaluated before this process began."""
        self._asked += len(rows)
        self._absorb(rows)

    def run(self, after_steps: Callable[[], None]) -> Checkpoint:
        while not self._fitting.done:
            self._exchange()
            began = time.monotonic()
            self._fitting.advance(self._asked)
            after_steps()
            self._chunk_seconds.append(time.monotonic() - began)
        while self._dispatcher.outstanding:
            self._receive(block=True)
        return self._fitting.best

    def _exchange(self) -> None:
        """Keep the workers supplied, and wait only if the steps have run far ahead of the calls."""
        self._receive(block=False)
        self._dispatch()
        while self._dispatcher.outstanding > self._may_be_outstanding():
            self._receive(block=True)
            self._dispatch()

    def _may_be_outstanding(self) -> float:
        """Calls lag by as many as the workers make during the cooling, so that both end together.

        Without a lag the workers would idle through those steps, for which no calls are due.
        """
        if not self._dispatcher.pool.parallel:
            return 0
        schedule, step = self._fitting.schedule, self._fitting.step
        chunks = (schedule.steps - max(step, schedule.cooling_from)) / CHUNK
        seconds = chunks * statistics.fmean(self._chunk_seconds)
        lag = min(MAX_LAG, seconds * self._call_rate() / schedule.calls)
        return max(0.0, self._asked - (1 - lag) * schedule.calls_due(step))

    def _call_rate(self) -> float:
        return self._dispatcher.pool.count / self._dispatcher.pace.per_point

    def _dispatch(self) -> None:
        fitting, dispatcher = self._fitting, self._dispatcher
        calls, due = fitting.schedule.calls, fitting.schedule.calls_due(fitting.step)
        size, stock, proposal = min(1000, max(due // 10, 100)), self._stock(), None
        room = max(stock, 2 * size) if dispatcher.pool.parallel else 1
        while self._asked < min(calls, due + stock) and dispatcher.outstanding < room:
            count = min(size, calls - self._asked)
            proposal = proposal or fitting.training_proposal()
            seed = int(self._rng.integers(2**63))
            self._workers.draw(proposal, count, seed, Stage.TRAINING, self._fit)
            self._asked += count

    def _stock(self) -> int:
        """How many calls to ask for before they are due.

        None if the likelihood is fast: its workers would only spend the budget on a poor model.
        """
        count, calls = self._dispatcher.pool.count, self._fitting.schedule.calls
        stock = STOCK_SECONDS * self._call_rate()
        return int(min(max(stock, 3 * count), calls / 4)) if stock < calls else 0

    def _receive(self, block: bool) -> None:
        self._absorb(self._workers.receive(block)[0])

    def _absorb(self, rows: Rows) -> None:
        if len((batch := as_batch(rows)).points):
            check_peak(self._workers.likelihood, batch, self._fitting.family.peaks[0])
            self._fitting.absorb(batch)
