"""A logarithmic scale, for a coordinate with one bound or with heavy tails."""

from typing import Literal

from nfconstraint.arrays import Array, Weights, namespace
from nfconstraint.layers.base import Shapes, require
from nfconstraint.layers.network import hyperbola
from nfconstraint.layers.selective import Selective, take

# Past this the inverse stands still, so that nothing overflows even in single precision.
MAX_EXPONENT = 80.0


def asinh(x: Array) -> Array:
    """In operations that ONNX has in double precision, and with no cancellation below zero."""
    xp = namespace(x)
    size = xp.log(xp.where(x < 0, -x, x) + hyperbola(x))
    return xp.where(x < 0, -size, size)


def sinh_and_cosh(y: Array) -> tuple[Array, Array]:
    xp = namespace(y)
    y = xp.where(y > MAX_EXPONENT, MAX_EXPONENT, y)
    rising = xp.exp(xp.where(y < -MAX_EXPONENT, -MAX_EXPONENT, y))
    return (rising - 1 / rising) / 2, (rising + 1 / rising) / 2


class Asinh(Selective):
    """`y = width asinh((x - centre) / width)` on the moved coordinates.

    With `centre` on a bound and a small `width` it follows the logarithm of the distance from that
    bound, but is finite on the bound itself.
    """

    type: Literal["asinh"] = "asinh"

    def shapes(self, dimension: int) -> Shapes:
        self._check_columns(dimension)
        return dict.fromkeys(("centre", "width"), (len(self.moved),))

    def check(self, weights: Weights) -> None:
        require((weights["width"] > 0).all(), "a width is not positive")

    def forward(self, weights: Weights, x: Array) -> tuple[Array, Array]:
        xp = namespace(x)
        distance = (take(x, self.moved) - weights["centre"]) / weights["width"]
        y = self._replace(x, weights["width"] * asinh(distance))
        return y, -xp.sum(xp.log(hyperbola(distance)), axis=1)

    def inverse(self, weights: Weights, y: Array) -> Array:
        distance, _ = sinh_and_cosh(take(y, self.moved) / weights["width"])
        return self._replace(y, weights["centre"] + weights["width"] * distance)
