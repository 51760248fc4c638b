"""A smooth change of slope in each coordinate, with linear tails and a closed-form inverse."""

from typing import Literal

from nfconstraint.arrays import Array, Weights, namespace
from nfconstraint.layers.base import Layer, Shapes, Size, join, require


def bend(x: Array, strength: Array, centre: Array, width: Array) -> tuple[Array, Array]:
    """The bent value and its slope. Zero stays at zero."""
    offset = x - centre
    radius, at_zero = _radius(offset, width), _radius(centre, width)
    return x + strength * (radius - at_zero), 1 + strength * offset / radius


def unbend(y: Array, strength: Array, centre: Array, width: Array) -> Array:
    xp = namespace(y)
    room = 1 - strength * strength
    offset = y + (strength * _radius(centre, width) - centre)
    return centre + (offset - strength * xp.sqrt(offset * offset + room * width * width)) / room


def _radius(offset: Array, width: Array) -> Array:
    return namespace(offset).sqrt(offset * offset + width * width)


class Bend(Layer):
    """Bend the first `size` coordinates."""

    type: Literal["bend"] = "bend"
    size: Size

    def shapes(self, dimension: int) -> Shapes:
        require(self.size <= dimension, "it is wider than the model")
        return dict.fromkeys(("strength", "centre", "width"), (self.size,))

    def check(self, weights: Weights) -> None:
        require((abs(weights["strength"]) < 1).all(), "a strength is not between -1 and 1")
        require((weights["width"] > 0).all(), "a width is not positive")

    def forward(self, weights: Weights, x: Array) -> tuple[Array, Array]:
        xp = namespace(x)
        y, slope = bend(x[:, : self.size], **weights)
        return join(y, x[:, self.size :]), xp.sum(xp.log(slope), axis=1)

    def inverse(self, weights: Weights, y: Array) -> Array:
        return join(unbend(y[:, : self.size], **weights), y[:, self.size :])
