"""How layers combine into a model, and whether a set of weights fits that plan."""

from collections.abc import Iterator
from math import isclose, prod

import numpy as np
from pydantic import Field

from nfconstraint.arrays import Weights
from nfconstraint.errors import FormatError
from nfconstraint.layers import AnyLayer, Autoregressive, Layer
from nfconstraint.layers.base import MAX_PARAMETERS, Settings, Shapes, require
from nfconstraint.parameters import Parameters, quote_names

MAX_COMPONENTS = 32
MAX_LAYERS = 512
MAX_IMAGES = 256


class Wall(Settings):
    """The interval to which one coordinate's conditional density is truncated.

    For a periodic parameter it spans whole periods, and the density is summed over them.
    """

    lower: float | None
    upper: float | None


class Component(Settings):
    """One flow. Its coordinate `i` is parameter `order[i]`; the first ones have the `walls`."""

    order: tuple[int, ...] = Field(max_length=MAX_PARAMETERS)
    layers: tuple[AnyLayer, ...] = Field(min_length=1, max_length=MAX_LAYERS)
    walls: tuple[Wall, ...] = Field(default=(), max_length=MAX_PARAMETERS)

    def turns(self, parameters: Parameters) -> dict[int, int]:
        """For each periodic coordinate, the number of periods between its walls."""
        turns = {}
        for i in np.flatnonzero(parameters.is_periodic[list(self.order)]).tolist():
            wall = self.walls[i] if i < len(self.walls) else Wall(lower=None, upper=None)
            if wall.lower is None or wall.upper is None:
                raise FormatError("a periodic parameter lacks its walls")
            span = (wall.upper - wall.lower) / float(parameters.period[self.order[i]])
            whole = 0.5 < span <= MAX_IMAGES and isclose(span, round(span))
            require(whole, "the walls of a periodic parameter do not span whole periods")
            turns[i] = round(span)
        return turns

    def check(self, parameters: Parameters) -> None:
        dimension = len(parameters)
        require(sorted(self.order) == list(range(dimension)), "the order is not a permutation")
        if count := len(self.walls):
            *earlier, last = self.layers
            require(
                isinstance(last, Autoregressive)
                and last.size >= count
                and all(layer.separable(dimension) >= count for layer in earlier),
                "the layers do not allow the walls",
            )
        images = prod(self.turns(parameters).values())
        require(images <= MAX_IMAGES, f"there are over {MAX_IMAGES} periodic images")
        for position, wall in zip(self.order, self.walls, strict=False):
            bounds = parameters.lower[position], parameters.upper[position]
            require(
                parameters.is_periodic[position]
                or (
                    (wall.lower, wall.upper) != (None, None)
                    and wall.lower in (None, bounds[0])
                    and wall.upper in (None, bounds[1])
                ),
                f"the walls of {parameters.names[position]!r} are not its bounds",
            )


class Architecture(Settings):
    """A mixture of components, whose shares are the softmax of the weight `log_shares`.

    A bound that is not a wall simply cuts the density off. `log_mass` is the logarithm of the
    mass that those cuts leave.
    """

    components: tuple[Component, ...] = Field(min_length=1, max_length=MAX_COMPONENTS)
    log_mass: float = Field(default=0.0, le=0.0)

    def layers(self) -> Iterator[tuple[str, Layer]]:
        """Every layer, with the prefix of its weights' names."""
        for c, component in enumerate(self.components):
            for i, layer in enumerate(component.layers):
                yield f"{c}.{i}.", layer

    @property
    def smooth(self) -> bool:
        return all(layer.smooth for _, layer in self.layers())

    def check(self, parameters: Parameters, weights: Weights) -> None:
        """Raise `FormatError` unless the weights make this plan a proper density."""
        for component in self.components:
            component.check(parameters)
        expected: Shapes = {"log_shares": (len(self.components),)}
        for prefix, layer in self.layers():
            expected |= {prefix + name: s for name, s in layer.shapes(len(parameters)).items()}
        misfit = "the weights do not fit the architecture"
        if odd := sorted(expected.keys() ^ weights.keys()):
            raise FormatError(f"{misfit}: missing or unexpected {quote_names(odd)}")
        for name, shape in expected.items():
            found = weights[name].shape
            require(found == shape, f"{misfit}: {name} has shape {found}, not {shape}")
            require(np.isfinite(weights[name]).all(), f"the weight {name} is not finite")
        for prefix, layer in self.layers():
            try:
                with np.errstate(all="ignore"):  # damaged weights can have any size
                    layer.check(with_prefix(weights, prefix))
            except FormatError as error:
                raise FormatError(f"{misfit}: in layer {prefix[:-1]}, {error}") from None


def with_prefix(weights: Weights, prefix: str) -> Weights:
    """The weights whose names start with `prefix`, under the rest of their names."""
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
