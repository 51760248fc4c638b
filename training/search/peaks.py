"""Find every best fit that matters: from the user's result, the starts and a search."""

from dataclasses import replace

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import TrainingError
from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.search import curvature
from nfconstraint.training.search.blocks import SMALL, with_fading
from nfconstraint.training.search.climbing import (
    Summit,
    climb,
    guessed_widths,
    probe_axes,
    starting_cost,
)
from nfconstraint.training.search.curvature import Peak
from nfconstraint.training.target import Target

MAX_PEAKS = 8
# A peak lower than this in ln L is beyond 6σ, and one with less mass is never drawn from.
NEGLIGIBLE = 18.0
SEARCH_DISTANCES = np.array([3.0, 4.5, 6.5, 9.0, 12.0, 16.0, 22.0, 30.0, 45.0])
PROMISING = 200.0
SEARCH_SHARE = 0.08


def first_peak(target: Target, workers: Workers, rng: np.random.Generator) -> Peak:
    """The user's own fit result if it passes a check, and otherwise ours."""
    start = target.start[0] if target.best_fit is None else target.best_fit
    cost = starting_cost(workers, start)
    given = None
    if target.covariance is not None:
        given = curvature.within_range(workers, Peak(start, cost, target.covariance))
    if target.likelihood.has_gradient:
        guess = given.conditional_sigma if given else guessed_widths(start)
        widths = probe_axes(workers, start, cost, guess, peak=False).width
        curvature.check_gradient(workers, start, widths, rng)
    if given is None:
        return curvature.measure(workers, climb(workers, start), rng)

    offset, mismatch = curvature.check(workers, given, rng)
    if target.best_fit is None or offset > 0.25:
        summit = climb(workers, start, given.conditional_sigma)
        given = replace(given, point=summit.point, cost=summit.cost)
        _, mismatch = curvature.check(workers, given, rng)
    # Minuit's error for a parameter at its limit means nothing, and `check` does not test it.
    lower, upper = workers.parameters.limits
    if (np.minimum(given.point - lower, upper - given.point) < given.sigma).any():
        axes = probe_axes(workers, given.point, given.cost, given.conditional_sigma, peak=True)
        if (axes.width > 2 * given.conditional_sigma).any():
            mismatch = np.inf
    share = curvature.hessian_calls(workers) / workers.calls_left
    if (mismatch > curvature.HARMLESS_MISMATCH and share < 0.1) or (mismatch > 0.5 and share < 0.5):
        axes = probe_axes(workers, given.point, given.cost, given.conditional_sigma, peak=True)
        return curvature.measure(workers, Summit(given.point, given.cost, axes), rng)
    return replace(given, mismatch=mismatch)


def all_peaks(
    target: Target, workers: Workers, first: Peak, suspects: list[int], rng: np.random.Generator
) -> list[Peak]:
    """The separate peaks, highest first. The search looks along the `suspects`."""
    peaks = [first]

    def follow(start: Floats) -> None:
        summit = climb(workers, start, first.conditional_sigma)
        matters = summit.cost < min(peak.cost for peak in peaks) + NEGLIGIBLE
        if matters and is_separate(workers, summit.point, summit.cost, peaks):
            peaks.append(curvature.measure(workers, summit, rng))

    def follow_if_separate(start: Floats) -> None:
        cost = float(workers.cost(start[None])[0])
        if np.isfinite(cost) and is_separate(workers, start, cost, peaks):
            follow(start)

    if len(target.start) > 1:
        for start in target.start[1 if target.best_fit is None else 0 :]:
            follow(start)
    elif target.best_fit is not None:  # one start beside a best fit is just where that fit began
        follow_if_separate(target.start[0])

    allowance = workers.calls + int(SEARCH_SHARE * workers.budget)
    for peak in peaks:  # grows as peaks are found
        for cost, start in _leads(workers, peak, suspects, allowance - workers.calls):
            if cost < first.cost + NEGLIGIBLE:  # certainly matters, whatever it takes
                follow_if_separate(start)
            elif cost < first.cost + PROMISING or len(start) <= SMALL:
                with workers.at_most(allowance - workers.calls):
                    follow_if_separate(start)
    if len(peaks) > MAX_PEAKS:
        raise TrainingError(
            f"the likelihood has more than {MAX_PEAKS} separate peaks; bound the parameters to "
            "leave out the ones that do not matter"
        )
    highest = min(peak.cost for peak in peaks)
    kept = [with_fading(workers, peak) for peak in peaks if peak.cost < highest + NEGLIGIBLE]
    return sorted(kept, key=lambda peak: peak.cost)


def is_separate(workers: Workers, point: Floats, cost: float, peaks: list[Peak]) -> bool:
    """Whether a ridge lies between `point` and each of the peaks."""
    for peak in peaks:
        way = workers.parameters.separation(peak.point, point)
        between = workers.cost(peak.point + np.linspace(0, 1, 9)[1:-1, None] * way)
        if between.max() < max(cost, peak.cost) + 0.2:
            return False
    return True


def _leads(
    workers: Workers, peak: Peak, suspects: list[int], calls: int
) -> list[tuple[float, Floats]]:
    """Points that may lie under another peak, with their -ln L, the lowest first.

    They are the dips along each parameter's line of correlation and along its own axis, and the
    peak's mirror images.
    """
    parameters = workers.parameters
    distances = np.concatenate([-SEARCH_DISTANCES[::-1], [0.0], SEARCH_DISTANCES])
    suspects = suspects[: max(0, calls) // (4 * len(distances) + 8)]
    if not suspects:
        return []
    with np.errstate(invalid="ignore"):
        middle = np.nan_to_num((parameters.lower + parameters.upper) / 2, posinf=0.0, neginf=0.0)
    leads = []
    for i in suspects:
        own = np.eye(1, len(parameters), i)[0]
        mirrors = np.unique([-2 * peak.point[i], 2 * (middle[i] - peak.point[i])]) / peak.sigma[i]
        along = np.unique(np.concatenate([distances, mirrors]))
        for direction in (peak.covariance[i] / peak.sigma[i], own * peak.sigma[i]):
            points = peak.point + along[:, None] * direction
            costs = workers.cost(points)
            leads += [lead for lead in zip(costs, points, strict=True) if lead[0] < peak.cost - 1]
            padded = np.concatenate([[-np.inf], costs, [-np.inf]])
            inner = np.where(along > 0, padded[:-2], padded[2:])
            outer = np.where(along > 0, padded[2:], padded[:-2])
            dips = (costs < inner - 0.2) & ((costs <= outer) | np.isneginf(outer)) & (along != 0)
            leads += list(zip(costs[dips], points[dips], strict=True))
    return sorted(leads, key=lambda lead: lead[0])
