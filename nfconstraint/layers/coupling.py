"""Let the nearly linear parameters follow the non-linear ones."""

from typing import Literal

from nfconstraint.arrays import Array, Weights, namespace, times
from nfconstraint.layers.base import Layer, Shapes, Size, Units, join, require
from nfconstraint.layers.network import MAX_LOG_SCALE, network, network_shapes, squash


class Coupling(Layer):
    """Shift and scale the coordinates from `start` on by functions of those before it."""

    type: Literal["coupling"] = "coupling"
    start: Size
    units: Units

    def shapes(self, dimension: int) -> Shapes:
        require(self.start < dimension, "it starts past the last coordinate")
        rest = dimension - self.start
        return network_shapes(self.start, self.units, rest) | {"log_scale": (self.start, rest)}

    def check(self, weights: Weights) -> None:
        """Any finite weights will do."""

    def separable(self, dimension: int) -> int:
        return self.start

    def forward(self, weights: Weights, x: Array) -> tuple[Array, Array]:
        xp = namespace(x)
        given = x[:, : self.start]
        shift, log_scale = self._shift_and_log_scale(weights, given)
        rest = (x[:, self.start :] - shift) * xp.exp(-log_scale)
        return join(given, rest), -xp.sum(log_scale, axis=1)

    def inverse(self, weights: Weights, y: Array) -> Array:
        given = y[:, : self.start]
        shift, log_scale = self._shift_and_log_scale(weights, given)
        return join(given, y[:, self.start :] * namespace(y).exp(log_scale) + shift)

    @staticmethod
    def _shift_and_log_scale(weights: Weights, given: Array) -> tuple[Array, Array]:
        return network(weights, given), squash(times(given, weights["log_scale"]), MAX_LOG_SCALE)
