"""Constraints multiplied together, times some Gaussians and divided by others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.model import Model
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Gaussian
from nfconstraint.reshape import gaussian, reach
from nfconstraint.reshape.fence import Fence

# If less than this share of a direction's curvature survives a division, it is rounding.
CANCELLED = 1e-6
# A trained flow is right to about 5σ. A result wider than this would lean on its extrapolation.
WIDEST = 3.2
FAR_OUT = 4.0


class Quadratic(NamedTuple):
    """The cost of a ratio of Gaussians, about `centre`."""

    parameters: Parameters
    centre: Floats
    slope: Floats
    hessian: Floats

    @classmethod
    def of(
        cls,
        parameters: Parameters,
        centre: Floats,
        times: Sequence[Gaussian],
        over: Sequence[Gaussian],
    ) -> "Quadratic":
        slope, hessian = np.zeros(len(centre)), np.zeros((len(centre), len(centre)))
        for sign, factor in [(1, f) for f in times] + [(-1, f) for f in over]:
            at, mean = parameters.positions(factor.names), centre.copy()
            mean[at] = factor.mean
            offset = (centre - parameters.unwrapped(centre, mean))[at]
            slope[at] += sign * factor.precision @ offset
            hessian[np.ix_(at, at)] += sign * factor.precision
        return cls(parameters, centre, slope, hessian)

    def cost(self, points: Floats) -> tuple[Floats, Floats]:
        offsets = points - self.centre
        gradients = self.slope + offsets @ self.hessian
        return (offsets * (self.slope + gradients)).sum(axis=-1) / 2, gradients

    def gaussian(self) -> Gaussian:
        scale = np.diag(self.hessian) ** -0.5
        scales = np.outer(scale, scale)
        covariance = np.linalg.inv(self.hessian * scales) * scales
        mean = self.centre - covariance @ self.slope
        return Gaussian(self.parameters.names, mean, (covariance + covariance.T) / 2)


def product(
    parameters: Parameters,
    models: Sequence[Model],
    times: Sequence[Gaussian],
    over: Sequence[Gaussian],
    min_ress: float,
) -> Model:
    """The models times the Gaussians in `times`, over those in `over`: exact, if all are."""
    exact = [gaussian.recognise(model) for model in models]
    normals = [
        normal or Gaussian(model.parameters.names, model.mode, model.covariance)
        for normal, model in zip(exact, models, strict=True)
    ]
    centre = np.zeros(len(parameters))
    for normal in reversed(normals):
        centre[parameters.positions(normal.names)] = normal.mean
    whole = Quadratic.of(parameters, centre, [*normals, *times], over)
    _check_proper(whole, Quadratic.of(parameters, centre, normals, []))
    expected = whole.gaussian()
    shared = set.intersection(*(set(n.names) for n in normals)) if len(models) > 1 else set()
    if all(exact) and all(reach.angles_are_narrow(n.marginal(shared), parameters) for n in normals):
        return gaussian.build(expected, parameters)
    trained = [normal for normal, known in zip(normals, exact, strict=True) if not known]
    far = [point for normal in trained for point in _widened(expected, normal)]
    priors = Quadratic.of(parameters, centre, times, over)
    return _refitted(models, priors, expected, far, min_ress)


def _check_proper(whole: Quadratic, before: Quadratic) -> None:
    scale = np.diag(before.hessian) ** -0.5
    scales = np.outer(scale, scale)
    shares, axes = linalg.eigh(whole.hessian * scales, before.hessian * scales)
    if shares[0] < CANCELLED:
        raise InputError(
            "the result is improper: without the recorded prior, nothing constrains "
            f"{_along(whole.parameters.names, axes[:, 0])}. Keep a prior there, and check that "
            "the recorded one is the one that the likelihood contained"
        )


def _widened(expected: Gaussian, own: Gaussian) -> list[Floats]:
    """Two points far out in the result, along the direction that has widened most, if any has."""
    scales, part = np.outer(own.sigma, own.sigma), expected.marginal(own.names)
    growth, axes = linalg.eigh(part.covariance / scales, own.covariance / scales)
    if growth[-1] > WIDEST**2:
        direction = own.covariance / scales @ axes[:, -1]
        raise InputError(
            f"the result would be {growth[-1] ** 0.5:.3g} times wider than the trained model along "
            f"{_along(own.names, direction)}, too far out to trust it or to tell if it is "
            "improper: train again on the likelihood with the new prior"
        )
    if growth[-1] <= 1:
        return []
    at = Parameters(expected.names).positions(own.names)
    step = expected.covariance[:, at] @ (axes[:, -1] / own.sigma) * FAR_OUT / growth[-1] ** 0.5
    return [expected.mean + step, expected.mean - step]


def _along(names: Sequence[str], direction: Floats) -> str:
    return Parameters(names).quote(abs(direction) > abs(direction).max() / 2)


def _refitted(
    models: Sequence[Model],
    priors: Quadratic,
    expected: Gaussian,
    far: Sequence[Floats],
    min_ress: float,
) -> Model:
    from nfconstraint.reshape.cost import compiled
    from nfconstraint.reshape.estimate import Estimate, pilots, throws
    from nfconstraint.reshape.refit import THROWS, refit
    from nfconstraint.reshape.trusted import require_trusted

    parameters, rng = priors.parameters, np.random.default_rng(0)
    terms = [(parameters.positions(m.parameters.names), compiled(m.density)) for m in models]

    # Pair the models' throws at random, with each model in turn setting the shared parameters.
    own = [pilots(model, range(len(model.parameters)), seed=0) for model in models]
    starts = np.zeros((len(models), 2 * len(own[0]), len(parameters)))
    for first, rows in enumerate(starts):
        for i in np.roll(np.arange(len(models)), first):
            rows[:, terms[i][0]] = rng.choice(own[i], len(rows))
    fence = Fence(priors.hessian, expected, np.vstack(list(starts)))

    def cost(points: Floats) -> tuple[Floats, Floats]:
        values, gradients = map(np.add, priors.cost(points), fence.cost(points))
        for at, term in terms:
            value, gradient = term(points[..., at])
            values = values + value
            gradients[..., at] += gradient
        return values, gradients

    def check(best: Floats) -> None:
        sigma = expected.sigma
        changed = (abs(priors.hessian) @ sigma + abs(priors.slope)) * sigma > CANCELLED
        if len(models) > 1:
            changed = np.bincount(np.concatenate([at for at, _ in terms])) > 1
        cause = "the other constraint" if len(models) > 1 else "the new prior"
        for model, (at, _) in zip(models, terms, strict=True):
            moved = [parameters.names[i] for i in at if changed[i]]
            require_trusted(model, best[at], moved, cause)

    points = np.vstack([expected.mean, *starts, *far])
    estimate = Estimate(parameters, cost, points, expected.covariance, check_best_fit=check)
    result = refit(estimate, "product", min_ress)
    fence.check(throws(result, THROWS, rng))
    return result
