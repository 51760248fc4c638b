"""What pyhf's optimisers must be told about a flow's parameters."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from nfconstraint.adapters.pyhf_model import Model
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError

# SLSQP takes widths to be of order one, as HistFactory's are. Far beyond this range it reports
# success without having moved a wide parameter, which acts as if that had been fixed.
ORDINARY_WIDTHS = (0.01, 3.0)


def minimize(
    stock: Callable[..., Any],
    optimizer: Any,
    objective: Any,
    data: Any,
    pdf: Any,
    init_pars: Sequence[float],
    par_bounds: Sequence[Any],
    fixed_vals: Sequence[tuple[int, float]] | None = None,
    *args: Any,
    **options: Any,
) -> Any:
    """pyhf's `minimize`, within the flows' bounds whatever `par_bounds` says, and in fit units."""
    if isinstance(pdf, Model) and pdf.flows:
        fixed = dict(fixed_vals or ())
        par_bounds, scale = list(par_bounds), np.ones(pdf.config.npars)
        for term in pdf.constraint_model.flows:
            flow = term.flow
            sigma = np.sqrt(np.diag(flow.covariance))
            scale[term.columns] = sigma / np.clip(sigma, *ORDINARY_WIDTHS)
            limits = zip(flow.names, term.columns, *flow.model.parameters.limits, strict=True)
            for name, column, lower, upper in limits:
                if not lower <= (start := fixed.get(column, init_pars[column])) <= upper:
                    raise InputError(
                        f"the fit {'fixes' if column in fixed else 'starts'} {name!r} at "
                        f"{start:.4g}, outside the flow's bounds [{lower:.4g}, {upper:.4g}]"
                    )
                par_bounds[column] = (
                    max(par_bounds[column][0], lower),
                    min(par_bounds[column][1], upper),
                )
        if optimizer.name == "scipy" and (scale != 1).any():
            scale = np.delete(scale, list(fixed)) if options.get("do_stitch") else scale
            options["method"] = partial(_rescaled, options.get("method", "SLSQP"), scale)
    return stock(
        optimizer, objective, data, pdf, init_pars, par_bounds, fixed_vals, *args, **options
    )


def _rescaled(
    method: Any,
    scale: Floats,
    fun: Callable[[Floats], Any],
    x0: Floats,
    *,
    jac: Callable[[Floats], Any] | None,
    bounds: Any,
    constraints: list[dict[str, Any]],
    tol: float | None = None,
    **options: Any,
) -> Any:
    """A method for `scipy.optimize.minimize` that runs `method` on `(x - x0) / scale`."""
    lower, upper = np.array(bounds, float).T

    def point(step: Floats) -> Floats:
        return np.clip(x0 + step * scale, lower, upper)

    def in_steps(fixing: dict[str, Any]) -> dict[str, Any]:
        per_step = np.abs(fixing["fun"](x0 + scale) - fixing["fun"](x0))
        return fixing | {"fun": lambda step: fixing["fun"](x0 + step * scale) / per_step}

    result = optimize.minimize(
        lambda step: fun(point(step)),
        np.zeros(len(x0)),
        method=method,
        jac=(lambda step: jac(point(step)) * scale) if jac else None,
        bounds=optimize.Bounds((lower - x0) / scale, (upper - x0) / scale),
        constraints=[in_steps(fixing) for fixing in constraints],
        tol=tol,
        options={
            k: v for k, v in options.items() if k not in ("args", "hess", "hessp", "callback")
        },
    )
    result.x, result.jac = point(result.x), result.jac / scale
    return result
