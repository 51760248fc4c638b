"""The non-linearities of ordinary neural networks.

They branch with `where`, since `abs` and `maximum` give a wrong derivative at exactly zero, which
is where an untrained network sits.
"""

from typing import Literal

from pydantic import Field

from nfconstraint.arrays import Array, namespace, special
from nfconstraint.layers.base import Settings


def _positive_part(x: Array) -> Array:
    return namespace(x).where(x > 0, x, 0.0)


def sigmoid(x: Array) -> Array:
    xp = namespace(x)
    decay = xp.exp(xp.where(x > 0, -x, x))
    return xp.where(x > 0, 1.0, decay) / (1 + decay)


def softplus(x: Array) -> Array:
    xp = namespace(x)
    return _positive_part(x) + xp.log(1 + xp.exp(xp.where(x > 0, -x, x)))


class Activation(Settings):
    function: Literal["relu", "elu", "gelu", "silu", "sigmoid", "softplus", "tanh"] = "relu"
    leak: float = Field(default=0.0, description="This multiple of a negative input is added")

    def __call__(self, x: Array) -> Array:
        y = self._without_leak(x)
        return y + self.leak * (x - _positive_part(x)) if self.leak else y

    def _without_leak(self, x: Array) -> Array:
        match self.function:
            case "relu":
                return _positive_part(x)
            case "elu":
                return _positive_part(x) + (namespace(x).exp(x - _positive_part(x)) - 1)
            case "gelu":
                return x * special(x).ndtr(x)
            case "silu":
                return x * sigmoid(x)
            case "sigmoid":
                return sigmoid(x)
            case "softplus":
                return softplus(x)
            case "tanh":
                return 2 * sigmoid(2 * x) - 1
