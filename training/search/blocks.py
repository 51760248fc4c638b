"""Which parameters get the flexible part of the model, and in what order."""

from dataclasses import replace
from functools import partial

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.parameters import Parameters
from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.search.curvature import Peak
from nfconstraint.training.search.probing import room

SMALL, SMALL_WITH_GRADIENTS = 20, 80
"""Up to this many parameters, the calls can train a block that holds them all."""
MAX_NONLINEAR = 128
SCAN_SIGMAS, TAIL_SIGMAS = 2.5, 5.0
# A scan that misses SCAN_SIGMAS by less than this is straightened well enough by a bend alone.
NEARLY_GAUSSIAN = 0.1
WALL_REACH = 3.0
# With gradients, what a pull of 1σ on the others counts for, and what its own miss does.
PULL, OWN_MISS = 1.2, 0.04
SLOPE_TRIALS = 64
# The most that the squared slope errors, per σ, of all the parameters left out may add up to.
SLOPE_BUDGET = 0.003
# Leaving a smaller share of the parameters out of the block would save little time.
WORTH_LEAVING_OUT = 1 / 3


def walled(parameters: Parameters, peak: Peak) -> list[int]:
    """The angles, then the parameters with a bound within reach, the nearest first."""
    distance = np.minimum(peak.point - parameters.lower, parameters.upper - peak.point) / peak.sigma
    distance[list(peak.fading)] = np.inf
    distance[parameters.is_periodic] = -1.0
    return [i for i in np.argsort(distance, kind="stable").tolist() if distance[i] < WALL_REACH]


def with_fading(workers: Workers, peak: Peak) -> Peak:
    """Note the parameters whose likelihood dies away before their bounds, and needs no wall."""
    parameters = workers.parameters
    near = np.array([i for i in walled(parameters, peak) if not parameters.is_periodic[i]], int)
    if is_small(workers) or not len(near):
        return peak
    lines, reach = _scan_lines(parameters, peak, near, [], 2 * WALL_REACH)
    rise = workers.cost(peak.point + reach[:, None] * lines) - peak.cost
    fading = (rise > WALL_REACH**2 / 2).reshape(2, -1).all(axis=0)
    return replace(peak, fading=tuple(near[fading].tolist()))


def is_small(workers: Workers) -> bool:
    """Whether every parameter counts as non-linear until it is shown not to be."""
    most = SMALL_WITH_GRADIENTS if workers.likelihood.has_gradient else SMALL
    return len(workers.parameters) <= most


def nonlinear_block(
    workers: Workers, peak: Peak, given: list[int] | None, rng: np.random.Generator
) -> list[int]:
    """The non-linear parameters, the least Gaussian first.

    A parameter that only follows a non-linear one looks non-linear too. So the worst are taken
    first, and the others are scanned again with those held still.
    """
    size = len(peak.point)
    keep_all = given is not None or is_small(workers)
    suspects = np.arange(size) if given is None else np.unique(np.array(given, int))
    squeezing = _squeezing(workers, peak, rng) if size <= SMALL else np.zeros(size)
    chosen: list[int] = []
    while len(suspects):
        scores = _scan(workers, peak, suspects, chosen) + squeezing[suspects]
        ranked = np.argsort(-scores, kind="stable")
        suspects, scores = suspects[ranked], scores[ranked]
        odd = scores > NEARLY_GAUSSIAN
        if not odd.any():
            if given is None and keep_all and size > SMALL:
                suspects = _not_gaussian(workers, peak, suspects, rng)
            chosen += suspects.tolist() if keep_all else []
            break
        worst = scores >= (0.99 if size <= SMALL else 0.6) * scores[0]
        chosen += suspects[worst & odd].tolist()
        suspects = suspects[~(worst & odd) & (odd | keep_all)]
    if keep_all:
        return chosen
    # A parameter that is nearly degenerate with those inherits their shape, and passes it on.
    looseness = peak.sigma / peak.conditional_sigma
    degenerate = np.flatnonzero(looseness > 2 * np.median(looseness)).tolist() if chosen else []
    return list(dict.fromkeys(chosen + degenerate))[:MAX_NONLINEAR]


