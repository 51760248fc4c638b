"""The errors of a density that has kinks.

A spline flow's Hessian at one point can be off by any factor, although its Δχ² is right. An error
is meant to say where the profile's Δχ² reaches one, so it is measured over that distance.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import optimize

from nfconstraint.arrays import Floats

Evaluate = Callable[[Floats], tuple[float, Floats]]
"""A function's value and gradient at one point."""

REACHES = (0.125, 0.375, 0.625, 0.875)
SEARCH = {"maxfun": 12, "maxls": 5, "gtol": 0.02, "ftol": 1e-4}
CROSSING_STEPS, CLOSE = 4, 0.01
# No profile changes an error by more than this factor, such as one that falls into another peak.
MAX_STRETCH = 2.0
# Keeps the correction small where two parameters' profiles almost coincide.
RIDGE = 1e-3


def mean_hessian(evaluate: Evaluate, x: Floats, covariance: Floats) -> Floats:
    """The Hessian of a parabola that follows `evaluate` to ±1σ of `x`, by `covariance`."""
    sigma, root = _whitening(covariance)
    axes = root * sigma
    turns = [
        np.mean([evaluate(x + t * axis)[1] - evaluate(x - t * axis)[1] for t in REACHES], axis=0)
        for axis in axes
    ]
    hessian = np.linalg.solve(root, turns) / sigma[:, None]
    return (hessian + hessian.T) / 2


def profiled_covariance(
    evaluate: Evaluate, minimum: Floats, covariance: Floats, limits: tuple[Floats, Floats]
) -> Floats:
    """The nearest matrix to `covariance` whose errors are where the profiles of -ln L rise by ½.

    A side on which that is past a limit does not count. `evaluate` is called within them only.
    """
    sigma, root = _whitening(covariance)
    axes, floor = root * sigma, evaluate(minimum)[0]

    def height(direction: Floats, distance: float) -> float:
        """sqrt(Δχ²) on the profile. A few steps find that, as they are in white coordinates."""

        def across(step: Floats) -> tuple[float, Floats]:
            point = minimum + (step + (distance - step @ direction) * direction) @ axes
            value, gradient = evaluate(inside := np.clip(point, *limits))
            slope = axes @ (gradient * (inside == point))
            return value, slope - (slope @ direction) * direction

        found = optimize.minimize(
            across, 0 * direction, jac=True, method="L-BFGS-B", options=SEARCH
        )
        return math.sqrt(2 * max(found.fun - floor, 0.0))

    stretches = []
    for direction, *rooms in zip(
        root, *(abs(limit - minimum) / sigma for limit in limits), strict=True
    ):
        sides = zip((-direction, direction), rooms, strict=True)
        reaches = [_reach(partial(height, side), room) for side, room in sides if room > 1]
        stretches.append(np.mean(reaches or [1.0]))
    overlaps = (root @ root) ** 2 + RIDGE * np.eye(len(sigma))
    change = (root * np.linalg.solve(overlaps, np.square(stretches) - 1)) @ root
    scales, turn = np.linalg.eigh(change)
    factor = axes.T @ turn * np.sqrt(np.maximum(1 + scales, MAX_STRETCH**-2))
    return factor @ factor.T


def _reach(height: Callable[[float], float], room: float) -> float:
    """Where `height`, which is about linear, reaches one. It is not called beyond `room`."""
    distances, heights, guess = [0.0], [0.0], 1.0
    while guess <= room and len(distances) <= CROSSING_STEPS and abs(heights[-1] - 1) > CLOSE:
        distances.append(guess)
        heights.append(max(height(guess), guess / MAX_STRETCH))
        if max(heights) < 1:
            guess = min(guess / heights[-1], MAX_STRETCH)
        else:
            guess = float(np.interp(1.0, np.sort(heights), np.sort(distances)))
    return max(guess, 1 / MAX_STRETCH)


def _whitening(covariance: Floats) -> tuple[Floats, Floats]:
    """The errors, and the symmetric root of the correlations.

    In white coordinates, row `i` of that is the unit vector along parameter `i`'s profile.
    """
    sigma = np.sqrt(np.diag(covariance))
    variances, axes = np.linalg.eigh(covariance / np.outer(sigma, sigma))
    return sigma, (axes * np.sqrt(variances)) @ axes.T
