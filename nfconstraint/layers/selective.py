"""Layers that list the coordinates they change, and so need no permutations between them."""

from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt

from nfconstraint.arrays import Array, take_columns
from nfconstraint.layers.base import MAX_PARAMETERS, Layer, join, require

Columns = Annotated[tuple[NonNegativeInt, ...], Field(max_length=MAX_PARAMETERS)]


def take(x: Array, columns: tuple[int, ...]) -> Array:
    first = columns[0] if columns else 0
    if columns == tuple(range(first, first + len(columns))):
        return x[:, first : first + len(columns)]
    return take_columns(x, columns)


class Selective(Layer):
    """Change the coordinates in `moved`, which are taken in that order."""

    moved: Columns = Field(min_length=1)

    def separable(self, dimension: int) -> int:
        return min(self.moved)

    def _check_columns(self, dimension: int, given: tuple[int, ...] = ()) -> None:
        used = self.moved + given
        require(max(used) < dimension, "it names a coordinate past the last one")
        require(len(set(used)) == len(used), "it names a coordinate twice")

    def _replace(self, x: Array, new: Array) -> Array:
        """`x` with `new` in place of the moved coordinates."""
        first, end = self.moved[0], self.moved[0] + len(self.moved)
        if self.moved == tuple(range(first, end)):
            return join(join(x[:, :first], new), x[:, end:])
        source = np.arange(x.shape[1])
        source[list(self.moved)] = x.shape[1] + np.arange(len(self.moved))
        return take(join(x, new), tuple(source.tolist()))