def _not_gaussian(
    workers: Workers, peak: Peak, suspects: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Those of the `suspects`, which have passed their scans, that need the block after all."""
    fewest = WORTH_LEAVING_OUT * len(peak.point)
    plain = suspects[~np.isin(suspects, walled(workers.parameters, peak))]
    for passing in (_with_plain_tails, partial(_with_steady_slopes, rng=rng)):
        with workers.exploring(), np.errstate(invalid="ignore"):
            plain = passing(workers, peak, plain) if len(plain) >= fewest else plain
    return suspects[~np.isin(suspects, plain)] if len(plain) >= fewest else suspects


def _with_steady_slopes(
    workers: Workers, peak: Peak, moved: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Those whose slopes change as the Gaussian's do when they all move at once.

    The moves start around the peak, and so show the products that a scan through it misses.
    """
    size, precision = len(peak.point), np.linalg.inv(peak.correlation)
    starts = rng.standard_normal((SLOPE_TRIALS, size)) @ np.linalg.cholesky(peak.correlation).T / 2
    ends, factor = starts.copy(), np.linalg.cholesky(precision[np.ix_(moved, moved)])
    ends[:, moved] += rng.standard_normal((SLOPE_TRIALS, len(moved))) @ np.linalg.inv(factor)
    points = (peak.point + np.vstack([starts, ends]) * peak.sigma).clip(*workers.parameters.limits)
    found = workers.evaluate(points, gradients=True)
    assert found.gradient is not None
    excess = found.gradient * peak.sigma + (points - peak.point) / peak.sigma @ precision
    excess[~np.isfinite(found.log_likelihood)] = np.inf
    errors = abs(excess[SLOPE_TRIALS:] - excess[:SLOPE_TRIALS]) / np.sqrt(np.diag(precision))
    typical = np.median(np.fmin(errors[:, moved], 1.0), axis=0)
    steadiest = np.argsort(typical, kind="stable")
    return moved[steadiest][np.cumsum(typical[steadiest] ** 2) < SLOPE_BUDGET]


def _with_plain_tails(workers: Workers, peak: Peak, along: np.ndarray) -> np.ndarray:
    """Those whose two tails are Gaussian, apart from a skew, which a bend straightens."""
    held = np.setdiff1d(np.arange(len(peak.point)), along).tolist()
    lines, reach = _scan_lines(workers.parameters, peak, along, held, TAIL_SIGMAS)
    misses = np.sqrt(2 * (workers.cost(peak.point + reach[:, None] * lines) - peak.cost)) - reach
    return along[abs(misses.reshape(2, -1).mean(axis=0)) < NEARLY_GAUSSIAN]


def _lines(peak: Peak, along: np.ndarray, held: list[int]) -> Floats:
    """For each parameter, the move of 1σ that the others, apart from `held`, follow."""
    covariance = peak.correlation
    if held:
        gain = np.linalg.solve(covariance[np.ix_(held, held)], covariance[held])
        covariance = covariance - covariance[held].T @ gain
        covariance[:, held] = 0.0
    return covariance[along] / np.sqrt(np.diag(covariance)[along])[:, None] * peak.sigma


def _scan_lines(
    parameters: Parameters, peak: Peak, along: np.ndarray, held: list[int], sigmas: float
) -> tuple[Floats, Floats]:
    """Each parameter's line upwards, then each downwards, and how far the bounds let them go."""
    # A parameter on its bound would block every line that it follows.
    near = (
        np.minimum(peak.point - parameters.lower, parameters.upper - peak.point) < 0.5 * peak.sigma
    )
    pinned = sorted({*held, *np.flatnonzero(near).tolist()})
    free = ~np.isin(along, pinned)
    lines = np.diag(peak.conditional_sigma)[along]
    lines[free] = _lines(peak, along[free], pinned)
    lines = np.vstack([lines, -lines])
    return lines, np.minimum(sigmas, 0.9 * room(parameters, peak.point, lines))


def _scan(workers: Workers, peak: Peak, along: np.ndarray, held: list[int]) -> Floats:
    """By how many σ the likelihood departs from the Gaussian along each parameter's line."""
    lines, reach = _scan_lines(workers.parameters, peak, along, held, SCAN_SIGMAS)
    gradients = workers.likelihood.has_gradient
    found = workers.evaluate(peak.point + reach[:, None] * lines, gradients)
    rise = -found.log_likelihood - peak.cost
    misses = abs(np.sign(rise) * np.sqrt(2 * abs(rise)) - reach)
    if found.gradient is not None:
        # A bend straightens a parameter's own skew. What needs the block is its pull on others.
        pulls = found.gradient * peak.conditional_sigma
        pulls[np.arange(len(lines)), np.tile(along, 2)] = 0.0
        pulls[:, ~lines.any(axis=0)] = pulls[:, held] = 0.0
        pull = PULL * np.linalg.norm(pulls, axis=1)
        misses = np.minimum(misses + pull / 6, pull + OWN_MISS * misses)
    return np.nan_to_num(np.minimum(misses, 20.0), nan=20.0).reshape(2, -1).max(axis=0)


def _squeezing(workers: Workers, peak: Peak, rng: np.random.Generator) -> Floats:
    """How much each parameter changes the others' widths, as in a funnel. Scans miss that."""
    size, scores = len(peak.point), []
    for i, line in enumerate(_lines(peak, np.arange(size), [])):
        nudge = (
            0.3 * peak.conditional_sigma * rng.choice([-1.0, 1.0], size) * (np.arange(size) != i)
        )
        points = peak.point + [side * line + k * nudge for side in (1, -1) for k in (1, 0, -1)]
        with np.errstate(all="ignore"):
            ahead, behind = workers.cost(points).reshape(2, 3) @ [1.0, -2.0, 1.0]
            scores.append(abs(np.log(ahead / behind)))
    return np.nan_to_num(scores, posinf=0.0)
