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

from nfconstraint import compiling
from nfconstraint.arrays import Array

Function = Callable[[Array], Any]

# A longer function gains little, and one kernel of it would be slow to compile.
MAX_OPERATIONS = 2000
# A larger matrix stays apart, since each product with it would first copy it out of the rest.
MAX_JOINED_MATRIX = 300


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


def _in_one_kernel(function: Function, x: Array) -> Array:
    traced = jax.make_jaxpr(function)(x)

    @jax.jit
    def kernel(x: Array) -> Array:
        return jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, _joined(traced.consts)))(x)[0]

    if len(traced.eqns) > MAX_OPERATIONS:
        return kernel(x)
    # This is how XLA marks its own short loops for a kernel each.
    return set_xla_metadata(kernel(x), inlineable="false", xla_cpu_small_call="true")


def _joined(constants: list[Array]) -> list[Array]:
    """The same values, with the small ones as slices of one array."""
    small = {
        i: np.asarray(values)
        for i, values in enumerate(constants)
        if values.dtype == np.float64 and (values.ndim < 2 or values.size < MAX_JOINED_MATRIX)
    }
    flat = np.concatenate([np.empty(0), *(values.ravel() for values in small.values())])
    # Without the barrier, XLA would make each slice a constant again.
    whole, start, parts = jax.lax.optimization_barrier(flat), 0, list(constants)
    for i, values in small.items():
        parts[i] = jax.lax.slice(whole, [start], [start + values.size]).reshape(values.shape)
        start += values.size
    return parts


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
