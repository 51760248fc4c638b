"""The spline flows that training searches.

The flow is autoregressive: nuisance parameters, then observables, then the energy. Fixed layers
first make the coordinates unbounded and white. Then each coordinate, from the last to the first,
is shifted and scaled, has its tails drawn in, and passes a spline, all given those before it.
"""

import math
from dataclasses import dataclass

import numpy as np

from nfconstraint.architecture import Architecture, Component, with_prefix
from nfconstraint.arrays import Floats, Weights, constant
from nfconstraint.density import Density
from nfconstraint.layers import AffineCoupling, Asinh, Spline
from nfconstraint.layers.activation import Activation
from nfconstraint.layers.affine_coupling import Hidden
from nfconstraint.neutrino.density.coordinates import Coordinates, Stack
from nfconstraint.parameters import Parameters

ACTIVATION = Activation(function="silu")
MAX_LOG_SCALE = 8.0
TAIL_WIDTH = 3.0
"""Beyond this many σ from its conditional mean, a coordinate is on a logarithmic scale."""
TAIL_BOUND = 6.0


@dataclass(frozen=True)
class Sizes:
    units: int
    bins: int


class EventFamily:
    """Turns the optimiser's variables into densities."""

    amplification = 1.0

    def __init__(self, coordinates: Coordinates, nuisances: int, sizes: Sizes) -> None:
        self.parameters, self._coordinates = coordinates.parameters, coordinates
        self._nuisances, self._size = nuisances, len(self.parameters)
        self._layers: list[AffineCoupling | Asinh | Spline] = []
        hidden = (Hidden(units=sizes.units, activation=ACTIVATION),) * 2
        for i in reversed(range(nuisances, self._size)):
            moved, given = (i,), tuple(range(i))
            if given:
                self._layers.append(
                    AffineCoupling(
                        moved=moved, given=given, hidden=hidden, max_log_scale=MAX_LOG_SCALE
                    )
                )
            spline = Spline(
                moved=moved,
                given=given,
                bins=sizes.bins,
                degrees=(0,) * (sizes.units if given else 1),
                blocks=1 if given else 0,
                activation=ACTIVATION,
            )
            self._layers += [Asinh(moved=moved), spline]

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        """The ends of the names tell the optimiser which variables to pull towards zero."""
        variables = {}
        for i, layer in enumerate(self._layers):
            for name, shape in self._trained(layer).items():
                values = np.zeros(shape)
                if _kind(layer, name) == "hidden":
                    values = rng.normal(size=shape) / math.sqrt(shape[0])
                if name in ("matrix_0", "input"):
                    # The model starts out blind to the nuisance parameters.
                    values[self._nuisances :] = rng.normal(size=values[self._nuisances :].shape)
                    values[: self._nuisances] = 0.0
                elif name in ("bias_0", "input_bias"):
                    values = rng.normal(size=shape)
                variables[f"{i}.{name}.{_kind(layer, name)}"] = values
        return variables

    def working_density(self, variables: Weights) -> Density:
        """Of points in working coordinates, in the library of the variables."""
        order = tuple(range(self._size))
        return Density(Parameters(map(str, order)), *_model(order, self._stack(variables)))

    def stored(self, variables: Weights) -> tuple[Architecture, Weights]:
        """In the user's units, as a file holds it."""
        return _model(self._coordinates.order, self._coordinates.stack + self._stack(variables))

    def density(self, variables: Weights) -> Density:
        return Density(self.parameters, *self.stored(variables))

    def _trained(self, layer: AffineCoupling | Asinh | Spline) -> dict[str, tuple[int, ...]]:
        shapes = {} if isinstance(layer, Asinh) else layer.shapes(self._size)
        return {name: shape for name, shape in shapes.items() if name != "tail_bound"}

    def _stack(self, variables: Weights) -> Stack:
        like = next(iter(variables.values()))
        stack: Stack = []
        for i, layer in enumerate(self._layers):
            own = {k.split(".")[0]: v for k, v in with_prefix(variables, f"{i}.").items()}
            if isinstance(layer, Asinh):
                own = {"centre": constant([0.0], like), "width": constant([TAIL_WIDTH], like)}
            if isinstance(layer, Spline):
                own["input"] = own["input"] * constant(layer.masks()["input"] * 1.0, like)
                own["tail_bound"] = constant([TAIL_BOUND], like)
            stack.append((layer, own))
        return stack


def _kind(layer: AffineCoupling | Asinh | Spline, name: str) -> str:
    if "bias" in name:
        return "offset"
    last = f"matrix_{len(layer.hidden)}" if isinstance(layer, AffineCoupling) else "output"
    return "output" if name == last else "hidden"


def _model(order: tuple[int, ...], stack: Stack) -> tuple[Architecture, Weights]:
    weights = {f"0.{i}.{k}": v for i, (_, own) in enumerate(stack) for k, v in own.items()}
    component = Component(order=order, layers=tuple(layer for layer, _ in stack))
    return Architecture(components=(component,)), weights | {"log_shares": np.zeros(1)}
