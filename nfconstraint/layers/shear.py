"""Curve the few directions that the data pin down, as a function of all the others."""

from typing import Literal

import numpy as np
from pydantic import Field

from nfconstraint.arrays import Array, Weights, namespace, times
from nfconstraint.layers.base import Layer, Shapes, Size, Units, join, require
from nfconstraint.layers.network import hyperbola


class Shear(Layer):
    """Move the coordinates from `start` on along `rank` directions.

    The hidden units are blind to those directions, so the move leaves its own size unchanged.
    It therefore keeps volume, and its inverse is the opposite move.
    """

    type: Literal["shear"] = "shear"
    start: int = Field(ge=0)
    units: Units
    rank: Size

    def shapes(self, dimension: int) -> Shapes:
        require(self.start + self.rank <= dimension, "it has more directions than coordinates")
        return {
            "hidden": (dimension, self.units),
            "hidden_bias": (self.units,),
            "output": (self.units, self.rank),
            "output_bias": (self.rank,),
            "directions": (self.rank, dimension - self.start),
        }

    def check(self, weights: Weights) -> None:
        directions, hidden = weights["directions"], weights["hidden"][self.start :]
        rounding = 1e-12 * np.linalg.norm(directions) * np.linalg.norm(hidden)
        require(abs(directions @ hidden).max() <= rounding, "its units see its own directions")

    def separable(self, dimension: int) -> int:
        return self.start

    def forward(self, weights: Weights, x: Array) -> tuple[Array, Array]:
        y = join(x[:, : self.start], x[:, self.start :] - self._move(weights, x))
        return y, namespace(x).zeros_like(x[:, 0])

    def inverse(self, weights: Weights, y: Array) -> Array:
        return join(y[:, : self.start], y[:, self.start :] + self._move(weights, y))

    @staticmethod
    def _move(weights: Weights, x: Array) -> Array:
        units = hyperbola(times(x, weights["hidden"]) + weights["hidden_bias"])
        return times(
            times(units, weights["output"]) + weights["output_bias"], weights["directions"]
        )
