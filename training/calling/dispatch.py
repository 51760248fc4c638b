"""Cut rows into tasks, try again where a worker was lost, and write down every result.

This goes on in the pool's threads, so workers stay busy and results reach the disk while the
trainer computes.
"""

import logging
import math
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nfconstraint.errors import InputError, TrainingError
from nfconstraint.training.calling.answers import Errand, Failure, Identity, Report, Task
from nfconstraint.training.calling.filling import Filler, Messages
from nfconstraint.training.calling.pace import Pace
from nfconstraint.training.calling.pools import Pool
from nfconstraint.training.likelihood import Likelihood, same_value
from nfconstraint.training.rows import Rows, Status, final

MAX_TASK = 512
DRAW_TIMEOUTS = (60.0, 120.0, 600.0, 3600.0)
"""For each attempt at drawing a batch."""
SILENCE = 60.0
"""The seconds without a first answer after which the user is told what may be wrong."""

Places = NDArray[np.intp]


class Delivery(NamedTuple):
    rows: Rows
    places: Places
    """Where each row stood in what was submitted."""
    messages: Messages
    settled: int
    """By how much it lessens the rows outstanding."""


class _Job(NamedTuple):
    rows: Rows
    places: Places
    retrying: bool = False
    """Whether the first point has already cost a worker."""

    def part(self, which: slice | Places, retrying: bool = False) -> "_Job":
        return _Job(self.rows[which], self.places[which], retrying)


