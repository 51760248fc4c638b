"""The evaluations that the trainer learns from. When it is full, the oldest make way."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[Any]]


class Buffer:
    def __init__(self, capacity: int) -> None:
        self._capacity, self._pushed = capacity, 0
        self._columns: Columns = {}

    def __len__(self) -> int:
        return min(self._pushed, self._capacity)

    def push(self, rows: Mapping[str, NDArray[Any]]) -> None:
        count = len(next(iter(rows.values())))
        places = (self._pushed + np.arange(count)) % self._capacity
        for name, values in rows.items():
            if name not in self._columns:
                self._columns[name] = np.empty((self._capacity, *values.shape[1:]), values.dtype)
            self._columns[name][places] = values
        self._pushed += count

    def all(self) -> Columns:
        return {name: values[: len(self)] for name, values in self._columns.items()}

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        rows = rng.integers(len(self), size=shape)
        return {name: values[rows] for name, values in self._columns.items()}
