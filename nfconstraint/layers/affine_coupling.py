"""The coupling layer of RealNVP, which the surrogate paper uses for its nearly linear block."""

from itertools import pairwise
from typing import ClassVar, Literal

from pydantic import Field

from nfconstraint.arrays import Array, Weights, namespace
from nfconstraint.layers.activation import Activation
from nfconstraint.layers.base import MAX_DEPTH, Settings, Shapes, Units
from nfconstraint.layers.network import squash
from nfconstraint.layers.selective import Columns, Selective, take


class Hidden(Settings):
    """One hidden layer of a perceptron."""

    units: Units
    activation: Activation = Activation()


class AffineCoupling(Selective):
    """Shift and scale the moved coordinates by a perceptron of the `given` ones."""

    smooth: ClassVar[bool] = False

    type: Literal["affine_coupling"] = "affine_coupling"
    given: Columns = Field(min_length=1)
    hidden: tuple[Hidden, ...] = Field(max_length=MAX_DEPTH)
    max_log_scale: float | None = Field(default=None, gt=0)

    def shapes(self, dimension: int) -> Shapes:
        self._check_columns(dimension, self.given)
        widths = [len(self.given), *(layer.units for layer in self.hidden), 2 * len(self.moved)]
        shapes: Shapes = {}
        for k, (inputs, outputs) in enumerate(pairwise(widths)):
            shapes |= {f"matrix_{k}": (inputs, outputs), f"bias_{k}": (outputs,)}
        return shapes

    def check(self, weights: Weights) -> None:
        """Any finite weights will do."""

    def forward(self, weights: Weights, x: Array) -> tuple[Array, Array]:
        xp = namespace(x)
        shift, log_scale = self.shift_and_log_scale(weights, x)
        y = (take(x, self.moved) - shift) * xp.exp(-log_scale)
        return self._replace(x, y), -xp.sum(log_scale, axis=1)

    def inverse(self, weights: Weights, y: Array) -> Array:
        shift, log_scale = self.shift_and_log_scale(weights, y)
        return self._replace(y, take(y, self.moved) * namespace(y).exp(log_scale) + shift)

    def shift_and_log_scale(self, weights: Weights, x: Array) -> tuple[Array, Array]:
        values = take(x, self.given) @ weights["matrix_0"] + weights["bias_0"]
        for k, layer in enumerate(self.hidden, start=1):
            values = layer.activation(values) @ weights[f"matrix_{k}"] + weights[f"bias_{k}"]
        shift, log_scale = values[:, : len(self.moved)], values[:, len(self.moved) :]
        return shift, squash(log_scale, self.max_log_scale) if self.max_log_scale else log_scale
