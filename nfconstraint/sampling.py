"""Throws in constant memory."""

import itertools
import math
import sys
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats, Weights, keep_freed_memory
from nfconstraint.density import Density
from nfconstraint.errors import InputError
from nfconstraint.single_precision import BasePoints, quickest_map

Seed = int | np.random.Generator | np.random.SeedSequence | None

BLOCK_ROWS = 1024
# Columns that lie a power of two apart in memory would compete for the same lines of the cache.
EXTRA_ROWS = 48
BLOCK_VALUES = 2**18
DEVICE_BLOCK_VALUES = 2**21
MAX_EMPTY_BLOCKS = 1000


def checked_count(value: object, what: str, least: int = 0) -> int:
    """A whole number given as an int, or as a float such as `1e6`."""
    whole = isinstance(value, float) and value.is_integer()
    if isinstance(value, bool) or not (whole or isinstance(value, Integral)):
        raise InputError(f"{what} must be a whole number, not {value!r}")
    count: int = int(value)  # type: ignore[call-overload]
    if count < least:
        raise InputError(f"{what} must be at least {least}, not {count}")
    return count


def generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}") from None


def blocks(density: Density, rng: np.random.Generator, device: Any = None) -> Iterator[Floats]:
    """An endless stream of throws. Its fixed block sizes make it the same however it is cut.

    NumPy computes them, unless a `jax.Device` is given.
    """
    parameters = density.parameters
    bounded = np.isfinite(parameters.limits).any()
    size, base = len(parameters), _base_points(len(parameters), rng)
    if device is None:
        stream = map(quickest_map(density), base)
    else:
        rows = max(BLOCK_ROWS, DEVICE_BLOCK_VALUES // size)
        larger = chunks((points.double for points in base), size, sys.maxsize, rows)
        stream = map(_compiled(density, device), larger)
    rejected = 0
    while rejected < MAX_EMPTY_BLOCKS * BLOCK_ROWS:
        block = drawn = next(stream)
        if bounded and not (inside := parameters.contains(block)).all():
            block = block.T.compress(inside, axis=1).T
        rejected = 0 if len(block) else rejected + len(drawn)
        yield block
    raise InputError(
        f"cannot draw throws: only {math.exp(density.architecture.log_mass):.1e} of the "
        "model's mass is inside its bounds"
    )


def _base_points(size: int, rng: np.random.Generator) -> Iterator[BasePoints]:
    """The first blocks are short, so that a few throws come quickly."""
    keep_freed_memory()
    usual = BLOCK_ROWS * min(max(1, BLOCK_VALUES // (size * BLOCK_ROWS)), 8)
    for rows in itertools.chain((0, BLOCK_ROWS), itertools.repeat(usual)):
        yield BasePoints(rows + EXTRA_ROWS, size, rng)


def _compiled(density: Density, device: Any) -> Callable[[Floats], Floats]:
    """`from_base` on a JAX device, in double precision whatever the user's own setting."""
    import jax

    from nfconstraint.compiling import jit

    # The weights are arguments, since millions of them as constants would be slow to compile.
    @jit
    def compiled(weights: Weights, base: Floats) -> Floats:
        return Density(density.parameters, density.architecture, weights).from_base(base)

    with jax.enable_x64():
        weights = jax.device_put(dict(density.weights), device)

    def from_base(base: Floats) -> Floats:
        with jax.enable_x64(), jax.default_device(device):
            return np.asarray(compiled(weights, base))

    return from_base


def chunks(stream: Iterator[Floats], dimension: int, count: int, size: int) -> Iterator[Floats]:
    """The first `count` rows of `stream`, in arrays of `size` rows and a shorter last one."""
    spare = np.empty((0, dimension))
    for start in range(0, count, size):
        chunk, filled = np.empty((min(size, count - start), dimension)), 0
        while filled < len(chunk):
            if not len(spare):
                spare = next(stream)
            used, spare = spare[: len(chunk) - filled], spare[len(chunk) - filled :]
            chunk[filled : filled + len(used)] = used
            filled += len(used)
        yield chunk
