"""The joint maximum of the likelihood and whatever constrains its nuisances, with iminuit."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from iminuit import Minuit, util
from iminuit.cost import Cost, CostSum

from nfconstraint.adapters.iminuit import NFConstraint
from nfconstraint.adapters.iminuit.fit import Fit
from nfconstraint.adapters.iminuit.function import as_cost
from nfconstraint.adapters.iminuit.start import check_spelling, common_limits, start_values
from nfconstraint.errors import InputError, NFConstraintError
from nfconstraint.flow import Flow
from nfconstraint.neutrino.oscillation import grids
from nfconstraint.neutrino.oscillation.likelihood import Likelihood
from nfconstraint.neutrino.oscillation.probability import Ranges
from nfconstraint.neutrino.oscillation.scan import Scan
from nfconstraint.neutrino.oscillation.summary import Posterior

Point = Mapping[str, float]

# A best fit nearer to a limit than this many errors is on it.
ON_LIMIT = 0.05


def profile_fit(
    likelihood: Likelihood,
    constraint: Any = None,
    *,
    start: Point | None = None,
    fixed: Point | None = None,
    within: Ranges | None = None,
) -> Minuit:
    """A `Minuit` at the global minimum, ready for `minos`, `mnprofile` and `mncontour`.

    `constraint` is an `NFConstraint`, its flow or file, any iminuit cost, or a sum of those.
    `start` is needed for nuisances outside a flow; a grid search starts the oscillation.
    `within` narrows an oscillation parameter's limits, to one octant for example.
    """
    terms, fixed, within = constraint_terms(constraint), dict(fixed or {}), dict(within or {})
    flows = [term for term in terms if isinstance(term, NFConstraint)]
    known = {k: v for flow in flows for k, v in flow.start.items()} | dict(start or {}) | fixed
    constrained = common_limits(terms)
    check_spelling(
        (name for name in likelihood.names if name not in constrained),
        (name for name in constrained if name not in likelihood.names),
    )
    limits = common_limits([likelihood, *terms])
    # The grid's parameters get a stand-in, so that every other name is checked before the search.
    searched = {n: limits[n][0] for n in likelihood.names if n not in likelihood.nuisances}
    values = start_values(limits, searched, {}, known)
    steps: dict[str, float] = {}
    if not set(searched) <= set(known):
        box = grids.ranges_of(likelihood, within, known)
        values, steps = _searched(likelihood, values, box)
    if flows:
        others = CostSum(likelihood, *(term for term in terms if term is not flows[0]))
        minuit = flows[0].minuit(others, [values[n] for n in util.describe(others)])
        minuit.values[list(values)] = list(values.values())
    else:
        minuit = Fit(CostSum(likelihood, *terms), *values.values())
    for name, ends in within.items():
        minuit.limits[name] = tuple(likelihood.checked_values(name, ends))
    for name, step in steps.items():
        minuit.errors[name] = step
    for name in fixed:
        minuit.fixed[name] = True
    minuit.tol = 0.01
    if not minuit.migrad().valid:
        raise NFConstraintError(f"MIGRAD found no valid minimum; it stopped at {minuit.values}")
    _check_limits(minuit, likelihood, within)
    return minuit


def constraint_terms(constraint: Any) -> list[Cost]:
    if constraint is None:
        return []
    if isinstance(constraint, Flow | str | os.PathLike):
        return [NFConstraint(constraint)]
    return list(constraint) if isinstance(constraint, CostSum) else [as_cost(constraint)]


def _searched(
    likelihood: Likelihood, values: Point, box: Ranges
) -> tuple[dict[str, float], dict[str, float]]:
    """Start values and steps from a rough grid."""
    box = grids.narrowed(lambda axes: Scan(likelihood, axes)(values), box)
    axes = grids.spaced(box, grids.SEARCH_POINTS[len(box)])
    best = Posterior(axes, Scan(likelihood, axes)(values)).best_fit
    steps = {name: float(axis[1] - axis[0]) for name, axis in axes.items()}
    # Maximal mixing is a stationary point, which MIGRAD would not leave.
    start = {name: max(best[name] - steps[name], axis[1]) for name, axis in axes.items()}
    return {**values, **start}, steps


def _check_limits(minuit: Minuit, likelihood: Likelihood, within: Ranges) -> None:
    for name in likelihood.names:
        value, near = minuit.values[name], ON_LIMIT * minuit.errors[name]
        ends = np.array(within.get(name, likelihood.limits[name]))
        at_wall = any(abs(value - wall) < 20 * near for wall in grids.walls_of(likelihood, name))
        if abs(value - ends).min() < near and not (minuit.fixed[name] or at_wall):
            kind = "simulated range" if name in likelihood.nuisances else "range"
            raise InputError(
                f"the best fit runs off the {kind} of {name!r}, {ends[0]:.6g} to {ends[1]:.6g}: "
                "widen it"
            )
