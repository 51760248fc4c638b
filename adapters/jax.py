"""A flow as pure JAX functions, for `jit`, `vmap`, `grad` and `hessian`.

A point is an array whose last axis follows `flow.names`, or a dict by name. Every function refuses
float32, in which Hessians can be wrong by a factor, unless it was made with `float32=True`.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nfconstraint.adapters.one_point import with_few_constants
from nfconstraint.density import Density
from nfconstraint.errors import InputError
from nfconstraint.files import PathLike
from nfconstraint.flow import Flow, as_flow
from nfconstraint.parameters import Parameters
from nfconstraint.sampling import checked_count

__all__ = ["from_base", "log_prob", "log_prob_base", "sampler", "to_base"]

# The sampler redraws what a bound cuts off, which takes too long when less than this is left.
LEAST_MASS = 1e-3
MAX_ROUNDS = 100_000
# Many points go through the layers a block at a time, which then stays in the cache.
BLOCK_ROWS, MANY_ROWS = 500, 8_000

Function = Callable[[Any], jax.Array]
OnRows = Callable[[Density, jax.Array], jax.Array]


class _Drawing(NamedTuple):
    blocks: Any
    filled: Any
    throws: jax.Array


def log_prob(flow: Flow | PathLike, *, float32: bool = False) -> Function:
    """The normalised log-density. Outside the bounds it is `-inf`, with a gradient of zero."""
    flow = as_flow(flow)

    def on_rows(density: Density, x: jax.Array) -> jax.Array:
        inside = _inside(density.parameters, x)
        # `where` passes on a NaN gradient from the branch not taken, so that one gets the mode.
        found = density.log_prob(jnp.where(inside[:, None], x, jnp.asarray(flow.mode, x.dtype)))
        # Squares overflow only where the density is zero to any precision.
        found = jnp.where(inside & jnp.isfinite(found), found, -jnp.inf)
        return jnp.where(jnp.isnan(x).any(axis=1), jnp.nan, found)

    return _function(flow, on_rows, float32)


def from_base(flow: Flow | PathLike, *, float32: bool = False) -> Function:
    """The map from the base space to the parameters. See `log_prob_base`."""
    return _function(as_flow(flow), Density.from_base, float32, by_name=False)


def to_base(flow: Flow | PathLike, *, float32: bool = False) -> Function:
    """A point that `from_base` maps to the given one. It is NaN for a point outside the bounds."""

    def on_rows(density: Density, x: jax.Array) -> jax.Array:
        return jnp.where(_inside(density.parameters, x)[:, None], density.to_base(x), jnp.nan)

    return _function(as_flow(flow), on_rows, float32)


def log_prob_base(flow: Flow | PathLike, *, float32: bool = False) -> Function:
    """The constraint in the base space: a unit Gaussian, and `-inf` where a bound cuts it off.

    Add the downstream log-likelihood at `from_base(z)` to it; no Jacobian is needed.
    """

    def on_rows(density: Density, z: jax.Array) -> jax.Array:
        found = jax.scipy.stats.norm.logpdf(z).sum(axis=1) - density.architecture.log_mass
        beyond = ~_inside(density.parameters, density.from_base(jax.lax.stop_gradient(z)))
        return jnp.where(beyond & ~jnp.isnan(found), -jnp.inf, found)

    return _function(as_flow(flow), on_rows, float32, by_name=False)


def sampler(flow: Flow | PathLike, *, float32: bool = False) -> Callable[..., jax.Array]:
    """`sample(key)` gives one throw, (D,), and `sample(key, count)` gives (count, D)."""
    model = as_flow(flow).model
    size, mass = len(model.parameters), math.exp(model.architecture.log_mass)
    if mass < LEAST_MASS:
        raise InputError(
            f"cannot draw throws in JAX: only {mass:.1e} of the model's mass is inside its bounds"
        )

    @jax.jit(static_argnums=(1, 2))
    def draw(key: jax.Array, count: int, dtype: Any) -> jax.Array:
        density = _converted(model.density, dtype)
        rows = math.ceil(count / math.ceil(count / BLOCK_ROWS))

        def add_block(state: _Drawing) -> _Drawing:
            z = jax.random.normal(jax.random.fold_in(key, state.blocks), (rows, size), dtype)
            block = density.from_base(z)
            kept = _inside(model.parameters, block)
            places = jnp.where(kept, state.filled + jnp.cumsum(kept) - 1, count)
            throws = state.throws.at[places].set(block, mode="drop")
            return _Drawing(state.blocks + 1, state.filled + kept.sum(), throws)

        def is_short(state: _Drawing) -> jax.Array:
            return (state.filled < count) & (state.blocks // MAX_ROUNDS * rows < count)

        start = _Drawing(0, 0, jnp.full((count, size), jnp.nan, dtype))
        return jax.lax.while_loop(is_short, add_block, start).throws

    def sample(key: jax.Array, count: int | None = None) -> jax.Array:
        dtype = _precision(float32)
        if count is None:
            return draw(key, 1, dtype)[0]
        count = checked_count(count, "the number of throws")
        return draw(key, count, dtype) if count else jnp.zeros((0, size), dtype)

    return sample


def _function(flow: Flow, on_rows: OnRows, float32: bool, by_name: bool = True) -> Function:
    """`on_rows` for points of any leading shape, checked and compiled."""
    parameters = flow.model.parameters

    @jax.jit
    def compiled(x: jax.Array) -> jax.Array:
        rows = x.reshape(-1, len(parameters))
        evaluate = with_few_constants if len(rows) == 1 else _in_blocks
        found = evaluate(partial(on_rows, _converted(flow.model.density, x.dtype)), rows)
        return found.reshape(x.shape[:-1] + found.shape[1:])

    def function(point: Any) -> jax.Array:
        if not isinstance(point, Mapping):
            x = _real(point, float32)
        elif by_name:
            parameters.as_points(dict.fromkeys(point, 0.0), "the point")  # checks the names
            columns = [_real(point[name], float32) for name in parameters.names]
            if len(shapes := {column.shape for column in columns} - {()}) > 1:
                raise InputError(f"the columns of the point differ in shape: {sorted(shapes)}")
            x = jnp.stack(jnp.broadcast_arrays(*columns), axis=-1)
        else:
            raise InputError("a point of the base space is an array; its coordinates have no names")
        if x.shape[-1:] != (len(parameters),):
            raise InputError(f"a point must have shape (..., {len(parameters)}), not {x.shape}")
        return compiled(x)

    return function


def _in_blocks(function: Function, rows: jax.Array) -> jax.Array:
    if len(rows) < MANY_ROWS:
        return function(rows)
    padded = jnp.pad(rows, ((0, -len(rows) % BLOCK_ROWS), (0, 0)), mode="edge")
    found = jax.lax.map(function, padded.reshape(-1, BLOCK_ROWS, rows.shape[1]))
    return found.reshape(-1, *found.shape[2:])[: len(rows)]


def _precision(float32: bool) -> Any:
    if not (float32 or jnp.result_type(float) == jnp.float64):
        raise InputError(
            "JAX is in float32, where Hessians of a flow can be far off. Start your program with "
            'jax.config.update("jax_enable_x64", True), or pass float32=True to accept that'
        )
    return jnp.float32 if float32 else jnp.float64


def _real(values: Any, float32: bool) -> jax.Array:
    dtype = _precision(float32)
    if not isinstance(values, jax.Array | np.ndarray | list | tuple | int | float | np.number):
        # A table or Minuit's values would be read by position, which need not be the flow's order.
        raise InputError(f"a point must be an array or a dict, not {type(values).__name__}")
    array = jnp.asarray(values)
    if jnp.iscomplexobj(array):
        raise InputError("a point must hold real numbers")
    if jnp.issubdtype(array.dtype, jnp.floating) and array.itemsize < np.dtype(dtype).itemsize:
        raise InputError(
            f"the point is {array.dtype}, where Hessians of a flow can be far off. Make it "
            "float64, after enabling jax_enable_x64, or pass float32=True to accept that"
        )
    return array.astype(dtype)


def _converted(density: Density, dtype: Any) -> Density:
    """The weights stay in NumPy, which works out what follows from them before compiling."""
    return density.converted(lambda weight: np.asarray(weight, dtype))


def _inside(parameters: Parameters, x: jax.Array) -> jax.Array:
    """`Parameters.contains` in the precision of `x`, where a bound is the nearest number to it."""
    with np.errstate(over="ignore"):
        lower, upper = np.array(parameters.limits, x.dtype)
    return ((x >= lower) & (x <= upper) & jnp.isfinite(x)).all(axis=-1)
