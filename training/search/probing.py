"""Slope and curvature of the likelihood along lines, in any units and next to bounds."""

from typing import NamedTuple

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import TrainingError
from nfconstraint.parameters import Parameters, quote_names
from nfconstraint.training.calling.workers import Workers

MAX_ROUNDS = 30
# A direction along which -ln L stays level over this many times the first guess is unconstrained.
ENDLESS = 1e24


class Lines(NamedTuple):
    """-ln L along each of several directions, in multiples of that direction."""

    slope: Floats
    curvature: Floats
    width: Floats
    """The distance over which -ln L changes by about a half, or the bounds allow."""


def room(parameters: Parameters, point: Floats, directions: Floats) -> Floats:
    """How many times each direction fits between `point` and the limits."""
    lower, upper = parameters.limits
    gap = np.where(directions > 0, upper - point, point - lower)
    moves = directions != 0
    return np.divide(gap, abs(directions), out=np.full(gap.shape, np.inf), where=moves).min(axis=1)


def probe_lines(
    workers: Workers,
    point: Floats,
    cost: float,
    directions: Floats,
    at_peak: bool = True,
) -> Lines:
    """Fit a parabola along each direction, with a step adapted until it is about half a σ.

    Steps that large are blind to rounding noise. At a peak a slope means a wall, and sets the
    width as curvature does; elsewhere it only says that the peak is far.
    """
    parameters = workers.parameters
    ahead, behind = room(parameters, point, directions), room(parameters, point, -directions)
    period = np.where(parameters.is_periodic, parameters.upper - parameters.lower, np.inf)
    with np.errstate(divide="ignore"):
        span = np.minimum(ahead + behind, (period / abs(directions)).min(axis=1))
    ceiling = span / 6
    step = np.minimum(0.5, ceiling)
    slope, curvature, change = np.zeros((3, len(directions)))
    pending = np.flatnonzero(span > 0)
    for _ in range(MAX_ROUNDS):
        h = step[pending]
        # One step each way, or two steps away from a bound.
        first = np.where(ahead[pending] >= h, h, -h)
        second = np.where(np.minimum(ahead, behind)[pending] >= h, -h, 2 * first)
        moves = np.concatenate([first, second])[:, None] * np.tile(directions[pending], (2, 1))
        rises = workers.cost(np.clip(point + moves, *parameters.limits)).reshape(2, -1) - cost
        finite = np.isfinite(rises).all(axis=0)
        rises = np.where(np.isfinite(rises), rises, np.nan)
        bend = 2 * (rises[1] / second - rises[0] / first) / (second - first)
        tilt = rises[0] / first - bend * first / 2
        size = np.nan_to_num(abs(bend) * h**2 + (1.0 if at_peak else 1e-3) * (tilt * h) ** 2)
        slope[pending], curvature[pending] = np.nan_to_num(tilt), np.nan_to_num(bend)
        change[pending] = size / h**2

        # Where the likelihood vanishes on one side only, that side acts as a bound.
        one_sided = ~finite & (second == -h) & np.isfinite(rises).any(axis=0)
        ahead[pending[one_sided & np.isnan(rises[0])]] = 0.0
        behind[pending[one_sided & np.isnan(rises[1])]] = 0.0
        # A step that was too long is never tried again, so that a ledge cannot cause cycling.
        shrink = (~finite & ~one_sided) | (size > 1.0)
        ceiling[pending[shrink]] = np.minimum(ceiling[pending], h / 1.5)[shrink]
        grow = finite & (size < 0.05) & (h < 0.9 * ceiling[pending]) & (h < ENDLESS)
        factor = np.where(finite, np.sqrt(0.25 / np.clip(size, 1e-5, 1e5)), 0.1)
        wanted = np.minimum(h * factor, ceiling[pending])
        step[pending] = np.where(shrink | grow, wanted, h)
        pending = pending[shrink | grow | one_sided]
        if not len(pending):
            break
    if (endless := step >= ENDLESS).any():
        raise unconstrained(parameters, directions[endless][0] != 0)
    with np.errstate(divide="ignore"):
        return Lines(slope, curvature, np.minimum(change**-0.5, np.minimum(span / 3, 10 * step)))


def unconstrained(parameters: Parameters, involved: np.ndarray) -> TrainingError:
    names = [name for name, used in zip(parameters.names, involved, strict=True) if used]
    what = "a combination of " if len(names) > 1 else ""
    return TrainingError(
        f"the likelihood does not constrain {what}{quote_names(names)}, so it has no finite "
        "integral. Add a prior or bounds, or leave a parameter out"
    )
