"""The terms of a joint fit, each as -ln L with its gradient over one list of parameters."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import kl_div

from nfconstraint.adapters.iminuit import NFConstraint
from nfconstraint.arrays import Floats
from nfconstraint.flow import Flow
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Gaussian
from nfconstraint.reshape.cost import Cost
from nfconstraint.training import Target

# Steps for differences, in units of a parameter's scale.
GRADIENT_STEP, HESSIAN_STEP = 1e-3, 0.1
# No direction is taken to be wider than this many scales.
WIDEST = 1e4


class Costs:
    """Makes terms over all of `parameters` from likelihoods of some of them.

    `scales` are the parameters' errors, roughly, each with the others fixed.
    """

    def __init__(self, parameters: Parameters, scales: Floats) -> None:
        self._parameters, self._scales = parameters, scales

    def of_target(self, target: Target) -> Cost:
        likelihood, places = target.likelihood, self._parameters.positions(target.names)

        def given(points: Floats) -> tuple[Floats, Floats]:
            found = likelihood(points, gradients=True)
            return -found.log_likelihood, -np.asarray(found.gradient)

        def differenced(points: Floats) -> tuple[Floats, Floats]:
            def values(rows: Floats) -> Floats:
                return -likelihood(rows).log_likelihood

            slopes = [self._differences(values, row, places, GRADIENT_STEP) for row in points]
            return values(points), np.array(slopes)

        return self._embedded(given if likelihood.has_gradient else differenced, target.names)

    def of_flow(self, flow: Flow) -> Cost:
        constraint = NFConstraint(flow)

        def cost(points: Floats) -> tuple[Floats, Floats]:
            values = [constraint(*point) for point in points]
            return np.divide(values, 2), np.divide([constraint.grad(*own) for own in points], 2)

        return self._embedded(cost, flow.names)

    def of_gaussian(self, gaussian: Gaussian) -> Cost:
        def cost(points: Floats) -> tuple[Floats, Floats]:
            slopes = (points - gaussian.mean) @ gaussian.precision
            return np.vecdot(slopes, points - gaussian.mean) / 2, slopes

        return self._embedded(cost, gaussian.names)

    def hessian(self, cost: Cost, point: Floats) -> Floats:
        """Made positive definite, as `point` need not be the minimum."""
        everything = list(range(len(point)))
        found = self._differences(lambda rows: cost(rows)[1], point, everything, HESSIAN_STEP)
        scales = np.outer(self._scales, self._scales)
        values, vectors = np.linalg.eigh((found + found.T) / 2 * scales)
        return (vectors * np.maximum(abs(values), WIDEST**-2)) @ vectors.T / scales

    def _differences(
        self, function: Callable[[Floats], Floats], point: Floats, places: list[int], step: float
    ) -> Floats:
        """Derivatives by central differences, with steps that stop at the bounds."""
        lower, upper = (limit[places] for limit in self._parameters.limits)
        steps = step * np.diag(self._scales[places])
        above, below = np.minimum(point + steps, upper), np.maximum(point - steps, lower)
        return (function(above) - function(below)).T / np.diag(above - below)

    def _embedded(self, cost: Cost, names: Sequence[str]) -> Cost:
        places = self._parameters.positions(names)

        def embedded(points: Floats) -> tuple[Floats, Floats]:
            gradients = np.zeros(points.shape)
            values, gradients[:, places] = cost(points[:, places])
            return values, gradients

        return embedded


def added(first: Cost, second: Cost) -> Cost:
    def cost(points: Floats) -> tuple[Floats, Floats]:
        one, other = first(points), second(points)
        return one[0] + other[0], one[1] + other[1]

    return cost


def poisson_chi2(counts: Floats, expected: Floats) -> Floats:
    """-2 ln L, from 0 at a perfect fit, summed over the last axis."""
    return 2 * kl_div(counts, expected).sum(axis=-1)
