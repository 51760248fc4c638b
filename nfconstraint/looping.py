"""A loop over coordinates that JAX compiles once. Unrolled, sixty steps take it over ten minutes.

In the compiled loop the index is traced. Everywhere else it is an int.
"""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

import array_api_compat
import numpy as np

from nfconstraint.arrays import Array, constant, namespace

Index = Any
State = TypeVar("State")


def loop(steps: range, step: Callable[[Index, State], State], state: State, like: Array) -> State:
    if array_api_compat.is_jax_array(like) and len(steps) > 1:
        jax = importlib.import_module("jax")
        if not jax.config.jax_disable_jit:
            return jax.lax.fori_loop(steps.start, steps.stop, step, state)
    for i in steps:
        state = step(i, state)
    return state


def entry(table: list[int], i: Index) -> Index:
    return table[i] if isinstance(i, int) else constant(table, i)[i]


def window(array: Array, start: Index, size: int, axis: int = 0) -> Array:
    if isinstance(start, int):
        return array[(slice(None),) * (axis % array.ndim) + (slice(start, start + size),)]
    return importlib.import_module("jax.lax").dynamic_slice_in_dim(array, start, size, axis)


def put(buffer: Array, start: Index, rows: Array) -> Array:
    """`buffer` with these rows from `start` on. NumPy changes it in place."""
    if isinstance(buffer, np.ndarray):
        buffer[start : start + len(rows)] = rows
        return buffer
    if isinstance(start, int):
        return namespace(rows).concat([buffer[:start], rows, buffer[start + rows.shape[0] :]])
    return importlib.import_module("jax.lax").dynamic_update_slice_in_dim(buffer, rows, start, 0)


def filled_product(matrix: Array, buffer: Array, filled: Index) -> Array:
    """`matrix.T @ buffer`, where only the first `filled` rows of the matrix differ from zero."""
    if isinstance(filled, int):
        matrix, buffer = matrix[: max(filled, 1)], buffer[: max(filled, 1)]
    return matrix.T @ buffer
