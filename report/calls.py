"""The likelihood as a report calls it: in the model's order, within a budget, with progress."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.flow import Flow
from nfconstraint.parameters import Parameters, quote_names, suggestion
from nfconstraint.training.calling.faults import MAX_FAILED_MASS
from nfconstraint.training.calling.pools import open_pool
from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.progress import Display
from nfconstraint.training.rows import Rows, Status, failed
from nfconstraint.training.search.climbing import DIFFERENCE_STEP, starting_cost
from nfconstraint.training.search.curvature import Peak
from nfconstraint.training.target import Source, Target

LOAD_TIMEOUT = 3600.0
ROWS_AT_ONCE = 2048


class Calls:
    def __init__(self, flow: Flow, target: Target, workers: Workers, display: Display) -> None:
        _check_names(flow.names, target.names)
        self.workers, self.display, self.failures, self._raised = workers, display, 0, 0
        self._ours = ours = target.parameters.positions(flow.names)
        self._theirs = np.argsort(ours)
        given = target.parameters.subset(ours)
        self.parameters, middle = _with_angles_of(flow, given)
        """With the likelihood's bounds, which need not be the model's."""
        self.starts = given.unwrapped(middle, target.start[:, ours])
        self.best_fit = target.best_fit
        if target.best_fit is not None:
            self.best_fit = given.unwrapped(middle, target.best_fit[ours])
        known = target.covariance
        self.covariance = None if known is None else known[np.ix_(ours, ours)]
        self.widths = conditional_sigma(flow)
        """Each parameter's error in the model, with the others fixed."""
        # A likelihood that works nowhere must stop the run, and not count against the model.
        starting_cost(workers, target.start[0] if target.best_fit is None else target.best_fit)

    @property
    def per_gradient(self) -> int:
        """The calls that a value with its gradient takes."""
        return 1 if self.workers.likelihood.has_gradient else 1 + len(self.parameters)

    def notes(self) -> list[str]:
        note = (
            f"The likelihood gave NaN or failed at {self.failures:,} points, where it was taken "
            "as zero. Points far from the best fit often do that."
        )
        return [note] if self.failures else []

    def log_likelihood(self, points: Floats, on_failure: float = -np.inf) -> Floats:
        """ln L, with `on_failure` where the function gave NaN or raised."""
        parts = [rows["log_likelihood"].copy() for rows in self._rows(points, False)]
        values = np.concatenate(parts)
        return np.where(np.isnan(values), on_failure, values)

    def at_draws(self, points: Floats) -> Floats:
        """ln L at the model's draws, where it ought to work: many exceptions stop the run."""
        before, values = self._raised, self.log_likelihood(points)
        if (raised := self._raised - before) > MAX_FAILED_MASS * len(points) + 5:
            raise self.workers.faults.too_many(f"{raised} of {len(points)} points")
        return values

    def cost(self, points: Floats) -> tuple[Floats, Floats]:
        """-ln L and its gradient, for a minimiser."""
        if self.workers.likelihood.has_gradient:
            rows = np.concatenate(list(self._rows(points, True)))
            values, slopes = -rows["log_likelihood"], -rows["gradient"][:, self._ours]
        else:
            values, slopes = self._differenced(points)
        usable = np.isfinite(values)
        slopes = np.where(usable[:, None] & np.isfinite(slopes), slopes, 0.0)
        return np.where(usable, values, np.inf), slopes

    def _differenced(self, points: Floats) -> tuple[Floats, Floats]:
        """One-sided differences, less the part that the model's curvature predicts."""
        size, step = len(self.parameters), DIFFERENCE_STEP * self.widths
        steps = np.where(points + step <= self.parameters.limits[1], step, -step)
        moves = np.eye(size + 1, size, -1)
        found = -self.log_likelihood((points[:, None] + moves * steps[:, None]).reshape(-1, size))
        found = found.reshape(len(points), -1)
        with np.errstate(invalid="ignore"):
            return found[:, 0], (found[:, 1:] - found[:, :1] - DIFFERENCE_STEP**2 / 2) / steps

    def _rows(self, points: Floats, gradients: bool) -> Iterator[Rows]:
        """Not `Workers.evaluate`, which replaces a failed point by one beside it."""
        workers = self.workers
        if len(points) > workers.calls_left:
            raise workers.out_of_calls()
        for start in range(0, len(points), ROWS_AT_ONCE):
            part = self.parameters.wrap(points[start : start + ROWS_AT_ONCE])
            part[~self.parameters.contains(part)] = np.inf  # which costs no call
            rows = workers.rows(len(part))
            rows["point"], rows["has_gradient"] = part[:, self._theirs], gradients
            workers.dispatcher.submit(rows.copy())
            while workers.dispatcher.outstanding:
                found, places = workers.receive(block=True)
                rows[places] = found
            self.failures += int(failed(rows).sum())
            self._raised += int(np.sum(rows["status"] >= Status.EXCEPTION))
            yield rows


@contextmanager
def open_calls(
    flow: Flow, likelihood: Source, budget: int, workers: Any, progress: bool
) -> Iterator[Calls]:
    if not (isinstance(likelihood, Target) or callable(likelihood)):
        raise InputError(
            "the likelihood must be a Target or a function that makes one, not "
            f"{type(likelihood).__name__}. A chain goes in reference="
        )
    with (
        open_pool(likelihood, workers, LOAD_TIMEOUT) as (target, pool),
        Display(progress, budget) as display,
    ):

        def show(count: int) -> None:
            display.calls(count)
            display.training(count / budget, None)

        display.stage("Calling the likelihood")
        counted = Workers(target.likelihood, pool, budget, show)
        with counted.exploring():
            yield Calls(flow, target, counted, display)


def conditional_sigma(flow: Flow) -> Floats:
    return Peak(flow.mode, 0.0, flow.covariance).conditional_sigma


def _with_angles_of(flow: Flow, given: Parameters) -> tuple[Parameters, Floats]:
    """The ranges in which to call the likelihood, and the middle of the turn for each angle.

    Where the model is periodic, its range holds. Where only the likelihood is, the range is the
    one turn that the model covers, so that no point counts twice. Elsewhere it is the likelihood's.
    """
    own, half = flow.model.parameters, given.period / 2
    with np.errstate(invalid="ignore", over="ignore"):
        middle = np.where(own.upper - own.lower < 4 * half, (own.lower + own.upper) / 2, flow.mode)
    ends = np.where(given.is_periodic, [middle - half, middle + half], [given.lower, given.upper])
    lower, upper = np.where(own.is_periodic, [own.lower, own.upper], ends)
    return Parameters(own.names, lower, upper, own.periodic), middle


def _check_names(model: tuple[str, ...], likelihood: tuple[str, ...]) -> None:
    extra = [name for name in likelihood if name not in model]
    if missing := [name for name in model if name not in likelihood]:
        hint = suggestion(missing[0], extra) or f"; it has {quote_names(likelihood)}"
        raise InputError(f"the likelihood lacks the model's {quote_names(missing)}{hint}")
    if extra:
        raise InputError(
            f"the model lacks the likelihood's {quote_names(extra)}. A marginal can be compared "
            "with a chain, but not with the likelihood"
        )
