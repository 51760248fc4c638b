"""Finding the part of the parameters' ranges that holds a posterior, and checking a grid."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.oscillation.likelihood import Likelihood
from nfconstraint.neutrino.oscillation.probability import Ranges, checked_range
from nfconstraint.neutrino.oscillation.scan import Axes
from nfconstraint.neutrino.oscillation.summary import Posterior
from nfconstraint.parameters import quote_names

# For grids of one, two and three parameters.
SEARCH_POINTS = {1: 200, 2: 48, 3: 20}
MAX_PASSES = 12
# A region is kept while its ln(posterior) may come this near the maximum: 5.3σ.
DEPTH = 14.0
# The marginal density, as a share of its peak, that may remain at an edge: 3.3σ.
EDGE_DENSITY = 5e-3
LEAST_POINTS, MAX_GRID = 5, 1_000_000


class OffGridError(InputError):
    """A posterior that has not fallen away at an edge of its grid."""


def ranges_of(likelihood: Likelihood, within: Ranges, taken: Collection[str]) -> Ranges:
    """The range of each parameter that is not `taken`, and so is to be on the grid."""
    for name, pair in within.items():
        likelihood.checked_values(name, checked_range(name, pair))
    if free := [name for name in likelihood.nuisances if name not in taken]:
        raise InputError(
            f"nothing constrains the nuisances {quote_names(free)}: give a constraint, or fix them"
        )
    names = [name for name in likelihood.names if name not in taken]
    if len(names) not in SEARCH_POINTS:
        raise InputError(
            f"a grid has 1 to {max(SEARCH_POINTS)} parameters, but {len(names)} are free "
            f"({quote_names(names)}): fix or constrain the others"
        )
    return {name: within.get(name, likelihood.limits[name]) for name in names}


def checked_axis(likelihood: Likelihood, name: str, values: Any) -> Floats:
    axis = likelihood.checked_values(name, values)
    if axis.ndim != 1 or len(axis) < LEAST_POINTS or (np.diff(axis) <= 0).any():
        raise InputError(
            f"the grid of {name!r} must be {LEAST_POINTS} or more rising values. For a range in "
            "which to place the grid, use within="
        )
    return axis


def spaced(box: Ranges, points: int | Mapping[str, int]) -> dict[str, Floats]:
    counts = dict.fromkeys(box, points) if isinstance(points, int) else points
    return {name: np.linspace(*ends, counts[name]) for name, ends in box.items()}


def narrowed(log_posterior: Callable[[Axes], Floats], box: Ranges) -> Ranges:
    """The smallest box, roughly, outside which the posterior is negligible."""
    for _ in range(MAX_PASSES):
        axes = spaced(box, SEARCH_POINTS[len(box)])
        values = log_posterior(axes)
        # A narrow peak can hide between points, but it shows in their curvature.
        hidden = sum(np.maximum(_bends(values, i), 0) for i in range(values.ndim)) / 2
        kept = np.nonzero(values + hidden >= values.max() - DEPTH)
        wider = box
        box = {
            name: (float(axis[max(rows.min() - 1, 0)]), float(axis[: rows.max() + 2][-1]))
            for (name, axis), rows in zip(axes.items(), kept, strict=True)
        }
        if all(np.ptp(box[name]) > 0.7 * np.ptp(wider[name]) for name in box):
            break
    return box


def steps_in_sigma(posterior: Posterior) -> dict[str, float]:
    """Each axis's step at the highest point, over the posterior's width there."""
    values = posterior.log_density
    top: Any = np.unravel_index(values.argmax(), values.shape)
    found = {}
    for i, (name, axis) in enumerate(posterior.axes.items()):
        middle = int(np.clip(top[i], 1, len(axis) - 2))
        near = slice(middle - 1, middle + 2)
        line, steps = values[(*top[:i], near, *top[i + 1 :])], np.diff(axis[near])
        bend = -np.diff(np.diff(line) / steps)[0] * steps.mean() if np.isfinite(line).all() else 0
        found[name] = float(np.sqrt(max(bend, 0)))
    return found


def walls_of(likelihood: Likelihood, name: str) -> list[float]:
    return [at for part in likelihood.components for at in part.oscillation.walls.get(name, ())]


def check_edges(
    posterior: Posterior, likelihood: Likelihood, log_prior: Callable[[Axes], Floats]
) -> None:
    """A posterior may reach an edge only where a wall or the prior ends it."""
    for name, axis in posterior.axes.items():
        density = posterior.marginal(name)[1]
        for end, step in ((0, axis[0] - axis[1]), (-1, axis[-1] - axis[-2])):
            share, beyond = density[end] / density.max(), axis[[end]] + step / 2
            at_wall = any(abs(axis[end] - at) < abs(step) / 2 for at in walls_of(likelihood, name))
            if share < EDGE_DENSITY or at_wall:
                continue
            if np.isfinite(log_prior({**posterior.axes, name: beyond})).any():
                raise OffGridError(
                    f"the posterior runs off the grid at {name} = {axis[end]:.6g}, where it is "
                    f"still {share:.1%} of its peak. Widen the range, or give a prior that ends "
                    "there. If that is unexpected, check the baseline, the units, and the number "
                    "of events expected without oscillation"
                )


def _bends(values: Floats, axis: int) -> Floats:
    """Minus the second difference, or 0 next to a point that the prior rules out."""
    bends = -np.diff(np.where(np.isfinite(values), values, np.nan), 2, axis=axis)
    ends = [(1, 1) if i == axis else (0, 0) for i in range(values.ndim)]
    return np.pad(np.nan_to_num(bends), ends, mode="edge")
