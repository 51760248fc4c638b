"""Every change that importing the adapter makes to pyhf itself."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax
import pyhf
from pyhf.infer.intervals import upper_limits
from pyhf.optimize.mixins import OptimizerMixin
from scipy import optimize

from nfconstraint.adapters.pyhf import cabinetry, minimise
from nfconstraint.adapters.pyhf.after_import import after_import
from nfconstraint.adapters.pyhf.specification import TYPE
from nfconstraint.arrays import Array, namespace
from nfconstraint.errors import InputError


@cache
def install() -> None:
    # Importing pyhf's JAX backend switches JAX to float64, so it is mended only once it is chosen.
    pyhf.events.subscribe("tensorlib_changed")(_mend_backend)
    _mend_backend()
    upper_limits.toms748 = _toms748
    upper_limits.upper_limit = _with_level(upper_limits.upper_limit)
    stock = OptimizerMixin.minimize

    @wraps(stock)
    def minimize(*args: Any, **options: Any) -> Any:
        return minimise.minimize(stock, *args, **options)

    OptimizerMixin.minimize = minimize
    after_import("cabinetry.model_utils", cabinetry.mend)
    after_import("pyhf.writexml", _refuse_flows_in_xml)


def _refuse_flows_in_xml(writexml: Any) -> None:
    """pyhf would leave the constraint out, and only log that."""
    stock = writexml.build_modifier

    @wraps(stock)
    def build_modifier(spec: Any, modifierspec: Any, *args: Any, **options: Any) -> Any:
        if modifierspec["type"] == TYPE:
            raise InputError(f"HistFactory's XML cannot hold the flow {modifierspec['name']!r}")
        return stock(spec, modifierspec, *args, **options)

    writexml.build_modifier = build_modifier


def _mend_backend() -> None:
    if pyhf.tensorlib.name in ("numpy", "jax"):
        type(pyhf.tensorlib).percentile = _percentile
    # pyhf does this only the first time, and is in float32 without a word if it was undone since.
    if (pyhf.tensorlib.name, pyhf.tensorlib.precision) == ("jax", "64b"):
        jax.config.update("jax_enable_x64", True)


def _percentile(
    self: Any, tensor_in: Array, q: Array, axis: int | None = None, interpolation: str = "linear"
) -> Array:
    """Toy calculations end here, and NumPy and JAX have renamed `interpolation`."""
    tensor = self.astensor(tensor_in)
    return namespace(tensor).percentile(tensor, q, axis=axis, method=interpolation)


def _toms748(function: Callable[..., Array], *args: Any, **options: Any) -> float:
    """The scan for an upper limit keeps its points in a dict, where a JAX array cannot be a key."""
    return optimize.toms748(lambda *point: float(function(*point)), *args, **options)


def _with_level(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Without a `scan`, pyhf ignores `level` and gives the 95% limit."""

    @wraps(stock)
    def upper_limit(
        data: Any,
        model: Any,
        scan: Any = None,
        level: float = 0.05,
        return_results: bool = False,
        **options: Any,
    ) -> Any:
        if scan is not None:
            return stock(data, model, scan, level, return_results, **options)
        bounds = model.config.suggested_bounds()[
            model.config.par_slice(model.config.poi_name).start
        ]
        return upper_limits.toms748_scan(
            data, model, *bounds, level, from_upper_limit_fn=return_results, **options
        )

    return upper_limit
