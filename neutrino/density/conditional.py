"""An event density taken apart into q(observables) and q(energy | observables).

The networks run once for each event. Any number of energies then costs one spline each.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nfconstraint.architecture import with_prefix
from nfconstraint.arrays import Array, Floats, Weights, constant, namespace
from nfconstraint.density import Density
from nfconstraint.layers import Affine, AffineCoupling, Asinh, Logit, Spline, Triangular
from nfconstraint.layers.base import Layer, join, require

MIDDLE = (Affine, Triangular, AffineCoupling, Asinh, Spline)
"""The layers between those for the bounds and those for the observables' shapes."""


class _Step(NamedTuple):
    layer: Any
    weights: Weights


class Parts:
    """The layers of a flow that `fit_density` made, sorted by their jobs."""

    def __init__(self, density: Density, nuisances: int, energies: tuple[float, float]) -> None:
        self.density, self.nuisances, self.energy_support = density, nuisances, energies
        component, *others = density.architecture.components
        self.order, last = component.order, len(component.order) - 1
        steps = [
            _Step(layer, with_prefix(density.weights, prefix))
            for prefix, layer in density.architecture.layers()
        ]
        start = next((i for i, step in enumerate(steps) if isinstance(step.layer, Affine)), 0)
        middle = steps[start : start + len(MIDDLE)]
        self.later_steps = steps[start + len(MIDDLE) :]
        require(
            not others
            and start > 0
            and isinstance(steps[start - 1].layer, Asinh | Logit)
            and tuple(type(step.layer) for step in middle) == MIDDLE
            and self.order[:nuisances] + self.order[last:] == (*range(nuisances), last)
            and all(step.layer.moved == (last,) for step in [steps[start - 1], *middle[2:]]),
            "its layers are not those of an event density",
        )
        *self.first_steps, self.energy_bound = steps[:start]
        self.affine, self.triangular, self.coupling, self.tails, self.spline = middle

    def converted(self, convert: Callable[[Floats], Array]) -> "Parts":
        return Parts(self.density.converted(convert), self.nuisances, self.energy_support)

    def log_slopes(self) -> Array:
        """Of the whitening, for each coordinate."""
        xp = namespace(matrix := self.triangular.weights["matrix"])
        return xp.log(xp.linalg.diagonal(matrix) / self.affine.weights["scale"])

    def log_prob_of_nuisances(self, values: Floats) -> Floats:
        """The Gaussian that the flow gives them. It only makes the file a normalised density."""
        return _log_normal(self.white_nuisances(values)) + self.log_slopes()[: self.nuisances].sum()

    def white_nuisances(self, values: Array) -> Array:
        own, units = slice(self.nuisances), self.affine.weights
        standard = (values - units["centre"][own]) / units["scale"][own]
        return standard @ self.triangular.weights["matrix"][own, own]


class Conditional:
    """The densities of N events' energies. Arrays of energies or scores have shape (N, M) or (M,).

    A score is an energy's place in its event's distribution, on the scale of a unit Gaussian.
    """

    def __init__(self, parts: Parts, known: Array) -> None:
        """`known` has a row for each event: the nuisance parameters, then the observables."""
        self._parts, xp = parts, namespace(known)
        x = xp.take(known, constant(parts.order[:-1], known), axis=1)
        x, stretch = _through(parts.first_steps, join(x, zero := xp.zeros_like(x[:, :1])))
        self._carried = -x[:, -1:]  # by the muon, if the flow models the energy transfer
        x, _ = _through([parts.affine, parts.triangular], join(x[:, :-1], zero))
        log_slopes = parts.log_slopes()

        # The whitening and the coupling together shift and scale the energy's logarithm.
        shift, log_scale = parts.coupling.layer.shift_and_log_scale(parts.coupling.weights, x)
        self._centre = (shift - x[:, -1:]) * xp.exp(-log_slopes[-1])
        self._scale = xp.exp(log_scale - log_slopes[-1])
        self._spline = parts.spline.layer.first_map(parts.spline.weights, x)

        z, shaping = _through(parts.later_steps, x)
        own = slice(parts.nuisances, -1)
        self.observable_scores: Array = z[:, own]
        """The observables in the latent space, in the order of the flow's coordinates."""
        stretch = stretch + xp.sum(log_slopes[own])
        self.log_marginal: Array = _log_normal(z[:, own]) + stretch + shaping
        """ln q(observables | nuisance parameters), (N,)."""

    def energies(self, scores: Array) -> Array:
        """The mean of a function of these over unit Gaussian scores is its mean over the energy."""
        parts, xp = self._parts, namespace(self._centre)
        (y,) = _by_column(lambda z: (self._spline.inverse(z),), self._table(scores))
        y = self._centre + self._scale * _undo(parts.tails, y)
        # No event shaped the farthest tails, and an oscillation's phase is boundless at zero.
        return xp.clip(self._carried + _undo(parts.energy_bound, y), *parts.energy_support)

    def scores(self, energies: Array) -> Array:
        return self._forward(energies)[0]

    def log_prob(self, energies: Array) -> Array:
        """ln q(energy | observables, nuisance parameters)."""
        z, log_slope = self._forward(energies)
        return _log_normal(z[:, :, None]) + log_slope

    def _forward(self, energies: Array) -> tuple[Array, Array]:
        y, stretch = _apply(self._parts.energy_bound, self._table(energies) - self._carried)
        y, squeeze = _apply(self._parts.tails, (y - self._centre) / self._scale)
        z, shaping = _by_column(self._spline.forward, y)
        return z, stretch + squeeze + shaping - namespace(z).log(self._scale)

    def _table(self, values: Array) -> Array:
        xp = namespace(self._centre)
        return xp.asarray(values) + xp.zeros_like(self._centre)


def _log_normal(z: Array) -> Array:
    return -0.5 * namespace(z).sum(z * z + math.log(2 * math.pi), axis=-1)


def _through(steps: list[_Step], x: Array) -> tuple[Array, Array]:
    total = 0.0
    for layer, weights in steps:
        x, log_determinant = layer.forward(weights, x)
        total = total + log_determinant
    return x, total


def _alone(step: _Step) -> Layer:
    """A layer that moves one coordinate, for points that have no other."""
    return step.layer.model_copy(update={"moved": (0,)})


def _apply(step: _Step, table: Array) -> tuple[Array, Array]:
    y, log_slope = _alone(step).forward(step.weights, table.reshape(-1, 1))
    return y.reshape(table.shape), log_slope.reshape(table.shape)


def _undo(step: _Step, table: Array) -> Array:
    return _alone(step).inverse(step.weights, table.reshape(-1, 1)).reshape(table.shape)


def _by_column(function: Callable[[Array], tuple[Array, ...]], table: Array) -> list[Array]:
    """Apply a function of one column, (N, 1), to each."""
    if isinstance(table, np.ndarray):
        results = [function(column) for column in table.T[:, :, None]]
        return [np.hstack(columns) for columns in zip(*results, strict=True)]
    import jax

    return [result[:, :, 0].T for result in jax.vmap(function)(table.T[:, :, None])]
