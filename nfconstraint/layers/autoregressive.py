"""The non-linear block: each coordinate is shifted, scaled and bent given those before it."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from nfconstraint.arrays import Array, Weights, namespace
from nfconstraint.layers.base import MAX_UNITS, Layer, Shapes, Size, join, require
from nfconstraint.layers.bend import bend, unbend
from nfconstraint.layers.network import MAX_LOG_SCALE, hyperbola, network, network_shapes, squash

MAX_STRENGTH = 0.95


class Conditional:
    """The increasing maps of some coordinates, once the coordinates before each are known.

    `controls` has shape (2 + bends, points, coordinates): shift, log-scale and strengths.
    """

    def __init__(self, weights: Weights, controls: Array, columns: slice) -> None:
        self._weights, self._controls, self._columns = weights, controls, columns
        self._log_scale = weights["log_scale"][columns] + squash(controls[1], MAX_LOG_SCALE)
        strengths = squash(controls[2:], MAX_STRENGTH)
        self._bends = [
            (strengths[k], weights["bend_centre"][k, columns], weights["bend_width"][k, columns])
            for k in range(strengths.shape[0])
        ]

    def leading(self, count: int) -> "Conditional":
        return Conditional(self._weights, self._controls[:, :, :count], slice(count))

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


Adjust = Callable[[int, Conditional, Array], Array]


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
        return Conditional(weights, xp.permute_dims(controls, (1, 0, 2)), slice(None))

    def forward(
        self, weights: Weights, x: Array, conditional: Conditional | None = None
    ) -> tuple[Array, Array]:
        y, log_slopes = (conditional or self.conditional(weights, x)).forward(x[:, : self.size])
        return join(y, x[:, self.size :]), namespace(x).sum(log_slopes, axis=1)

    def inverse(self, weights: Weights, y: Array, adjust: Adjust | None = None) -> Array:
        """Solve for one coordinate after another. `adjust` may first change each one's target.

        This is `network` taken apart, so that each unit is computed once, as soon as its inputs
        are known. Points run along the last axis, which keeps each step's memory contiguous.
        """
        xp = namespace(y)
        output = xp.reshape(weights["output"], (-1, 2 + self.bends, self.size))
        bias = xp.reshape(weights["output_bias"], (2 + self.bends, self.size))
        solved, inputs, units, known = [], None, None, 0
        for i in range(self.size):
            controls = bias[:, i, None] + xp.zeros_like(y[:, 0])
            if inputs is not None:
                controls = controls + output[: 2 * i, :, i].T @ inputs
            if units is not None:
                controls = controls + output[2 * self.size : 2 * self.size + known, :, i].T @ units
            conditional = Conditional(weights, controls[:, :, None], slice(i, i + 1))
            target = y[:, i : i + 1]
            x = conditional.inverse(adjust(i, conditional, target) if adjust else target)
            solved.append(x)
            curve = hyperbola(x * weights["curve_slope"][i] + weights["curve_bias"][i])
            inputs = xp.concat([x.T, curve.T] if inputs is None else [inputs, x.T, curve.T])
            new = slice(known, bisect_left(self.degrees, i + 1))
            if new.stop > known:
                drive = weights["hidden"][: 2 * i + 2, new].T @ inputs
                fresh = hyperbola(drive + weights["hidden_bias"][new, None])
                units, known = fresh if units is None else xp.concat([units, fresh]), new.stop
        return join(xp.concat([x.T for x in solved]).T, y[:, self.size :])
