"""Stretch an interval over the whole line, for a coordinate with two bounds."""

from typing import Literal

from nfconstraint.arrays import Array, Weights, namespace
from nfconstraint.layers.asinh import asinh, sinh_and_cosh
from nfconstraint.layers.base import Shapes, require
from nfconstraint.layers.network import hyperbola
from nfconstraint.layers.selective import Selective, take


class Logit(Selective):
    """`y = asinh((x - lower) / width) - asinh((upper - x) / width)` on the moved coordinates.

    It is the logit of the interval, softened within `width` of each end so as to be finite there.
    """

    type: Literal["logit"] = "logit"

    def shapes(self, dimension: int) -> Shapes:
        self._check_columns(dimension)
        return dict.fromkeys(("lower", "upper", "width"), (len(self.moved),))

    def check(self, weights: Weights) -> None:
        require((weights["width"] > 0).all(), "a width is not positive")
        require((weights["lower"] < weights["upper"]).all(), "an interval is empty")

    def forward(self, weights: Weights, x: Array) -> tuple[Array, Array]:
        xp, moved, width = namespace(x), take(x, self.moved), weights["width"]
        behind, ahead = (moved - weights["lower"]) / width, (weights["upper"] - moved) / width
        log_slopes = xp.log((1 / hyperbola(behind) + 1 / hyperbola(ahead)) / width)
        return self._replace(x, asinh(behind) - asinh(ahead)), xp.sum(log_slopes, axis=1)

    def inverse(self, weights: Weights, y: Array) -> Array:
        lower, upper, width = weights["lower"], weights["upper"], weights["width"]
        sinh, cosh = sinh_and_cosh(take(y, self.moved) / 2)
        offset = width * sinh * hyperbola((upper - lower) / (2 * width * cosh))
        return self._replace(y, (lower + upper) / 2 + offset)
