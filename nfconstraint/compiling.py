"""`jax.jit` for functions whose compilation takes longer than their work."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import jax

# On a CPU, XLA's older code generator takes half the time, and its code is as quick.
QUICK: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
RARELY_CALLED: dict[str, Any] = QUICK | {"xla_backend_optimization_level": 0}
# Short sums gain nothing from being split into stages, and each stage is one more kernel to start.
ONE_POINT: dict[str, Any] = QUICK | {"xla_disable_hlo_passes": "tree_reduction_rewriter"}
ONE_KERNEL: dict[str, Any] = ONE_POINT | {
    # A kernel cannot call the library to which XLA otherwise hands products of matrices.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 1,
}


def jit(function: Callable[..., Any], settings: Mapping[str, Any] = QUICK, **options: Any) -> Any:
    """The result cannot be called inside another compiled function."""
    return jax.jit(
        function, compiler_options=dict(settings) if settings_are_understood() else None, **options
    )


@cache
def settings_are_understood() -> bool:
    """XLA makes no promise to keep its settings, and refuses one that it does not know."""
    try:
        jax.jit(lambda: None).lower().compile(RARELY_CALLED | ONE_KERNEL)
    except jax.errors.JaxRuntimeError:
        return False
    return True
