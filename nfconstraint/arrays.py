"""The few places where NumPy, JAX and torch differ beyond the Array API."""

import importlib
from collections.abc import Mapping
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = Any
"""An array of NumPy, JAX or torch."""

Floats = NDArray[np.float64]
Weights = Mapping[str, Array]


def namespace(x: Array) -> Any:
    """The Array API functions for `x`."""
    # NumPy 2 needs no wrapper, and the wrapper is slow to import.
    return np if isinstance(x, np.ndarray) else array_api_compat.array_namespace(x)


def special(x: Array) -> Any:
    """The module with `ndtr`, `log_ndtr` and `ndtri` for `x`."""
    if isinstance(x, np.ndarray):
        return importlib.import_module("scipy.special")
    if array_api_compat.is_torch_array(x):
        return importlib.import_module("torch.special")
    module = importlib.import_module("jax.scipy.special")
    # With its default of three terms, JAX's series is wrong by 4e-9 just below -20.
    log_ndtr = partial(module.log_ndtr, series_order=6)
    return SimpleNamespace(ndtr=module.ndtr, log_ndtr=log_ndtr, ndtri=module.ndtri)


def constant(values: ArrayLike, like: Array) -> Array:
    """`values` in the library and on the device of `like`. Floats also take its precision."""
    array = np.array(values)
    dtype = like.dtype if array.dtype.kind == "f" else None
    return namespace(like).asarray(array, dtype=dtype, device=array_api_compat.device(like))


def beside(values: Array, points: Array) -> Array:
    """Something made from the weights, which may be NumPy's, in the library of `points`."""
    return constant(values, points) if isinstance(values, np.ndarray) else values


def times(x: Array, matrix: Array) -> Array:
    """`x @ matrix`. NumPy gets each column in one piece, which is how layers slice and scale."""
    return np.matmul(x, matrix, order="F") if isinstance(x, np.ndarray) else x @ matrix


def take_columns(x: Array, columns: ArrayLike) -> Array:
    """These columns of `x`, laid out as by `times`."""
    if isinstance(x, np.ndarray):
        return x.T.take(np.asarray(columns), axis=0).T
    if np.array_equal(columns, range(x.shape[1])):
        return x
    return namespace(x).take(x, constant(columns, x), axis=1)


def log_sum_exp(terms: Array) -> Array:
    """`log(sum(exp(terms)))` over the first axis."""
    xp = namespace(terms)
    # `floor` passes on no derivative. Once compiled, that of `max` can be 0/0.
    peak = xp.max(xp.floor(terms), axis=0)
    return peak + xp.log(xp.sum(xp.exp(terms - peak), axis=0))


@cache
def keep_freed_memory() -> None:
    """Call before working through blocks of points, which is then up to twice as fast.

    glibc gives freed memory back to the system, and each block would have to fault it in again. It
    stops doing so for sizes of which it has seen an array freed.
    """
    np.empty(2**24, np.uint8)


def frozen(values: ArrayLike) -> Floats:
    """A float64 copy that cannot be written to."""
    array = np.array(values, dtype=np.float64, order="C")
    array.flags.writeable = False
    return array
