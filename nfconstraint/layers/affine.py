"""Standardise each coordinate."""

from typing import Literal

from nfconstraint.arrays import Array, Weights, namespace
from nfconstraint.layers.base import Layer, Shapes, require


class Affine(Layer):
    """`y = (x - centre) / scale`."""

    type: Literal["affine"] = "affine"

    def shapes(self, dimension: int) -> Shapes:
        return {"centre": (dimension,), "scale": (dimension,)}

    def check(self, weights: Weights) -> None:
        require((weights["scale"] > 0).all(), "a scale is not positive")

    def forward(self, weights: Weights, x: Array) -> tuple[Array, Array]:
        xp = namespace(scale := weights["scale"])
        return (x - weights["centre"]) / scale, -xp.sum(xp.log(scale))

    def inverse(self, weights: Weights, y: Array) -> Array:
        return y * weights["scale"] + weights["centre"]
