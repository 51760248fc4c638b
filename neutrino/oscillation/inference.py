"""The posterior of the oscillation parameters (equation 34)."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from nfconstraint import sampling
from nfconstraint.adapters.iminuit.start import common_limits
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.oscillation import grids
from nfconstraint.neutrino.oscillation.likelihood import Likelihood
from nfconstraint.neutrino.oscillation.marginalising import Marginaliser
from nfconstraint.neutrino.oscillation.probability import Ranges
from nfconstraint.neutrino.oscillation.profiling import Point, constraint_terms, profile_fit
from nfconstraint.neutrino.oscillation.scan import Axes, Scan, mesh
from nfconstraint.neutrino.oscillation.summary import Posterior
from nfconstraint.parameters import as_floats, quote_names

# Along each axis, by the grid's dimension. A marginalised grid is computed for every throw.
POINTS, MARGINALISED_POINTS = {1: 400, 2: 200, 3: 50}, {1: 200, 2: 56, 3: 24}
# The longest step, in σ, at which the ends of intervals are still good to about 0.02σ.
MAX_STEP = 1.1
# A few throws place a marginalised grid, so it is widened by this share on each side.
MARGIN = 0.15


def posterior(
    likelihood: Likelihood,
    grid: Mapping[str, Any] | None = None,
    *,
    within: Ranges | None = None,
    prior: Callable[..., Any] | None = None,
    fixed: Point | None = None,
    constraint: Any = None,
    start: Point | None = None,
    seed: sampling.Seed = 0,
    precision: float = 0.03,
    max_throws: int = 20_000,
) -> Posterior:
    """The posterior of the oscillation parameters that are neither fixed nor constrained.

    `grid` gives the values of each. Without it a grid is placed around the posterior, `within` the
    given ranges or else the oscillation's. `prior(**values)` is a density; the default is flat.
    The parameters of `constraint` are integrated out; it and `start` are as for `profile_fit`.
    Throws are added until the ends of the 68% and 95% intervals are good to `precision`, in σ.
    """
    terms, fixed = constraint_terms(constraint), dict(fixed or {})
    constrained = [name for name in common_limits(terms) if name not in fixed]
    axes = {name: grids.checked_axis(likelihood, name, axis) for name, axis in (grid or {}).items()}
    if axes and within:
        raise InputError("give either a grid, or the ranges within which to place one")
    within = within or {name: (axis[0], axis[-1]) for name, axis in axes.items()}
    if taken := [name for name in within if name in fixed or name in constrained]:
        raise InputError(
            f"{quote_names(taken)} cannot be on the grid, and fixed or constrained too"
        )
    for name in set(fixed) - set(common_limits(terms)):
        likelihood.checked_values(name, fixed[name])
    box = grids.ranges_of(likelihood, within, [*fixed, *constrained])
    if axes and (missing := [name for name in box if name not in axes]):
        raise InputError(f"the grid has no values of {quote_names(missing)}: add or fix them")
    log_prior, marginaliser = partial(_log_prior, prior), None
    if constrained:
        fit = profile_fit(likelihood, constraint, start=start, fixed=fixed, within=within)
        marginaliser = Marginaliser(likelihood, terms, fit, box, seed)

    def rough(axes: Axes) -> Floats:
        """ln(posterior). It is exact unless nuisances are marginalised."""
        found = marginaliser.rough(axes) if marginaliser else Scan(likelihood, axes)(fixed)
        return found + _not_all_zero(log_prior(axes))

    def evaluate(axes: Axes) -> Posterior:
        if np.prod([len(axis) for axis in axes.values()], dtype=float) > grids.MAX_GRID:
            raise InputError(
                f"a grid has at most {grids.MAX_GRID:,} points. If the posterior has separate "
                "narrow peaks, take them one at a time with within=, such as each octant"
            )
        if marginaliser:
            found = marginaliser.posterior(
                axes, _not_all_zero(log_prior(axes)), precision, max_throws
            )
        else:
            found = Posterior(axes, rough(axes))
        grids.check_edges(found, likelihood, log_prior)
        return found

    if axes:
        return _resolved(evaluate(axes))
    inner = grids.narrowed(rough, box)
    if marginaliser:
        inner = {name: _widened(inner[name], box[name]) for name in box}
    points = dict.fromkeys(box, (MARGINALISED_POINTS if marginaliser else POINTS)[len(box)])
    while True:
        steps = grids.steps_in_sigma(found := evaluate(grids.spaced(inner, points)))
        if max(steps.values()) <= MAX_STEP:
            return found
        points = {name: round(points[name] * max(1.3 * steps[name], 1)) for name in box}


def _resolved(found: Posterior) -> Posterior:
    for name, step in grids.steps_in_sigma(found).items():
        if step > MAX_STEP:
            raise InputError(
                f"the grid is too coarse: one step of {name!r} is {step:.1f}σ at the best fit. "
                "Give more points or a narrower range, or leave out the grid to have it placed"
            )
    return found


def _widened(inner: tuple[float, float], outer: tuple[float, float]) -> tuple[float, float]:
    margin = MARGIN * (inner[1] - inner[0])
    return max(inner[0] - margin, outer[0]), min(inner[1] + margin, outer[1])


def _log_prior(prior: Callable[..., Any] | None, axes: Axes) -> Floats:
    if prior is None:
        return np.zeros(())
    points = mesh(axes)
    density, shape = as_floats(prior(**points), "the prior"), next(iter(points.values())).shape
    if density.shape not in ((), shape) or (density < 0).any() or np.isinf(density).any():
        raise InputError(
            "the prior must give a finite density, 0 or more, for each point of the arrays that it "
            "gets; it is not a logarithm. Where it is infinite at an edge, narrow the range"
        )
    with np.errstate(divide="ignore"):
        return np.log(density)


def _not_all_zero(log_prior: Floats) -> Floats:
    if not np.isfinite(log_prior).any():
        raise InputError("the prior is zero all over the grid: give the range in which it is not")
    return log_prior
