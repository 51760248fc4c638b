"""A neural spline layer: autoregressive or a coupling, conditional or not."""

from bisect import bisect_right
from itertools import pairwise
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from nfconstraint.arrays import Array, Weights, namespace
from nfconstraint.layers.activation import Activation, sigmoid
from nfconstraint.layers.base import MAX_DEPTH, MAX_UNITS, Shapes, join, require
from nfconstraint.layers.rational_quadratic import RationalQuadratic
from nfconstraint.layers.selective import Columns, Selective, take

MAX_BINS = 256


class Spline(Selective):
    """Map each moved coordinate by a spline that depends on those before it and the `given` ones.

    The network is a masked residual one. Unit `u` of each hidden layer sees the first `degrees[u]`
    moved coordinates, so that degrees of zero make a coupling layer. If `gated`, the given
    coordinates also scale what each residual block adds.
    """

    smooth: ClassVar[bool] = False

    type: Literal["spline"] = "spline"
    given: Columns = ()
    bins: int = Field(ge=2, le=MAX_BINS)
    degrees: tuple[NonNegativeInt, ...] = Field(min_length=1, max_length=MAX_UNITS)
    blocks: int = Field(ge=0, le=MAX_DEPTH)
    gated: bool = False
    activation: Activation = Activation()

    def shapes(self, dimension: int) -> Shapes:
        self._check_columns(dimension, self.given)
        size, given, units = len(self.moved), len(self.given), len(self.degrees)
        require(list(self.degrees) == sorted(self.degrees), "its degrees are out of order")
        require(self.degrees[-1] < size, "a degree is past its last coordinate")
        require(given or not self.gated, "it has gates, but is given no coordinate")
        matrices = {"input": (given + size, units)}
        for k in range(self.blocks):
            matrices |= {f"first_{k}": (units, units), f"second_{k}": (units, units)}
            matrices |= {f"gate_{k}": (given, units)} if self.gated else {}
        matrices["output"] = (units, size * self._controls)
        biases = {f"{name}_bias": shape[1:] for name, shape in matrices.items()}
        return {**matrices, **biases, "tail_bound": (size,)}

    def masks(self) -> dict[str, NDArray[np.bool_]]:
        """Where a weight may differ from zero."""
        places, units = np.arange(len(self.moved)), np.array(self.degrees)
        inputs = np.concatenate([np.full(len(self.given), -1), places])
        inner = [f"{name}_{k}" for k in range(self.blocks) for name in ("first", "second")]
        return dict.fromkeys(inner, units[:, None] <= units) | {
            "input": inputs[:, None] < units,
            "output": units[:, None] <= np.repeat(places, self._controls),
        }

    def check(self, weights: Weights) -> None:
        for name, allowed in self.masks().items():
            require(not weights[name][~allowed].any(), "a coordinate depends on a later one")
        require((weights["tail_bound"] > 0).all(), "a tail bound is not positive")

    def forward(self, weights: Weights, x: Array) -> tuple[Array, Array]:
        moved, network = take(x, self.moved), _Network(self, weights, take(x, self.given))
        y, log_slopes = network.splines(moved, 0, len(self.moved)).forward(moved)
        return self._replace(x, y), namespace(x).sum(log_slopes, axis=1)

    def inverse(self, weights: Weights, y: Array) -> Array:
        """Solve for as many coordinates at a time as depend on known ones alone."""
        targets, network = take(y, self.moved), _Network(self, weights, take(y, self.given))
        solved = targets[:, :0]
        for start, stop in pairwise(sorted({0, *self.degrees, len(self.moved)})):
            splines = network.splines(solved, start, stop)
            solved = join(solved, splines.inverse(targets[:, start:stop]))
        return self._replace(y, solved)

    def first_map(self, weights: Weights, x: Array) -> RationalQuadratic:
        """The first moved coordinate's spline for each point, to be used at many values."""
        return _Network(self, weights, take(x, self.given)).splines(x[:, :0], 0, 1)

    @property
    def _controls(self) -> int:
        return 3 * self.bins - 1


class _Network:
    """A layer's network on one batch. Each unit is computed once, when it is first needed."""

    def __init__(self, layer: Spline, weights: Weights, given: Array) -> None:
        self._layer, self._weights, self._given = layer, weights, given
        self._known = 0
        self._inputs: dict[str, Array] = {"output": given[:, :0]}

    def splines(self, moved: Array, start: int, stop: int) -> RationalQuadratic:
        """Those of the moved coordinates `start` to `stop`, given all that they depend on."""
        layer, xp = self._layer, namespace(moved)
        new = slice(self._known, bisect_right(layer.degrees, stop - 1))
        if new.stop > new.start:
            self._remember("output", self._units(join(self._given, moved), new))
            self._known = new.stop
        outputs = slice(start * layer._controls, stop * layer._controls)
        controls = self._dense("output", self._inputs["output"], outputs)
        controls = xp.reshape(controls, (-1, stop - start, layer._controls))
        return RationalQuadratic(controls, self._weights["tail_bound"][start:stop])

    def _units(self, inputs: Array, new: slice) -> Array:
        layer, units = self._layer, self._dense("input", inputs, new)
        for k in range(layer.blocks):
            change = units
            for name in (f"first_{k}", f"second_{k}"):
                change = self._dense(name, self._remember(name, layer.activation(change)), new)
            if layer.gated:
                change = change * sigmoid(self._dense(f"gate_{k}", self._given, new))
            units = units + change
        return units

    def _remember(self, name: str, more: Array) -> Array:
        """All the inputs of the matrix `name` that are known so far."""
        self._inputs[name] = join(self._inputs.get(name, more[:, :0]), more)
        return self._inputs[name]

    def _dense(self, name: str, leading_inputs: Array, outputs: slice) -> Array:
        matrix = self._weights[name][: leading_inputs.shape[1], outputs]
        return leading_inputs @ matrix + self._weights[f"{name}_bias"][outputs]
