"""The fixed first layers of an event density, after which its coordinates are unbounded and white.

Momenta and energies span decades, and angles crowd against their bounds. On logarithmic scales
their distributions are close to Gaussian, which leaves the splines little to do.
"""

import numpy as np
from scipy import linalg

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.layers import Affine, Asinh, Logit, Triangular
from nfconstraint.neutrino.simulation.columns import ROUNDING
from nfconstraint.parameters import Parameters
from nfconstraint.training.learning.blueprint import Stack

# The most that a bound is softened, as a share of the typical event's distance from it.
MAX_SOFTENING = 1e-3
MIN_SOFTENING = 1e-6
# A column that those before it fix to this share of its spread has no density of its own.
MIN_FREEDOM = 1e-5
OUTERMOST, DECAY_LENGTHS, MIN_MARGIN = 30, 15.0, 0.01


class Coordinates:
    """Fitted to weighted `points`, whose first `nuisances` columns keep their place, as does the
    last.
    """

    def __init__(
        self, parameters: Parameters, nuisances: int, points: Floats, weights: Floats
    ) -> None:
        self.parameters, last = parameters, len(parameters) - 1
        # Given its angle, a particle's momentum is a simple rescaling of the flux. The other way
        # round, the ridge of the flux's peak would cross the whole range.
        one_sided = np.isinf(parameters.upper - parameters.lower)
        observables = sorted(range(nuisances, last), key=lambda i: bool(one_sided[i]))
        self.order = (*range(nuisances), *observables, last)
        self.stack: Stack = []
        for place, i in enumerate(self.order):
            self.stack += _unbinding(place, points[:, i], parameters.lower[i], parameters.upper[i])
        self._unbinding = list(self.stack)
        self.stack += self._whitening(self.to_working(points), weights)

    def to_working(self, points: Floats) -> Floats:
        return _through(self.stack, points[:, self.order])

    def support(self, points: Floats) -> Floats:
        """The least and the most of each column that more events could plausibly reach, (2, D).

        The outermost events show how fast each tail falls, be it a sharp cut or a power law.
        """
        ends = [np.partition(column, [OUTERMOST, -OUTERMOST - 1]) for column in points.T]
        tails = [np.sort([c[rows] for c in ends]).T for rows in np.s_[:OUTERMOST, -OUTERMOST:]]
        low, high = (_through(self._unbinding, tail[:, self.order]) for tail in tails)
        reach = np.array([low[0], high[-1]])
        reach += DECAY_LENGTHS * np.array([low.mean(0) - low[-1], high.mean(0) - high[0]])
        reach += MIN_MARGIN * np.outer([-1, 1], high[-1] - low[0])
        for layer, weights in self._unbinding:
            reach = layer.inverse(weights, reach)
        return np.clip(reach[:, np.argsort(self.order)], *tolerant_bounds(self.parameters))

    def _whitening(self, x: Floats, weights: Floats) -> Stack:
        covariance = np.cov(x.T, aweights=weights)
        scale = np.sqrt(np.diag(covariance))
        correlation = covariance / np.outer(scale, scale) + 1e-12 * np.eye(len(scale))
        factor = linalg.cholesky(correlation)
        if (tied := np.diag(factor) < MIN_FREEDOM).any():
            name = self.parameters.names[self.order[int(tied.argmax())]]
            raise InputError(f"{name!r} is fixed by the other columns: leave one of them out")
        return [
            (Affine(), {"centre": np.average(x, axis=0, weights=weights), "scale": scale}),
            (Triangular(start=0), {"matrix": np.triu(linalg.inv(factor))}),
        ]


def tolerant_bounds(parameters: Parameters) -> tuple[Floats, Floats]:
    lower, upper = parameters.lower, parameters.upper
    return lower - ROUNDING * abs(lower), upper + ROUNDING * abs(upper)


def _through(stack: Stack, x: Floats) -> Floats:
    for layer, weights in stack:
        x, _ = layer.forward(weights, x)
    return x


def _unbinding(place: int, values: Floats, lower: float, upper: float) -> Stack:
    ends = [end for end in (lower, upper) if np.isfinite(end)]
    if not ends:
        return []
    distances = np.min([abs(values - end) for end in ends], axis=0)
    # Rounding puts some events on a bound. This width keeps them next to the others.
    limits = np.median(distances) * np.array([MIN_SOFTENING, MAX_SOFTENING])
    width = np.clip(distances[distances > 0].min(), *limits)
    if len(ends) == 2:
        interval = {"lower": np.array([lower]), "upper": np.array([upper])}
        return [(Logit(moved=(place,)), interval | {"width": np.array([width])})]
    return [(Asinh(moved=(place,)), {"centre": np.array(ends), "width": np.array([width])})]
