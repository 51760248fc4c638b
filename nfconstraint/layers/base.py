"""What every layer provides."""

from abc import abstractmethod
from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from nfconstraint.arrays import Array, Floats, Weights, namespace
from nfconstraint.errors import FormatError

MAX_PARAMETERS = 5_000
MAX_UNITS = 16_384
MAX_DEPTH = 32

Size = Annotated[int, Field(ge=1, le=MAX_PARAMETERS)]
Units = Annotated[int, Field(ge=1, le=MAX_UNITS)]
Shapes = dict[str, tuple[int, ...]]


class Settings(BaseModel):
    """A part of a file that affects values, so that an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Layer(Settings):
    """An invertible map of points, one to a row, from the parameters towards the base.

    A layer holds settings only. Its methods are pure functions of the weights and the points,
    which may be arrays of NumPy, JAX or torch. NumPy weights also go with JAX points, so that what
    follows from the weights alone is worked out once, before compiling.
    """

    smooth: ClassVar[bool] = True
    """If not, the density may have kinks, and its curvature at one point says little."""

    @abstractmethod
    def shapes(self, dimension: int) -> Shapes:
        """The name and shape of each weight."""

    @abstractmethod
    def check(self, weights: Weights) -> None:
        """Raise `FormatError` unless these NumPy weights make the layer invertible."""

    @abstractmethod
    def forward(self, weights: Weights, x: Array) -> tuple[Array, Array]:
        """The image of `x`, and the log-determinant of the Jacobian: one, or one for each row."""

    @abstractmethod
    def inverse(self, weights: Weights, y: Array) -> Array:
        """Undo `forward`. `weights` includes the `derived` ones."""

    def derived(self, weights: Weights) -> dict[str, Floats]:
        """Arrays that `inverse` needs and that are worth computing once."""
        return {}

    def separable(self, dimension: int) -> int:
        """How many leading coordinates have an image that depends on no other coordinate."""
        return dimension


def require(condition: object, problem: str) -> None:
    if not condition:
        raise FormatError(problem)


def join(first: Array, second: Array) -> Array:
    """Columns side by side, with no copy when one side has none."""
    if first.shape[1] == 0 or second.shape[1] == 0:
        return second if first.shape[1] == 0 else first
    return namespace(first).concat([first, second], axis=1)
