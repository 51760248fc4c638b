"""Costs, `-ln` of a density, for many points at once and with their gradients. Imports JAX."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from nfconstraint.arrays import Floats, Weights
from nfconstraint.compiling import jit
from nfconstraint.density import Density

Cost = Callable[[Floats], tuple[Floats, Floats]]
"""From points (..., D) to their values (...) and gradients (..., D)."""

# Every batch is cut or padded to this size, so that there is one compilation.
ROWS = 128
# In a model this wide, a minimiser's last few points repay a second one.
WIDE, FEW_ROWS = 64, 8


def compiled(density: Density) -> Cost:
    """The cost of a density. It ignores the bounds."""

    @jit
    def block(x: jax.Array, weights: Weights) -> tuple[jax.Array, jax.Array]:
        traced = Density(density.parameters, density.architecture, weights)
        values, pull_back = jax.vjp(traced.log_prob, x)
        return -values, pull_back(-jnp.ones_like(values))[0]

    with jax.enable_x64():
        weights = dict(density.converted(jnp.asarray).weights)

    is_wide = len(density.parameters) >= WIDE

    def padded(points: Floats) -> tuple[Floats, Floats]:
        count = len(points)
        if count < (rows := FEW_ROWS if count <= FEW_ROWS and is_wide else ROWS):
            points = np.resize(points, (rows, points.shape[1]))
        with jax.enable_x64():
            values, gradients = block(points, weights)
        return np.asarray(values)[:count], np.asarray(gradients)[:count]

    return batched(padded, ROWS)


def batched(function: Cost, rows: int) -> Cost:
    """A cost from a function that takes only (N, D) points, and at most `rows` of them."""

    def cost(points: Floats) -> tuple[Floats, Floats]:
        flat = points.reshape(-1, points.shape[-1])
        found = [function(flat[start : start + rows]) for start in range(0, len(flat), rows)]
        values, gradients = map(np.concatenate, zip(*found, strict=True))
        return values.reshape(points.shape[:-1]), gradients.reshape(points.shape)

    return cost
