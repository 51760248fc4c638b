"""The non-linear block: each coordinate is shifted, scaled and bent given those before it."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import Literal

import array_api_compat
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from nfconstraint.arrays import Array, Weights, namespace
from nfconstraint.layers.base import MAX_UNITS, Layer, Shapes, Size, join, require
from nfconstraint.layers.bend import bend, unbend
from nfconstraint.layers.network import MAX_LOG_SCALE, hyperbola, network, network_shapes, squash
from nfconstraint.looping import Index, entry, filled_product, loop, put, window

MAX_STRENGTH = 0.95


class Conditional:
    """The increasing maps of some coordinates, once the coordinates before each are known.

    `controls` has shape (2 + bends, points, coordinates): shift, log-scale and strengths.
    """

    def __init__(self, weights: Weights, controls: Array, first: Index = 0) -> None:
        self._weights, self._controls, self._first = weights, controls, first
        self._log_scale = self.own(weights["log_scale"]) + squash(controls[1], MAX_LOG_SCALE)
        strengths = squash(controls[2:], MAX_STRENGTH)
        centres, widths = self.own(weights["bend_centre"]), self.own(weights["bend_width"])
        self._bends = [(strengths[k], centres[k], widths[k]) for k in range(strengths.shape[0])]

    def own(self, array: Array) -> Array:
        """These coordinates' part of an array whose last axis runs over coordinates."""
        return window(array, self._first, self._controls.shape[2], axis=-1)

    def leading(self, count: int) -> "Conditional":
        return Conditional(self._weights, self._controls[:, :, :count])

    def forward(self, x: Array) -> tuple[Array, Array]:
        """The image of `x` and the logarithm of each slope."""
        xp = namespace(x)
        y, slopes = (x - self._controls[0]) * xp.exp(-self._log_scale), 1.0
        for settings in self._bends:
            y, slope = bend(y, *settings)
            slopes = slopes * slope
        return y, xp.log(slopes) - self._log_scale

    def inverse(self, y: Array) -> Array:
        for settings in reversed(self._bends):
            y = unbend(y, *settings)
        return y * namespace(y).exp(self._log_scale) + self._controls[0]


Adjust = Callable[[Conditional, Array], Array]
Buffers = tuple[Array, Array]


class Autoregressive(Layer):
    """Transform the first `size` coordinates. Hidden unit `u` sees coordinates to `degrees[u]`."""

    type: Literal["autoregressive"] = "autoregressive"
    size: Size
    bends: int = Field(ge=1, le=16)
    degrees: tuple[NonNegativeInt, ...] = Field(min_length=1, max_length=MAX_UNITS)

    def shapes(self, dimension: int) -> Shapes:
        require(self.size <= dimension, "it is wider than the model")
        require(list(self.degrees) == sorted(self.degrees), "its degrees are out of order")
        require(self.degrees[-1] < self.size, "a degree is past its last coordinate")
        return network_shapes(self.size, len(self.degrees), (2 + self.bends) * self.size) | {
            "log_scale": (self.size,),
            "bend_centre": (self.bends, self.size),
            "bend_width": (self.bends, self.size),
        }

    def masks(self) -> dict[str, NDArray[np.bool_]]:
        """Where a weight may differ from zero."""
        inputs, units = np.repeat(np.arange(self.size), 2), np.array(self.degrees)
        outputs = np.tile(np.arange(self.size), 2 + self.bends)
        return {
            "hidden": inputs[:, None] <= units,
            "output": np.concatenate([inputs, units])[:, None] < outputs,
        }

    def check(self, weights: Weights) -> None:
        for name, allowed in self.masks().items():
            require(not weights[name][~allowed].any(), "a coordinate depends on a later one")
        require((weights["bend_width"] > 0).all(), "a width is not positive")

    def separable(self, dimension: int) -> int:
        return 1

    def conditional(self, weights: Weights, x: Array) -> Conditional:
        xp = namespace(x)
        controls = xp.reshape(network(weights, x[:, : self.size]), (-1, 2 + self.bends, self.size))
        return Conditional(weights, xp.permute_dims(controls, (1, 0, 2)))

    def forward(
        self, weights: Weights, x: Array, conditional: Conditional | None = None
    ) -> tuple[Array, Array]:
        y, log_slopes = (conditional or self.conditional(weights, x)).forward(x[:, : self.size])
        return join(y, x[:, self.size :]), namespace(x).sum(log_slopes, axis=1)

    def inverse(
        self, weights: Weights, y: Array, adjust: Adjust | None = None, adjusted: int = 0
    ) -> Array:
        """Solve for one coordinate after another. `adjust` changes the first ones' targets.

        This is `network` taken apart, so that each unit is computed as soon as its inputs are
        known. Points run along the last axis, which keeps each step's memory contiguous.
        """
        xp, size, count = namespace(y), self.size, len(self.degrees)
        output = xp.reshape(weights["output"], (-1, 2 + self.bends, size))
        output = xp.permute_dims(output, (2, 0, 1))
        bias = xp.reshape(weights["output_bias"], (2 + self.bends, size))
        known = [bisect_left(self.degrees, i) for i in range(size + 1)]
        # Every step computes equally many units. One that comes too early is not yet used.
        batch = int(np.diff(known).max())
        starts = [min(first, count - batch) for first in known]

        def step(adjust: Adjust | None, i: Index, buffers: Buffers) -> Buffers:
            (inputs, units), rows = buffers, window(output, i, 1)[0]
            controls = (
                window(bias, i, 1, axis=1)
                + filled_product(rows[: 2 * size], inputs, 2 * i)
                + filled_product(rows[2 * size :], units, entry(known, i))
            )
            conditional = Conditional(weights, controls[:, :, None], i)
            target = window(y.T, i, 1).T
            x = conditional.inverse(adjust(conditional, target) if adjust else target)
            slope, offset = (
                conditional.own(weights[f"curve_{part}"]) for part in ("slope", "bias")
            )
            inputs = put(inputs, 2 * i, xp.concat([x.T, hyperbola(x * slope + offset).T]))
            start = entry(starts, i)
            drive = filled_product(
                window(weights["hidden"], start, batch, axis=1), inputs, 2 * i + 2
            )
            fresh = hyperbola(drive + window(weights["hidden_bias"], start, batch)[:, None])
            return inputs, put(units, start, fresh)

        place = {"dtype": y.dtype, "device": array_api_compat.device(y)}
        buffers = xp.zeros((2 * size, y.shape[0]), **place), xp.zeros((count, y.shape[0]), **place)
        buffers = loop(range(adjusted), partial(step, adjust), buffers, y)
        inputs, _ = loop(range(adjusted, size), partial(step, None), buffers, y)
        return join(inputs[::2].T, y[:, size:])
