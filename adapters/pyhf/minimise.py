"""What pyhf's optimisers must be told about a flow's parameters."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyhf
from scipy import optimize

from nfconstraint.adapters.pyhf.model import Model
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError

# In σ: the step of a numerical gradient, as SLSQP takes it.
STEP = 1.5e-8
SHORT_OF_MINIMUM = 1e-4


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
        par_bounds = list(par_bounds)
        for term in pdf.constraint_model.flows:
            flow = term.flow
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
        method = options.get("method", "SLSQP") if optimizer.name == "scipy" else None
        if method != "SLSQP":
            problem = objective, data, pdf, list(init_pars), par_bounds, fixed_vals
            init_pars = _near_minimum(partial(minimize, stock), problem, init_pars, options)
        if method:
            basis = _basis(pdf, fixed, correlated=method == "SLSQP")
            if options.get("do_stitch"):
                basis = np.delete(np.delete(basis, list(fixed), axis=0), list(fixed), axis=1)
            options["method"] = partial(_along_basis, method, basis)
    return stock(
        optimizer, objective, data, pdf, init_pars, par_bounds, fixed_vals, *args, **options
    )


def _near_minimum(
    run: Callable[..., Any], problem: tuple[Any, ...], start: Sequence[float], options: Any
) -> list[float]:
    """A start for the other minimisers, which are slow on strong correlations or stop short."""
    same = {name: options[name] for name in ("do_grad", "do_stitch") if name in options}
    try:
        best = np.asarray(run(pyhf.optimize.scipy_optimizer(), *problem, **same))
    except pyhf.exceptions.FailedMinimization:
        return list(start)
    # Minuit does not leave a bound that it starts on.
    return (best + SHORT_OF_MINIMUM * (np.asarray(start) - best)).tolist()


def _basis(model: Model, fixed: Collection[int], correlated: bool) -> Floats:
    """Directions, as columns, in which each flow is close to a unit Gaussian.

    SLSQP expects that, since HistFactory's own terms are. Strong correlations cost it twenty times
    the calls, and it reports success without having moved a very wide parameter.
    """
    basis = np.eye(model.config.npars)
    for term in model.constraint_model.flows:
        sigma = np.sqrt(np.diag(term.flow.covariance))
        basis[term.columns, term.columns] = sigma
        if correlated:
            # With the fixed parameters first, the rest of the factor is conditional on them.
            is_free = np.isin(term.columns, list(fixed), invert=True)
            order, count = np.argsort(is_free, kind="stable"), np.count_nonzero(~is_free)
            correlation = (term.flow.covariance / np.outer(sigma, sigma))[np.ix_(order, order)]
            factor, free = np.linalg.cholesky(correlation)[count:, count:], term.columns[is_free]
            basis[np.ix_(free, free)] = sigma[is_free, None] * factor
    return basis


def _along_basis(
    method: Any,
    basis: Floats,
    fun: Callable[[Floats], Any],
    x0: Floats,
    *,
    jac: Callable[[Floats], Any] | None,
    bounds: Any,
    constraints: list[dict[str, Any]],
    tol: float | None = None,
    **options: Any,
) -> Any:
    """A method for `scipy.optimize.minimize` that moves `step` in `x0 + basis @ step`."""
    lower, upper = np.array(bounds, float).T
    width = np.linalg.norm(basis, axis=1)

    def point(step: Floats) -> Floats:
        return np.clip(x0 + basis @ step, lower, upper)

    def gradient(step: Floats) -> Floats:
        x = point(step)
        if jac:
            return jac(x) @ basis
        # Differences along a parameter would cross a narrow valley, and so move the minimum.
        small = max(STEP, 100 * np.max(np.spacing(abs(x)) / np.diag(basis)))
        clear = np.clip(x, lower + small * width, upper - small * width)
        return optimize.approx_fprime(0 * x, lambda nudge: fun(clear + basis @ nudge), small)

    def in_steps(fixing: dict[str, Any]) -> dict[str, Any]:
        per_step = np.abs(fixing["fun"](x0 + width) - fixing["fun"](x0))
        return fixing | {"fun": lambda step: fixing["fun"](x0 + basis @ step) / per_step}

    # The bounds of a parameter that several directions move become linear constraints.
    ends, mixed = (np.array([lower, upper]) - x0) / width, np.count_nonzero(basis, axis=1) > 1
    limits: list[Any] = [in_steps(fixing) for fixing in constraints]
    if (held := mixed & np.isfinite(ends).any(axis=0)).any():
        limits.append(optimize.LinearConstraint((basis / width[:, None])[held], *ends[:, held]))
    result = optimize.minimize(
        lambda step: fun(point(step)),
        np.zeros(len(x0)),
        method=method,
        jac=gradient if jac or mixed.any() else None,
        bounds=optimize.Bounds(*np.where(mixed, [[-np.inf], [np.inf]], ends)),
        constraints=limits,
        tol=tol,
        options={
            k: v for k, v in options.items() if k not in ("args", "hess", "hessp", "callback")
        },
    )
    result.x = point(result.x)
    if "jac" in result:
        result.jac = np.linalg.solve(basis.T, result.jac)
    return result
