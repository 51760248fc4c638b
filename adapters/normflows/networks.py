"""The parts of normflows' layers, and their networks as NumPy weights."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import normflows
import numpy as np
from numpy.typing import NDArray
from torch import nn

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.layers.activation import Activation

Dense = tuple[Floats, Floats]
"""A matrix that multiplies from the right, and a bias."""

Places = NDArray[np.intp]


class Site(NamedTuple):
    """Where a layer stands: our coordinates for its columns and its context, and its name."""

    places: Places
    context: Places
    name: str


def unsupported(part: object, where: str, reason: str = "a .nfm file cannot hold it") -> InputError:
    return InputError(f"cannot import {type(part).__name__} at {where}: {reason}")


def dense(linear: Any) -> Dense:
    matrix = (linear.weight * getattr(linear, "mask", 1)).numpy().T
    return matrix, np.zeros(matrix.shape[1]) if linear.bias is None else linear.bias.numpy()


def activation(module: Any, where: str) -> Activation:
    kind = type(module)
    if kind is nn.LeakyReLU:
        return Activation(leak=module.negative_slope)
    known = (nn.ReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Sigmoid, nn.Softplus, nn.Tanh)
    if kind not in known:
        raise unsupported(module, where)
    if module.extra_repr() not in (kind().extra_repr(), "inplace=True", "alpha=1.0, inplace=True"):
        raise unsupported(module, where, f"{module.extra_repr()} is not its default")
    return Activation.model_validate({"function": kind.__name__.lower()})


@dataclass(frozen=True)
class Perceptron:
    """Dense layers, with an activation between each two."""

    layers: tuple[Dense, ...]
    activations: tuple[Activation, ...] = ()

    @classmethod
    def of_linear(cls, matrix: Floats) -> "Perceptron":
        return cls(((matrix, np.zeros(matrix.shape[1])),))

    @property
    def identity(self) -> Floats:
        """The matrix that leaves the outputs as they are."""
        return np.eye(len(self.layers[-1][1]))

    def times(self, matrix: Floats, bias: Floats | float = 0.0) -> "Perceptron":
        *earlier, (last, last_bias) = self.layers
        return Perceptron((*earlier, (last @ matrix, last_bias @ matrix + bias)), self.activations)

    def activated(self, function: Activation) -> "Perceptron":
        (unchanged,) = self.of_linear(self.identity).layers
        return Perceptron((*self.layers, unchanged), (*self.activations, function))

    def followed_by(self, module: Any, where: str) -> "Perceptron":
        kind = type(module)
        if kind in (normflows.nets.MLP, nn.Sequential):
            network = self
            for step in module if kind is nn.Sequential else [module.net]:
                network = network.followed_by(step, where)
            return network
        if kind is nn.Linear:
            if module.in_features != len(self.identity):
                raise unsupported(module, where, f"it does not take {len(self.identity)} inputs")
            return self.times(*dense(module))
        if kind is normflows.utils.ConstScaleLayer:
            return self.times(self.identity * module.scale.numpy())
        if kind in (nn.Dropout, nn.Identity):
            return self
        return self.activated(activation(module, where))
