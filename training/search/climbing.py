"""From a starting point to the nearest best fit."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError, TrainingError
from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.search.probing import Lines, probe_lines

MAX_RESTARTS = 12
DIFFERENCE_STEP = 0.02
# A fall in -ln L this small is a move of 0.1σ, which the flow learns for itself.
SETTLED = 0.005
# Beyond this, a change of 0.01 in -ln L is lost to rounding.
BOTTOMLESS = 1e13


class Summit(NamedTuple):
    point: Floats
    cost: float
    axes: Lines
    """Along each parameter, in its own units."""


def probe_axes(workers: Workers, point: Floats, cost: float, guess: Floats, peak: bool) -> Lines:
    lines = probe_lines(workers, point, cost, np.diag(guess), peak)
    return Lines(lines.slope / guess, lines.curvature / guess**2, lines.width * guess)


def starting_cost(workers: Workers, start: Floats) -> float:
    value = float(workers.evaluate(start[None]).log_likelihood[0])
    if not np.isfinite(value):
        raise InputError(
            f"ln L is {value} at the start, {workers.likelihood.describe(start)}: "
            "give a start where it is finite"
        )
    return -value


def guessed_widths(start: Floats) -> Floats:
    return np.where(start == 0, 0.1, 0.1 * abs(start))


def climb(workers: Workers, start: Floats, widths: Floats | None = None) -> Summit:
    """Minimise -ln L. Each restart measures the parameters' scales afresh where it stands."""
    point, cost = start, starting_cost(workers, start)
    guess = guessed_widths(start) if widths is None else widths
    for _ in range(MAX_RESTARTS):
        axes = probe_axes(workers, point, cost, guess, peak=False)
        before, guess = cost, axes.width
        point, cost = _descend(workers, point, cost, axes)
        if before - cost < SETTLED:
            return Summit(point, cost, probe_axes(workers, point, cost, guess, peak=True))
    raise _unbounded(workers, point, cost)


def _unbounded(workers: Workers, point: Floats, cost: float) -> TrainingError:
    return TrainingError(
        f"the likelihood is unbounded: -ln L was still falling at {cost:.6g}, at "
        f"{workers.likelihood.describe(point)}. Check the sign (nll=, chi2= or log_likelihood=) "
        "and the bounds"
    )


def _descend(workers: Workers, start: Floats, level: float, axes: Lines) -> tuple[Floats, float]:
    """One run of L-BFGS, in units of each parameter's width."""
    lower, upper = workers.parameters.limits
    scale, best, history = axes.width, (start, level), []

    def objective(step: Floats) -> tuple[float, Floats]:
        nonlocal best
        point = np.clip(start + step * scale, lower, upper)
        cost, gradient = _cost_and_gradient(workers, point, axes)
        if cost < -BOTTOMLESS:
            raise _unbounded(workers, point, cost)
        if not np.isfinite(cost):
            # A finite rise makes the line search back off, where infinity would end it.
            return 1.0 + 0.1 * (level - best[1]), np.zeros(len(step))
        if cost < best[1]:
            best = point, cost
        return cost - level, gradient * scale

    def stop_when_level(_: Floats) -> None:
        history.append(best[1])
        if len(history) > 8 and history[-9] - history[-1] < SETTLED / 2:
            raise StopIteration

    optimize.minimize(
        objective,
        np.zeros(len(start)),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds((lower - start) / scale, (upper - start) / scale),
        callback=stop_when_level,
        options={"maxcor": 100, "maxiter": 100 + 2 * len(start), "maxls": 10, "gtol": 1e-3},
    )
    return best


def _cost_and_gradient(workers: Workers, point: Floats, axes: Lines) -> tuple[float, Floats]:
    found = workers.evaluate(point[None], workers.likelihood.has_gradient)
    cost = -float(found.log_likelihood[0])
    if not np.isfinite(cost):
        return np.inf, np.zeros(len(point))
    if found.gradient is not None:
        return cost, np.nan_to_num(-found.gradient[0], posinf=0.0, neginf=0.0)
    # The known curvature gives one-sided differences the accuracy of two-sided ones.
    step = DIFFERENCE_STEP * axes.width
    step = np.where(point + step <= workers.parameters.limits[1], step, -step)
    rise = workers.cost(point + np.diag(step)) - cost
    return cost, np.where(np.isfinite(rise), rise / step - axes.curvature * step / 2, 0.0)
