"""The four things that are timed, for any model. Arrays go in and come out as NumPy's."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from peers.problem import CHUNK


class Density(NamedTuple):
    value: Callable
    """ln q at one point."""
    value_and_gradient: Callable
    batch: Callable
    """ln q at CHUNK points."""
    draws: Callable | None = None
    """CHUNK draws from a seed."""


class Fitted(NamedTuple):
    weights: list
    calls: int
    out_of_time: bool


def compiled(log_prob, size, dtype):
    """From a JAX function of rows. It has no draws."""

    def at_point(x):
        return log_prob(x[None])[0]

    with jax.enable_x64(dtype == np.float64):
        point, rows = np.zeros(size, dtype), np.zeros((CHUNK, size), dtype)
        value = jax.jit(at_point).lower(point).compile()
        both = jax.jit(jax.value_and_grad(at_point)).lower(point).compile()
        batch = jax.jit(log_prob).lower(rows).compile()
    return Density(
        lambda x: np.asarray(value(np.asarray(x, dtype))),
        lambda x: [np.asarray(part) for part in both(np.asarray(x, dtype))],
        lambda x: np.asarray(batch(np.asarray(x, dtype))),
    )


def unwhitened(problem, log_prob, sample):
    """From float32 JAX functions of rows and of (key, count), in whitened coordinates."""
    best_fit, factor, inverse, log_det = problem.whitening()
    draws = jax.jit(lambda seed: best_fit + sample(jax.random.key(seed), CHUNK) @ factor.T)
    draws = draws.lower(np.int32(0)).compile()
    density = compiled(
        lambda x: log_prob((x - best_fit) @ inverse.T) - log_det, problem.size, np.float32
    )
    return density._replace(draws=lambda seed: np.asarray(draws(np.int32(seed))))
