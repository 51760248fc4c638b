"""Handing a pyhf model's parameters over to a flow: their start, range and auxiliary data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyhf

from nfconstraint.adapters.pyhf.specification import Constraint
from nfconstraint.errors import InputError

THROWS = 1024
# pyhf wants finite bounds. These lie so many standard deviations beyond the furthest throws.
REACH = 30
# pyhf's own lower bound for a bin's weight, which keeps rates positive.
SMALLEST_WEIGHT = 1e-10
# In σ. Minuit does not leave a bound that it starts on.
NUDGE = 0.01


class Covered(NamedTuple):
    """What a flow says about one parameter."""

    mode: float
    sigma: float
    limits: tuple[float, float]
    bulk: tuple[float, float]
    """The range of the throws."""
    wide: tuple[float, float]
    """The bounds to use where the workspace has none."""


def describe(constraint: Constraint) -> dict[str, Covered]:
    flow, weights = constraint.flow, constraint.bin_weights
    throws = np.vstack([flow.sample(THROWS, seed=0), flow.mode])
    bulk = np.stack([throws.min(axis=0), throws.max(axis=0)], axis=1)
    wide = bulk + np.outer(throws.std(axis=0), [-REACH, REACH])
    limits, sigma = np.transpose(flow.model.parameters.limits), np.sqrt(np.diag(flow.covariance))
    for i, name in enumerate(flow.names):
        if name in weights:
            # A rate is not periodic in its weight, so here even an angle keeps to its range.
            wide[i] = (
                max(wide[i, 0], flow.lower[i], SMALLEST_WEIGHT),
                min(wide[i, 1], flow.upper[i]),
            )
    columns = flow.mode.tolist(), sigma.tolist(), limits.tolist(), bulk.tolist(), wide.tolist()
    return {name: Covered(*row) for name, *row in zip(flow.names, *columns, strict=True)}


def cover(
    config: Any, covered: Mapping[str, Covered], settings: Mapping[str, Mapping[str, Any]]
) -> dict[str, tuple[int, float]]:
    """Change `config` in place. Gives each covered parameter's place and unit in the auxdata.

    A covered parameter takes the place that its own constraint term had, and reads like one, with
    the flow's mode and width. Tools that draw pulls or rank impacts then need not know the flow.
    """
    names = config.par_names
    auxdata: list[float] = []
    order, places, appended = [], {}, []
    for set_name in config.par_order:
        members = names[config.par_slice(set_name)]
        mine = {i: name for i, name in enumerate(members) if name in covered}
        paramset = config.param_set(set_name)
        if mine:
            paramset = _own_copy(paramset, whole=len(mine) == len(members))
            config.par_map[set_name]["paramset"] = paramset
        for i, name in mine.items():
            _set_range(paramset, i, name, covered[name], settings.get(set_name, {}))
            if paramset.constrained:
                places[name] = len(auxdata) + i, _set_term(paramset, i, covered[name])
            else:
                appended.append(name)
        if paramset.constrained:
            auxdata += paramset.auxdata
            order.append(set_name)
    # A `shapefactor` that is covered only in part stays unconstrained, so its places come last.
    places |= {name: (len(auxdata) + i, 1.0) for i, name in enumerate(appended)}
    config.set_auxinfo(auxdata + [covered[name].mode for name in appended], order)
    return places


def _own_copy(paramset: Any, whole: bool) -> Any:
    """A set that shares no list with the specification, constrained if the flow has all of it."""
    size = paramset.n_parameters
    common = {
        "name": paramset.name,
        "n_parameters": size,
        "is_scalar": paramset.is_scalar,
        "inits": list(paramset.suggested_init),
        "bounds": list(paramset.suggested_bounds),
        "fixed": list(paramset.suggested_fixed),
    }
    if not (paramset.constrained or whole):
        return pyhf.parameters.unconstrained(**common)
    common["auxdata"] = list(getattr(paramset, "auxdata", [0.0] * size))
    if hasattr(paramset, "factors"):
        return pyhf.parameters.constrained_by_poisson(**common, factors=list(paramset.factors))
    sigmas = list(getattr(paramset, "sigmas", [1.0] * size))
    return pyhf.parameters.constrained_by_normal(**common, sigmas=sigmas)


def _set_term(paramset: Any, i: int, covered: Covered) -> float:
    unit = 1.0
    if paramset.pdf_type == "poisson":
        unit = paramset.factors[i] = covered.sigma**-2
    else:
        paramset.sigmas[i] = covered.sigma
    paramset.auxdata[i] = covered.mode * unit
    return unit


def _set_range(
    paramset: Any, i: int, name: str, covered: Covered, given: Mapping[str, Any]
) -> None:
    asked = paramset.suggested_bounds[i]
    low, high = max(asked[0], covered.limits[0]), min(asked[1], covered.limits[1])
    nudge = NUDGE * min(covered.sigma, high - low)
    if "bounds" in given:
        if low > high or low > covered.bulk[1] or high < covered.bulk[0]:
            raise InputError(
                f"the bounds of {name!r} conflict: the measurement gives {_span(asked)}, but the "
                f"flow has bounds {_span(covered.limits)} and throws in {_span(covered.bulk)}"
            )
    elif not low - nudge <= covered.mode <= high + nudge:
        raise InputError(
            f"the bounds of {name!r} conflict: the default {_span(asked)} excludes the flow's best "
            f"fit {covered.mode:.4g}; give 'bounds' for it in the measurement"
        )
    # pyhf fixes a bin whose own constraint term has no width, but that term is gone.
    fixed = paramset.suggested_fixed[i] = given.get("fixed", False)
    if "inits" in given or fixed:
        start = paramset.suggested_init[i]
        if not low <= start <= high:
            raise InputError(
                f"the workspace {'fixes' if fixed else 'starts'} {name!r} at {start:.4g}, outside "
                f"the bounds {_span((low, high))} that it has with the flow"
            )
    else:
        start = min(max(covered.mode, low + nudge), high - nudge)
    paramset.suggested_init[i], paramset.suggested_bounds[i] = start, (low, high)


def _span(ends: tuple[float, float]) -> str:
    return f"[{ends[0]:.4g}, {ends[1]:.4g}]"
