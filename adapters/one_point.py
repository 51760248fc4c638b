"""Compile a function of one point, whose arithmetic takes less time than XLA takes to start it.

On each call XLA allocates a handle for every constant, and starts every kernel separately. So the
small constants are joined into one, and the whole function becomes one kernel.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxlib import xla_client
from numpy.typing import NDArray

from nfconstraint import compiling
from nfconstraint.arrays import Array

Function = Callable[[Array], Any]

# A longer function gains little, and one kernel of it would be slow to compile.
MAX_OPERATIONS = 2000
# A larger matrix stays apart, since each product with it would first copy it out of the rest.
MAX_JOINED_MATRIX = 300
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def compile_for_few_calls(function: Function) -> Function:
    return _jit(function, compiling.RARELY_CALLED)


def compile_for_many_calls(function: Function) -> Function:
    """`function` takes one array and gives one."""
    plain = _jit(function, compiling.ONE_POINT)
    if not compiling.settings_are_understood():
        return plain
    chosen = _jit(partial(_in_one_kernel, function), compiling.ONE_KERNEL)

    def call(x: Array) -> Array:
        nonlocal chosen
        try:
            return chosen(x)
        except jax.errors.JaxRuntimeError:  # XLA cannot put every operation into a shared kernel
            chosen = plain
            return plain(x)

    return call


def permuted(x: Array, order: NDArray[np.intp]) -> Array:
    """`x[order]` by itself, since XLA does not vectorise any work that it merges with that."""
    taken = jax.lax.optimization_barrier(x).at[order].get(**IN_BOUNDS)
    return jax.lax.optimization_barrier(taken)


def with_few_constants(function: Function, x: Array) -> Array:
    """`function(x)` inside any trace, with the small constants as slices of one array."""
    return _replay(jax.make_jaxpr(function)(x), x)


def _in_one_kernel(function: Function, x: Array) -> Array:
    traced = jax.make_jaxpr(function)(x)
    result = jax.jit(partial(_replay, traced))(x)
    if len(traced.eqns) > MAX_OPERATIONS:
        return result
    # This is how XLA marks its own short loops for a kernel each.
    return set_xla_metadata(result, inlineable="false", xla_cpu_small_call="true")


def _replay(traced: ClosedJaxpr, x: Array) -> Array:
    small = {
        i: np.asarray(values)
        for i, values in enumerate(traced.consts)
        if values.dtype == x.dtype and (values.ndim < 2 or values.size < MAX_JOINED_MATRIX)
    }
    flat = np.concatenate([np.empty(0, x.dtype), *(values.ravel() for values in small.values())])
    # Without the barrier, XLA would make each slice a constant again, and keep matrices twice.
    joined, *constants = map(jax.lax.optimization_barrier, [flat, *traced.consts])
    start = 0
    for i, values in small.items():
        constants[i] = jax.lax.slice(joined, [start], [start + values.size]).reshape(values.shape)
        start += values.size
    return jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))(x)[0]


def _jit(function: Function, settings: Mapping[str, Any]) -> Function:
    place = jax.sharding.SingleDeviceSharding(_own_cpu())
    return compiling.jit(function, settings, in_shardings=place, out_shardings=place)


@cache
def _own_cpu() -> Any:
    """A CPU on which a call runs in the caller's thread.

    JAX's own hands each call to another thread, which takes twice as long as a flow of a hundred
    parameters does, and its only switch for that is global.
    """
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False)
        return client.local_devices()[0]
    except (AttributeError, TypeError):  # jaxlib makes no promise to keep this function
        return jax.local_devices(backend="cpu")[0]
