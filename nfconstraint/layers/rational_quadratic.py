"""The monotonic rational-quadratic spline of Durkan et al., arXiv:1906.04032.

A point's bin is picked by a mask and not by an index, which suits JAX and ONNX alike.
"""

import math
from typing import NamedTuple

import numpy as np

from nfconstraint.arrays import Array, constant, namespace
from nfconstraint.layers.activation import softplus

MIN_SHARE = MIN_SLOPE = 1e-3
UNIT_SLOPE = math.log(math.expm1(1 - MIN_SLOPE))
"""What the softplus needs for a slope of one. With it, controls of zero give the identity."""


class _Bin(NamedTuple):
    left: Array
    width: Array
    bottom: Array
    height: Array
    left_slope: Array
    right_slope: Array


class RationalQuadratic:
    """A map of [-`bound`, `bound`] onto itself for each element of a table; beyond, the identity.

    `controls` has shape (points, coordinates, 3 bins - 1): the logits of the bins' widths and of
    their heights, and the slopes at the inner knots.
    """

    def __init__(self, controls: Array, bound: Array) -> None:
        xp, count = namespace(controls), controls.shape[2]
        # Sums over bins are quickest with the points along the last axis.
        rows = xp.reshape(xp.permute_dims(controls, (2, 0, 1)), (count, -1))
        self._bins, self._bound = (bins := (count + 1) // 3), bound
        self._widths, self._heights = _shares(rows[:bins]), _shares(rows[bins : 2 * bins])
        self._slopes = rows[2 * bins :]

    def forward(self, x: Array) -> tuple[Array, Array]:
        """The image of `x` and the logarithm of each slope."""
        xp = namespace(x)
        inside, place, found = self._locate(x, self._widths)
        t, mean_slope = (place - found.left) / found.width, found.height / found.width
        rest = 1 - t
        below = t * (mean_slope * t + found.left_slope * rest)
        whole = below + rest * (mean_slope * rest + found.right_slope * t)
        rise = found.right_slope * t * t + rest * (2 * mean_slope * t + found.left_slope * rest)
        log_slope = xp.log(rise * (mean_slope / whole) ** 2)
        y = self._stretch(found.bottom + found.height * below / whole, x)
        return xp.where(inside, y, x), xp.where(inside, xp.reshape(log_slope, x.shape), 0.0)

    def inverse(self, y: Array) -> Array:
        xp = namespace(y)
        inside, place, found = self._locate(y, self._heights)
        share, mean_slope = (place - found.bottom) / found.height, found.height / found.width
        # The quadratic is in t / (1 - t). Its discriminant is then a sum, and never negative.
        middle = (1 - share) * found.left_slope - share * found.right_slope
        below, above = 2 * mean_slope * share, 2 * mean_slope * (1 - share)
        root = xp.sqrt(middle * middle + xp.abs(below * above))
        # Of the root's two forms, take the one in which nothing cancels.
        before = xp.where(middle > 0, below, root - middle)
        t = before / (before + xp.where(middle > 0, root + middle, above))
        return xp.where(inside, self._stretch(found.left + found.width * t, y), y)

    def _locate(self, x: Array, sizes: Array) -> tuple[Array, Array, _Bin]:
        """Which elements are in the interval, where from 0 to 1, and in which bin of `sizes`."""
        xp, bins = namespace(x), self._bins
        inside = (x >= -self._bound) & (x <= self._bound)
        # An element outside must not put a NaN into the gradient through the branch not taken.
        place = xp.reshape(xp.where(inside, x, 0.0) / (2 * self._bound) + 0.5, (-1,))
        knots = constant(np.tri(bins - 1, bins), x) @ sizes
        passed = xp.astype(place >= knots, x.dtype)
        edge = xp.zeros_like(passed[:1])
        own = xp.concat([edge + 1, passed]) - xp.concat([passed, edge])

        def extent(shares: Array) -> tuple[Array, Array]:
            return xp.sum(passed * shares[:-1], axis=0), xp.sum(own * shares, axis=0)

        ends = (xp.sum(mask * self._slopes, axis=0) for mask in (own[1:], own[:-1]))
        slopes = (MIN_SLOPE + softplus(end + UNIT_SLOPE) for end in ends)
        return inside, place, _Bin(*extent(self._widths), *extent(self._heights), *slopes)

    def _stretch(self, place: Array, like: Array) -> Array:
        return (2 * namespace(like).reshape(place, like.shape) - 1) * self._bound


def _shares(logits: Array) -> Array:
    xp = namespace(logits)
    # JAX's derivative of `max` looks for the element that equals it. Once compiled, that element
    # may be rounded another way, and the gradient is then NaN. `floor` passes on no derivative.
    odds = xp.exp(logits - xp.max(xp.floor(logits), axis=0))
    return MIN_SHARE + odds * ((1 - MIN_SHARE * logits.shape[0]) / xp.sum(odds, axis=0))
