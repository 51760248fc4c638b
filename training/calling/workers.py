"""The likelihood as training sees it: a budget of calls, made wherever the pool makes them."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import TrainingError
from nfconstraint.training.calling.dispatch import Dispatcher
from nfconstraint.training.calling.faults import MAX_FAILED_CALLS, MAX_FAILED_MASS, Faults, Rate
from nfconstraint.training.calling.pools import InProcess, Pool
from nfconstraint.training.draws import drawn_rows
from nfconstraint.training.likelihood import Evaluation, Likelihood
from nfconstraint.training.proposals import Kind, Proposal
from nfconstraint.training.rows import Rows, Stage, Status, count_calls, failed, row_type, unknown

NUDGE = 1e-3
"""The stand-in for a failed point lies this share of the way to a point that worked."""


class OutOfCallsError(TrainingError):
    """The budget does not cover the next evaluation."""


class Workers:
    def __init__(
        self,
        likelihood: Likelihood,
        pool: Pool | None,
        budget: int,
        on_calls: Callable[[int], None],
        timeout: float | None = None,
    ) -> None:
        """Without a pool, calls are made in this process."""
        self.likelihood, self.budget, self.calls = likelihood, budget, 0
        self.parameters, self.faults = likelihood.parameters, Faults()
        self.dispatcher = Dispatcher(likelihood, pool or InProcess(likelihood), timeout)
        self._on_calls, self._exploring, self._stage = on_calls, False, Stage.SURVEY
        self.layout = row_type(len(self.parameters), likelihood.has_gradient)
        self._all_calls, self._own_draws = Rate(MAX_FAILED_CALLS), Rate(MAX_FAILED_MASS)
        self._remembered: defaultdict[bytes, deque[tuple[float, Floats, int]]] = defaultdict(deque)
        self._working_point: Floats | None = None

    @property
    def calls_left(self) -> int:
        return self.budget - self.calls

    @contextmanager
    def at_most(self, calls: int) -> Iterator[None]:
        """Abandon the block, without an error, when it would need more than `calls`."""
        budget, self.budget = self.budget, min(self.budget, self.calls + calls)
        try:
            with suppress(OutOfCallsError):
                yield
        finally:
            self.budget = budget

    @contextmanager
    def exploring(self) -> Iterator[None]:
        """For calls so far out that any number of them may fail."""
        self._exploring = True
        try:
            yield
        finally:
            self._exploring = False

    @contextmanager
    def replaying(self, stage: Stage, earlier: Iterable[Rows]) -> Iterator[None]:
        """Let `evaluate` serve `stage`, and answer from these rows where they have its points.

        They are counted again as they are used, so that each decision falls as it did before.
        """
        self._stage = stage
        for rows in earlier:
            for row in rows:
                result = float(row["log_likelihood"]), row["gradient"].copy(), int(row["status"])
                self._remembered[_key(row)].append(result)
            self.calls -= count_calls(rows)
        yield
        unused = [status for results in self._remembered.values() for *_, status in results]
        self.calls += len(unused) - unused.count(Status.OUTSIDE)
        self._remembered.clear()

    def out_of_calls(self) -> TrainingError:
        return OutOfCallsError(
            f"max_calls={self.budget} is too few for {len(self.parameters)} parameters: it ran "
            "out before training began. Raise it, or give a gradient, or best_fit and covariance"
        )

    def rows(self, count: int = 0) -> Rows:
        """Blank rows, laid out for this likelihood."""
        return np.zeros(count, self.layout)

    def draw(self, proposal: Proposal, count: int, seed: int, stage: Stage, fit: int) -> None:
        """Ask for `count` draws and their likelihoods, which `receive` then gives."""
        draw = partial(drawn_rows, proposal, count, seed, self.layout, stage, fit)
        self.dispatcher.submit_drawn(draw, count)

    def receive(self, block: bool) -> tuple[Rows, np.ndarray]:
        """The submitted rows that have come back, and where each stood in its submission."""
        deliveries = self.dispatcher.receive(block)
        for delivery in deliveries:
            self.faults.explain(delivery.rows, delivery.messages)
        rows = np.concatenate([self.rows(), *(d.rows for d in deliveries)])
        places = np.concatenate([np.zeros(0, int), *(d.places for d in deliveries)])
        self.faults.count(rows)
        self.calls += count_calls(rows)
        self._on_calls(self.calls)
        final = rows["status"] != Status.INTERRUPTED
        self._watch_failures(rows[final])
        return rows[final], places[final]

    def _watch_failures(self, rows: Rows) -> None:
        own = np.isin(rows["stage"], [Stage.TRAINING, Stage.VALIDATION])
        own &= rows["kind"] == Kind.PLAIN
        if excess := self._own_draws.excess(unknown(rows)[own]):
            raise self.faults.too_many(f"{excess} draws from the model")
        if not self._exploring and (excess := self._all_calls.excess(failed(rows))):
            raise self.faults.too_many(f"{excess} points")

    def evaluate(self, points: Floats, gradients: bool = False) -> Evaluation:
        """Share `points` among the workers and wait for them all. One that fails gives NaN."""
        if len(points) > self.calls_left:
            raise self.out_of_calls()
        before, rows = self.calls, self._evaluated(points, gradients)
        if np.isfinite(values := rows["log_likelihood"]).any():
            self._working_point = rows["point"][np.nanargmax(values)].copy()
        # One hole would spoil a Hessian, so an isolated failure is replaced by a point beside it.
        if 0 < (holes := failed(rows)).sum() <= min(max(2, len(rows) / 5), self.calls_left):
            near = points[holes]
            if self._working_point is not None:
                near = near + NUDGE * (self._working_point - near)
            rows[holes] = self._evaluated(near, gradients)
        if self._working_point is None and (rows["status"] >= Status.EXCEPTION).all():
            raise self.faults.error("the likelihood must work at the start")
        slopes = rows["gradient"].copy() if gradients else None
        return Evaluation(rows["log_likelihood"].copy(), slopes, self.calls - before)

    def _evaluated(self, points: Floats, gradients: bool) -> Rows:
        rows, new = self.rows(len(points)), np.ones(len(points), bool)
        rows["point"], rows["has_gradient"], rows["stage"] = points, gradients, self._stage
        for i, row in enumerate(rows if self._remembered else ()):
            if results := self._remembered.get(_key(row)):
                row["log_likelihood"], row["gradient"], row["status"] = results.popleft()
                row["calls"], new[i] = row["status"] != Status.OUTSIDE, False
        self.calls += count_calls(rows[~new])
        self.dispatcher.submit(rows[new])
        while self.dispatcher.outstanding:
            found, places = self.receive(block=True)
            rows[np.flatnonzero(new)[places]] = found
        return rows

    def cost(self, points: Floats) -> Floats:
        """-ln L at `points`, with +inf wherever it is not a number."""
        values = -self.evaluate(points).log_likelihood
        return np.where(np.isnan(values), np.inf, values)


def _key(row: np.void) -> bytes:
    return hashlib.sha256(row["point"].tobytes() + row["has_gradient"].tobytes()).digest()