class Dispatcher:
    def __init__(self, likelihood: Likelihood, pool: Pool, timeout: float | None) -> None:
        self.likelihood, self.pool, self._timeout = likelihood, pool, timeout
        self.pace, self.filler, self.outstanding = Pace(), Filler(likelihood), 0
        self.record: Callable[[Rows, Messages], None] = lambda rows, messages: None
        self._inbox: queue.SimpleQueue[Delivery | Exception] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._identity: Identity | None = None
        self._heard = False

    def submit(self, rows: Rows) -> None:
        """The rows must agree on their stage and on `has_gradient`."""
        self.outstanding += len(rows)
        self._share_out(rows, self.pool.count)

    def submit_drawn(self, draw: Callable[[], Rows], count: int) -> None:
        """Have one worker `draw` at most `count` rows, which all of them then evaluate."""
        workers = self.pool.count

        def attempt(timeouts: tuple[float, ...]) -> None:
            future = self.pool.submit(Errand(draw, timeouts[0]), lambda reason: None)
            future.add_done_callback(self._guarded(drawn, timeouts[1:]))

        def drawn(timeouts: tuple[float, ...], future: "Future[Report]") -> None:
            if (rows := (report := future.result()).result) is not None:
                self._inbox.put(Delivery(rows[:0], np.arange(0), {}, count - len(rows)))
                self._share_out(rows, workers)
            elif timeouts:
                attempt(timeouts)
            else:
                raise TrainingError(f"no worker could draw from the model: {report.loss}")

        self.outstanding += count
        attempt(DRAW_TIMEOUTS)

    def receive(self, block: bool) -> list[Delivery]:
        """What has come back, in the order that it was recorded."""
        deliveries: list[Delivery] = []
        while block and self._inbox.empty() and self.pool.work_here():
            pass
        while (block and not deliveries) or not self._inbox.empty():
            try:
                item = self._inbox.get(timeout=None if self._heard else SILENCE)
            except queue.Empty:
                logging.getLogger(__name__).warning(
                    "No worker has answered yet. The likelihood may be loading, the cluster may "
                    "have no workers, or an external program may not be flushing its output."
                )
                continue
            finally:
                self._heard = True
            if isinstance(item, Exception):
                raise item
            self.outstanding -= item.settled
            deliveries.append(item)
        return deliveries

    def _guarded(self, function: Callable[..., None], *first: Any) -> Callable[[Any], None]:
        """A callback for another thread, whose errors `receive` raises."""

        def callback(last: Any) -> None:
            try:
                function(*first, last)
            except Exception as error:
                self._inbox.put(error)

        return callback

    def _share_out(self, rows: Rows, workers: int) -> None:
        tasks = max(workers, len(rows) // MAX_TASK, 1)
        if not self.likelihood.vectorized:
            size = max(1, int(self.pool.task_seconds / self.pace.per_point))
            tasks = max(tasks, math.ceil(len(rows) / size))
        job = _Job(rows, np.arange(len(rows)))
        for share in np.array_split(job.places, min(tasks, len(rows))) if len(rows) else []:
            self._start(job.part(share))

    def _start(self, job: _Job) -> None:
        parameters, rows = self.likelihood.parameters, job.rows
        inside = np.flatnonzero(parameters.contains(rows["point"]))
        task = Task(
            parameters.wrap(rows["point"][inside]),
            bool(rows["has_gradient"][0]),
            self._timeout or self.pace.timeout(len(inside) if self.likelihood.vectorized else 1),
            self.filler.towards(rows),
        )
        future = self.pool.submit(task, self._guarded(self._interrupted, job.part(inside[:1])))
        future.add_done_callback(self._guarded(self._finish, job, inside))

    def _finish(self, job: _Job, inside: Places, future: "Future[Report]") -> None:
        report = future.result()
        with self._lock:
            self._check_identity(report.identity)
            for answer in report.answers:
                self.pace.observe(len(answer.log_likelihood), answer.seconds)
            answered, messages = self.filler.fill(job.rows, inside, report.answers)
        end = inside[answered] if answered < len(inside) else len(job.rows)
        self._deliver(job.part(slice(end)), messages)
        if end < len(job.rows):
            together = self.likelihood.vectorized and len(inside) > 1 and not answered
            rest = job.part(slice(end, None), job.retrying and not answered)
            self._go_on(rest, report.loss, together)

    def _go_on(self, job: _Job, loss: Failure | None, together: bool) -> None:
        """A point is blamed only when it costs a second worker: the first may have been killed.

        Points that were in one call `together` go on singly, to find out which it was.
        """
        if loss is None:
            self._start(job)
            return
        first = job.part(slice(1), retrying=not together)
        if job.retrying:
            self._without_value(first, *loss)
        else:
            self._interrupted(first, loss.message + (" in a batch that began" if together else ""))
            self._start(first)
        others = np.arange(1, len(job.rows))
        for share in np.array_split(others, len(others) if together else 1):
            if len(share):
                self._start(job.part(share))

    def _interrupted(self, job: _Job, message: str) -> None:
        self._without_value(_Job(job.rows.copy(), job.places), Status.INTERRUPTED, message)

    def _without_value(self, job: _Job, status: Status, message: str) -> None:
        job.rows["log_likelihood"], job.rows["status"] = np.nan, status
        job.rows["calls"] = status != Status.INTERRUPTED
        places = map(self.likelihood.describe, job.rows["point"])
        self._deliver(job, {i: f"{message} at {place}" for i, place in enumerate(places)})

    def _deliver(self, job: _Job, messages: Messages) -> None:
        if len(job.rows):
            with self._lock:
                self.record(job.rows, messages)
                self._inbox.put(Delivery(job.rows, job.places, messages, len(final(job.rows))))

    def _check_identity(self, identity: Identity | None) -> None:
        if identity is None or np.isnan(identity.log_likelihood):
            return
        first = self._identity = self._identity or identity
        if identity.names_checksum != first.names_checksum:
            raise InputError("the workers made Targets with different names, or in another order")
        if not same_value(identity.log_likelihood, first.log_likelihood):
            raise InputError(
                "the workers made different Targets: ln L at the start is "
                f"{first.log_likelihood:.10g} in one and {identity.log_likelihood:.10g} in "
                "another. Each must read the same inputs, and seed any random numbers"
            )
