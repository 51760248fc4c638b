"""Remove linear correlations."""

from typing import Literal

import numpy as np
from pydantic import Field

from nfconstraint.arrays import Array, Floats, Weights, constant, namespace, times
from nfconstraint.layers.base import Layer, Shapes, join, require


def log_determinant(triangular: Array) -> Array:
    xp, along = namespace(triangular), constant(np.arange(triangular.shape[0]), triangular)
    return xp.sum(xp.log(xp.abs(triangular[along, along])))


class Triangular(Layer):
    """Multiply the coordinates from `start` on by an upper-triangular matrix, from the right."""

    type: Literal["triangular"] = "triangular"
    start: int = Field(ge=0)

    def shapes(self, dimension: int) -> Shapes:
        require(self.start < dimension, "it starts past the last coordinate")
        return {"matrix": (dimension - self.start,) * 2}

    def check(self, weights: Weights) -> None:
        require(not np.tril(weights["matrix"], -1).any(), "the matrix is not upper triangular")
        require((np.diag(weights["matrix"]) > 0).all(), "the matrix's diagonal is not positive")

    def derived(self, weights: Weights) -> dict[str, Floats]:
        return {"inverse": np.triu(np.linalg.inv(weights["matrix"]))}

    def separable(self, dimension: int) -> int:
        return self.start

    def forward(self, weights: Weights, x: Array) -> tuple[Array, Array]:
        matrix = weights["matrix"]
        y = join(x[:, : self.start], times(x[:, self.start :], matrix))
        return y, log_determinant(matrix)

    def inverse(self, weights: Weights, y: Array) -> Array:
        return join(y[:, : self.start], times(y[:, self.start :], weights["inverse"]))
