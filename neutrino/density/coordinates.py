"""The fixed first layers of an event density, after which its coordinates are unbounded and white.

Momenta and energies span decades, and angles crowd against their bounds. On logarithmic scales
their distributions are close to Gaussian, which leaves the splines little to do.
"""

import numpy as np
from scipy import linalg

from nfconstraint.arrays import Floats, Weights
from nfconstraint.errors import InputError
from nfconstraint.layers import Affine, AnyLayer, Asinh, Logit, Triangular
from nfconstraint.neutrino.simulation.columns import ROUNDING
from nfconstraint.parameters import Parameters

Stack = list[tuple[AnyLayer, Weights]]

MUON_ENERGIES = ("p_mu", "E_mu")
# The most that a bound is softened, as a share of the typical event's distance from it.
MAX_SOFTENING = 1e-3
MIN_SOFTENING = 1e-6
# A column that those before it fix to this share of its spread has no density of its own.
MIN_FREEDOM = 1e-5
# The support: from how many events a tail's decay length is found, how many of those lengths it
# reaches, and its least margin as a share of the range.
OUTERMOST, DECAY_LENGTHS, MIN_MARGIN = 30, 15.0, 0.01


class Coordinates:
    """The fixed layers for weighted `points`, as `stack`, and the `order` of their coordinates.

    The first `nuisances` columns and the last, the energy, keep their places.
    """

    def __init__(
        self, parameters: Parameters, nuisances: int, points: Floats, weights: Floats
    ) -> None:
        self.parameters, last = parameters, len(parameters) - 1
        # Given its angle, a particle's momentum is a simple rescaling of the flux. The other way
        # round, the ridge of the flux's peak would cross the whole range.
        late = np.isinf(parameters.upper - parameters.lower)
        late |= np.isin(parameters.names, MUON_ENERGIES)
        observables = sorted(range(nuisances, last), key=lambda i: bool(late[i]))
        self.order = (*range(nuisances), *observables, last)
        x, names = points[:, self.order], [parameters.names[i] for i in self.order]
        bounds = [
            _unbinding(place, x[:, place], parameters.lower[i], parameters.upper[i])
            for place, i in enumerate(self.order)
        ]
        self.stack: Stack = []
        if muon := [names.index(name) for name in MUON_ENERGIES if name in names[nuisances:last]]:
            self.stack, bounds[last] = _energy_transfer(x, muon[0])
        self.stack += [step for steps in bounds for step in steps]
        self.stack += self._whitening(self.to_working(points), weights)

    def to_working(self, points: Floats) -> Floats:
        x = points[:, self.order]
        for layer, weights in self.stack:
            x, _ = layer.forward(weights, x)
        return x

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


def with_rounding(lower: float, upper: float) -> tuple[float, float]:
    return lower - ROUNDING * abs(lower), upper + ROUNDING * abs(upper)


def support(values: Floats, lower: float, upper: float) -> Floats:
    """The least and the most that a column of many more events could plausibly hold.

    The outermost events show how fast each tail falls, be it a sharp cut or a power law.
    """
    values = np.partition(values, [OUTERMOST, -OUTERMOST])
    tails = np.sort(np.r_[values[:OUTERMOST], values[-OUTERMOST:]])[:, None]
    unbinding = _unbinding(0, values, lower, upper)
    for layer, weights in unbinding:
        tails, _ = layer.forward(weights, tails)
    low, high = np.split(tails, 2)
    decay = np.array([low.mean() - low[-1], high.mean() - high[0]])
    reach = tails[[0, -1]] + DECAY_LENGTHS * decay + MIN_MARGIN * np.ptp(tails) * np.c_[[-1, 1]]
    for layer, weights in unbinding:
        reach = layer.inverse(weights, reach)
    return np.clip(reach[:, 0], *with_rounding(lower, upper))


def _energy_transfer(x: Floats, muon: int) -> tuple[Stack, Stack]:
    """Put the logarithm of what the muon does not carry in place of the energy.

    A forward muon fixes the energy a hundred times better than a backward one. In the transfer
    their widths are alike, so that the gradients of the one do not drown those of the other.
    """
    last, matrix = x.shape[1] - 1, np.eye(x.shape[1])
    matrix[muon, last] = -1.0
    transfer = x @ matrix[:, last]
    # A measured momentum can exceed the energy. The scale is linear as far as that goes.
    width = max(MAX_SOFTENING * x[:, last].min(), -2 * np.quantile(transfer, 0.001))
    scale = {"centre": np.zeros(1), "width": np.array([width])}
    return [(Triangular(start=0), {"matrix": matrix})], [(Asinh(moved=(last,)), scale)]


def _unbinding(place: int, values: Floats, lower: float, upper: float) -> Stack:
    """The layer, if one is needed, that makes the coordinate at `place` unbounded."""
    ends = [end for end in (lower, upper) if np.isfinite(end)]
    if not ends:
        return []
    distances = np.min([abs(values - end) for end in ends], axis=0)
    # Rounding puts some events on a bound. This width keeps them next to the others.
    limits = np.median(distances[distances > 0]) * np.array([MIN_SOFTENING, MAX_SOFTENING])
    width = np.clip(distances[distances > 0].min(), *limits)
    if len(ends) == 2:
        interval = {"lower": np.array([lower]), "upper": np.array([upper])}
        return [(Logit(moved=(place,)), interval | {"width": np.array([width])})]
    return [(Asinh(moved=(place,)), {"centre": np.array(ends), "width": np.array([width])})]
