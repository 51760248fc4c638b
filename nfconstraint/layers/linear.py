"""Any invertible linear map, in the factors that give its determinant."""

from typing import Literal

import numpy as np

from nfconstraint.arrays import Array, Floats, Weights
from nfconstraint.layers.base import Shapes, require
from nfconstraint.layers.selective import Selective, take
from nfconstraint.layers.triangular import log_determinant


class Linear(Selective):
    """`y = x @ lower @ upper + shift` on the moved coordinates, whose order is the pivoting."""

    type: Literal["linear"] = "linear"

    def shapes(self, dimension: int) -> Shapes:
        self._check_columns(dimension)
        size = len(self.moved)
        return {"lower": (size, size), "upper": (size, size), "shift": (size,)}

    def check(self, weights: Weights) -> None:
        lower, upper = weights["lower"], weights["upper"]
        unit = (np.triu(lower) == np.eye(len(lower))).all()
        require(unit, "the first factor is not lower triangular with a diagonal of ones")
        require(not np.tril(upper, -1).any(), "the second factor is not upper triangular")
        require(np.diag(upper).all(), "the matrix is singular")

    def derived(self, weights: Weights) -> dict[str, Floats]:
        return {"inverse": np.linalg.inv(weights["upper"]) @ np.linalg.inv(weights["lower"])}

    def forward(self, weights: Weights, x: Array) -> tuple[Array, Array]:
        y = take(x, self.moved) @ weights["lower"] @ weights["upper"] + weights["shift"]
        return self._replace(x, y), log_determinant(weights["upper"])

    def inverse(self, weights: Weights, y: Array) -> Array:
        return self._replace(y, (take(y, self.moved) - weights["shift"]) @ weights["inverse"])
