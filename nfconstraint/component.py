"""The mathematics of one flow: a stack of layers over a unit Gaussian, truncated at its walls."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from nfconstraint import truncation
from nfconstraint.architecture import Component, with_prefix
from nfconstraint.arrays import Array, Weights, beside, constant, namespace, take_columns
from nfconstraint.layers import Autoregressive
from nfconstraint.layers.autoregressive import Conditional
from nfconstraint.layers.base import join
from nfconstraint.parameters import Parameters


class Latent(NamedTuple):
    """Points after the last layer."""

    values: Array
    log_prob: Array
    walls: tuple[Array, Array] | None
    """The images of the lower and upper walls, for each point."""

    def to_base(self) -> Array:
        if self.walls is None:
            return self.values
        count = self.walls[0].shape[1]
        return join(truncation.release(self.values[:, :count], *self.walls), self.values[:, count:])


class BoundComponent:
    """A `Component` with its weights. Points come and go in the user's order."""

    def __init__(self, plan: Component, parameters: Parameters, weights: Weights) -> None:
        self._plan = plan
        self._layers = [(x, with_prefix(weights, f"{i}.")) for i, x in enumerate(plan.layers)]
        self._any_weight = next(iter(weights.values()))
        self._order = np.array(plan.order)
        self._back = np.argsort(self._order)
        self._period = parameters.period[self._order]
        self._turns = plan.turns(parameters)
        ends = np.array([(wall.lower, wall.upper) for wall in plan.walls], float).reshape(-1, 2).T
        self._has_wall = ~np.isnan(ends)
        # A missing end borrows the other one, only so that the arithmetic stays finite.
        self._walls = np.where(self._has_wall, ends, ends[::-1])

    def latents(self, x: Array) -> list[Latent]:
        """One for each periodic image of the points; without periodic parameters, just one."""
        xp = namespace(x)
        x = take_columns(x, self._order)
        if not self._turns:
            return [self._forward(x)]
        # All images go through the layers as one batch, so that a traced graph stays small.
        images = self._images(x)
        stacked = self._forward(xp.concat(images, axis=0))

        def part(array: Array, i: int) -> Array:
            return xp.reshape(array, (len(images), -1, *array.shape[1:]))[i]

        assert stacked.walls is not None
        low, high = stacked.walls
        return [
            Latent(
                part(stacked.values, i), part(stacked.log_prob, i), (part(low, i), part(high, i))
            )
            for i in range(len(images))
        ]

    def from_base(self, z: Array) -> Array:
        xp = namespace(z)
        layers = self._layers
        if count := len(self._plan.walls):
            *layers, (last, weights) = layers
            assert isinstance(last, Autoregressive)
            walls = self._walls_before_last_layer(z)

            def confine(conditional: Conditional, target: Array) -> Array:
                return truncation.confine(target, *self._ends(conditional, walls))

            z = last.inverse(weights, z, confine, count)
        for layer, weights in reversed(layers):
            z = layer.inverse(weights, z)
        if count:  # rounding must not put a draw beyond its wall
            limits = constant(np.where(self._has_wall, self._walls, [[-np.inf], [np.inf]]), z)
            z = join(xp.minimum(xp.maximum(z[:, :count], limits[0]), limits[1]), z[:, count:])
        return take_columns(z, self._back)

    def _forward(self, x: Array) -> Latent:
        xp = namespace(x)
        count = len(self._plan.walls)
        log_prob, ends = -0.5 * len(self._order) * math.log(2 * math.pi), None
        for layer, weights in self._layers[:-1] if count else self._layers:
            x, log_determinant = layer.forward(weights, x)
            log_prob = log_prob + log_determinant
        if count:
            last, weights = self._layers[-1]
            assert isinstance(last, Autoregressive)
            conditional = last.conditional(weights, x)
            walls = self._walls_before_last_layer(x)
            ends = self._ends(conditional.leading(count), walls)
            x, log_determinant = last.forward(weights, x, conditional)
            log_prob = log_prob + log_determinant - xp.sum(truncation.log_mass(*ends), axis=1)
        return Latent(x, log_prob - 0.5 * xp.sum(x * x, axis=1), ends)

    def _walls_before_last_layer(self, like: Array) -> Array:
        padding = len(self._order) - len(self._plan.walls)
        # In the weights' own library, so that with NumPy weights none of this gets compiled.
        walls = constant(np.pad(self._walls, ((0, 0), (0, padding))), self._any_weight)
        for layer, weights in self._layers[:-1]:
            walls, _ = layer.forward(weights, walls)
        return beside(walls, like)

    def _ends(self, conditional: Conditional, walls: Array) -> tuple[Array, Array]:
        ends, _ = conditional.forward(conditional.own(walls)[:, None])
        present = conditional.own(constant(self._has_wall, walls))
        return truncation.close_open_ends(ends[0], ends[1], present[0], present[1])

    def _images(self, x: Array) -> list[Array]:
        """Every copy of the points that lies between the walls of the periodic coordinates."""
        angles = list(self._turns)
        start, period = np.zeros(len(self._order)), self._period
        start[angles] = self._walls[0, angles]
        first = wrap(x, start, period)
        images = []
        for turns in itertools.product(*map(range, self._turns.values())):
            offset = np.zeros(len(self._order))
            offset[angles] = turns * period[angles]
            images.append(first + constant(offset, x))
        return images


def wrap(x: Array, start: Array, period: Array) -> Array:
    """Bring each column with a non-zero `period` into the period that begins at `start`."""
    frequency = np.divide(1, period, out=np.zeros(len(period)), where=period > 0)
    turns = namespace(x).floor((x - constant(start, x)) * constant(frequency, x))
    return x - turns * constant(period, x)
