"""The curvature of a density that has kinks.

A spline flow's Hessian at one point can be off by any factor, although its Δχ² is right. An error
is meant to say where Δχ² reaches one, so the curvature is measured over that distance.
"""

from collections.abc import Callable

import numpy as np

from nfconstraint.arrays import Floats

Evaluate = Callable[[Floats], tuple[float, Floats]]
"""A function's value and gradient at one point."""

STEPS = 4
# Keeps the correction small where two parameters' profiles almost coincide.
RIDGE = 0.01


def mean_hessian(evaluate: Evaluate, x: Floats, covariance: Floats) -> Floats:
    """The Hessian of a parabola that follows `evaluate` to ±1σ of `x`.

    `covariance` says how far that is. For a parabola the result is exact.
    """
    sigma = np.sqrt(np.diag(covariance))
    variances, axes = np.linalg.eigh(covariance / np.outer(sigma, sigma))
    # In white coordinates, row i of `root` is the unit vector along parameter i's profile.
    root = (axes * np.sqrt(variances)) @ axes.T
    factor, reaches = root * sigma, (np.arange(STEPS) + 0.5) / STEPS
    turns = [
        np.mean([evaluate(x + t * axis)[1] - evaluate(x - t * axis)[1] for t in reaches], axis=0)
        for axis in factor
    ]
    white = np.array(turns) @ factor.T
    white = (white + white.T) / 2

    # The least change that makes the parabola rise as the function does along each profile.
    ends = np.array([evaluate(x + step)[0] + evaluate(x - step)[0] for step in root @ factor])
    misses = ends - 2 * evaluate(x)[0] - np.sum(root @ white * root, axis=1)
    overlaps = (root @ root) ** 2 + RIDGE * np.eye(len(x))
    white += (root * np.linalg.solve(overlaps, misses)) @ root
    whitening = np.linalg.inv(root) / sigma[:, None]
    return whitening @ white @ whitening.T
