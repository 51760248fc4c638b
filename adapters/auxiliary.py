"""Auxiliary data, which stand in for the upstream data in Asimov data sets and toys.

A stored likelihood does not say how its data would fluctuate. The convention here tilts the density
along its latent coordinates T(θ):

    log q(θ) + a · T(θ) - |a|² / 2

The observed `a` is zero, the expected one makes θ stationary, and a toy adds unit Gaussian noise to
that. For a Gaussian flow this is the usual fluctuation of the measured values. Bounds do not move.
"""

from typing import Any

import numpy as np
from scipy import optimize, special

from nfconstraint.adapters.evaluator import Slopes, as_density, evaluator
from nfconstraint.arrays import Floats
from nfconstraint.density import Density
from nfconstraint.errors import InputError
from nfconstraint.flow import Flow

LEADING_TERMS = 4
# In units of the latent coordinates, so of one σ.
STATIONARY = 1e-8
DISTINCT = 1e-4


def expected_auxiliary(source: Flow | Density, theta: Any) -> Floats:
    """The auxiliary data that make `theta` stationary: those of the Asimov data set.

    That holds on a bound too, as the expected measurement of a Gaussian is its true value even
    there. So the result is zero at the mode, unless the density still rises where a bound stops it.

    A mixture or an angle can have several solutions. The smallest one that makes `theta` a peak is
    taken. Separate peaks keep their heights, so `theta` need not be the highest.
    """
    density = as_density(source)
    point = density.parameters.as_points(theta, "the true values")
    if point.ndim != 1 or not np.isfinite(point).all():
        raise InputError("the true values must be one finite value for each parameter")
    compiled = evaluator(density)
    slopes = compiled.slopes(point)
    leading = np.argsort(-slopes.log_terms)[:LEADING_TERMS]
    each_alone = [-np.linalg.solve(slopes.jacobians[k].T, slopes.gradients[k]) for k in leading]
    if len(slopes.log_terms) == 1:
        return each_alone[0]
    solutions = _stationary(slopes, [np.zeros(len(point)), *each_alone])
    if not solutions:
        raise InputError("no auxiliary data make these true values a best fit of the constraint")
    if len(solutions) == 1:
        return solutions[0]
    to_latent = np.linalg.inv(slopes.jacobians[leading[0]])
    for solution in solutions:
        if np.linalg.eigvalsh(to_latent.T @ compiled.hessian(point, solution) @ to_latent)[-1] < 0:
            return solution
    return solutions[0]


def _stationary(slopes: Slopes, starts: list[Floats]) -> list[Floats]:
    """The distinct tilts, smallest first, at which the gradient of a sum of terms is zero."""
    to_latent = np.linalg.inv(slopes.jacobians[np.argmax(slopes.log_terms)]).T

    def gradient_and_derivative(auxiliary: Floats) -> tuple[Floats, Floats]:
        shares = special.softmax(slopes.log_terms + slopes.latents @ auxiliary)
        gradients = slopes.gradients + auxiliary @ slopes.jacobians
        spread = shares[:, None] * (slopes.latents - shares @ slopes.latents)
        derivative = np.tensordot(shares, slopes.jacobians, 1).T + gradients.T @ spread
        return to_latent @ (shares @ gradients), to_latent @ derivative

    solutions: list[Floats] = []
    for start in starts:
        found = optimize.root(gradient_and_derivative, start, jac=True, method="lm", tol=1e-13)
        is_new = all(abs(found.x - known).max() > DISTINCT for known in solutions)
        if is_new and abs(found.fun).max() < STATIONARY:
            solutions.append(found.x)
    return sorted(solutions, key=lambda solution: solution @ solution)
