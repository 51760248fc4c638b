"""Δχ² along one parameter, out to 5σ: scans with the others fixed, and profiles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.flow import Flow
from nfconstraint.parameters import Parameters
from nfconstraint.report.calls import Calls, conditional_sigma
from nfconstraint.report.sample import Sample
from nfconstraint.report.verdict import Check, Evidence, Outcome
from nfconstraint.reshape.cost import FEW_ROWS, WIDE, Cost, batched, compiled
from nfconstraint.reshape.minimise import minimise

SIDE = 12
"""The points on each side of the best fit."""
CALLS_PER_PARAMETER = 2 * (2 * SIDE + 3)
REACH = 5.3
"""A curve ends where the model's √Δχ² is this."""
COARSE, NEAR = np.array([0.0, 1.0, 2.5, 4.5, 6.0, 8.0, 12.0, 18.0, 27.0, 40.0]), 4
"""The distances in σ at which to look for that height, and how many are tried first."""
HIGHEST = 1e3
"""The √Δχ² that stands for zero density, and for a distance that was not tried."""
JUDGED_SIGMAS, TOLERANCE = 3.0, 0.4
TOP = (JUDGED_SIGMAS + 1) ** 2
"""A higher Δχ² is judged as this."""
# Both in the parameter's σ.
SLOPE_STEP, PAST_BOUND = 0.05, 0.1
SETTLED = 0.005
FEWEST_STEPS = 4

Path = Callable[[Floats], tuple[Floats, Floats]]
"""From values of one parameter to the points that go with them, and their -ln q."""


@dataclass(frozen=True, eq=False)
class Curve:
    """Each Δχ² is from its own lowest value. The likelihood's is NaN where a call failed."""

    name: str
    values: Floats
    flow: Floats
    gaussian: Floats
    points: Floats
    """The flow's path."""
    sigma: float
    """The parameter's error at the best fit."""
    likelihood: Floats | None = None
    minimised: bool = False
    """Whether the likelihood's profile is its own, and not its values along the flow's path."""

    @property
    def errors(self) -> Floats:
        """In the flow's √Δχ², where it or the likelihood's is within the judged range.

        Where the curve is steeper than a Gaussian's, as beside a wall, a large error in it hardly
        moves an interval's end. There the error is that move.
        """
        assert self.likelihood is not None
        own, true = np.minimum([self.flow, self.likelihood], TOP)
        inside = np.isfinite(self.flow)
        moved = self.values + SLOPE_STEP * self.sigma * np.array([[-1], [1]])
        beside = np.interp(moved, self.values[inside], own[inside], TOP, TOP)
        errors = _gap(own, true) / np.maximum(_gap(own, beside).max(axis=0) / SLOPE_STEP, 1)
        return np.where(np.minimum(own, true) <= JUDGED_SIGMAS**2, errors, 0.0)


def _gap(first: Floats, second: Floats) -> Floats:
    """|√first - √second| for two Δχ², but less below 1, where the root magnifies small errors."""
    return abs(first - second) / (np.sqrt(np.maximum(first, 1)) + np.sqrt(np.maximum(second, 1)))


def model_curves(
    flow: Flow, gaussian: Flow, throws: Sample, positions: list[int]
) -> tuple[list[Curve], list[Curve]]:
    """The scans and the profiles."""
    costs = [compiled(model.model.density) for model in (flow, gaussian)]
    if len(flow.names) >= WIDE:  # a curve's few points would be padded to a large block
        costs = [batched(cost, FEW_ROWS) for cost in costs]
    sigma, alone = np.sqrt(np.diag(flow.covariance)), conditional_sigma(flow)
    scans, profiles = [], []
    for i in positions:
        own, plain = (partial(_scan, model, i) for model in (flow, gaussian))
        scans.append(_curve(flow, i, alone[i], alone[i], own, plain))
        own = partial(_profile, flow, costs[0], throws, i)
        plain = partial(_profile, gaussian, costs[1], None, i)
        profiles.append(_curve(flow, i, sigma[i], max(sigma[i], throws.std[i]), own, plain))
    return scans, profiles


def with_likelihood(
    flow: Flow, calls: Calls, scans: list[Curve], profiles: list[Curve]
) -> tuple[list[Curve], list[Curve]]:
    """Along the flow's paths, and then minimised over the other parameters while calls last."""
    # A failed call is left out here: as zero likelihood, a single one would fail the model.
    scans, profiles = (
        [replace(c, likelihood=_chi2(-calls.log_likelihood(c.points, np.nan))) for c in curves]
        for curves in (scans, profiles)
    )
    for n, curve in enumerate(profiles):
        if calls.workers.calls_left < FEWEST_STEPS * calls.per_gradient * len(curve.values):
            break
        with calls.workers.at_most(calls.workers.calls_left):
            i = flow.names.index(curve.name)
            costs = _minimised(flow, calls.cost, curve.points, i, calls.parameters)[1]
            lower, upper = (limit[i] for limit in calls.parameters.limits)
            failed = np.isinf(costs) & (curve.values >= lower) & (curve.values <= upper)
            assert curve.likelihood is not None
            found = np.where(failed, curve.likelihood, _chi2(costs))
            profiles[n] = replace(curve, likelihood=found, minimised=True)
    return scans, profiles


def curve_check(scans: list[Curve], profiles: list[Curve]) -> Check:
    kinds = [("profile", curve) for curve in profiles] + [("scan", curve) for curve in scans]
    kind, curve = max(kinds, key=lambda found: found[1].errors.max())
    assert curve.likelihood is not None
    error = float(curve.errors[at := int(curve.errors.argmax())])
    finding = (
        f"In the {kind} of '{curve.name}', at {curve.values[at]:.5g}, the model is "
        f"{_height(curve.flow[at])} and the likelihood {_height(curve.likelihood[at])}."
    )
    outcome = Outcome.PASS if error <= TOLERANCE else Outcome.FAIL
    tolerance = f"{TOLERANCE:g}σ, out to {JUDGED_SIGMAS:g}σ"
    if _gap(*np.minimum([curve.flow[at], curve.likelihood[at]], TOP)) > TOLERANCE >= error:
        finding += f" The curve is so steep there that an interval's end moves by {error:.2f}σ."
    names = (curve.name,)
    return Check(
        "Scans and profiles", Evidence.LIKELIHOOD, outcome, finding, tolerance, error, None, names
    )


def _height(chi2: float) -> str:
    return f"at {np.sqrt(chi2):.2f}σ" if np.isfinite(chi2) else "at zero density"


def _curve(flow: Flow, i: int, sigma: float, spread: float, own: Path, plain: Path) -> Curve:
    """Along the flow's path `own` and the Gaussian's `plain`. `spread` is the unit of `COARSE`."""
    parameters, values = flow.model.parameters, _values(flow, i, spread, own)
    points, costs = own(values)
    chi2s = np.array([_chi2(costs), _chi2(plain(values)[1])])
    # A step past each of the model's bounds shows whether the likelihood ends there too.
    below, above = (int(values[k] == parameters.limits[k][i]) for k in (0, -1))
    points = np.pad(points, [(below, above), (0, 0)], mode="edge")
    points[[0, -1], i] += PAST_BOUND * sigma * np.array([-below, above])
    chi2s = np.pad(chi2s, [(0, 0), (below, above)], constant_values=np.inf)
    return Curve(flow.names[i], points[:, i], chi2s[0], chi2s[1], points, sigma)


def _values(flow: Flow, i: int, spread: float, path: Path) -> Floats:
    """Evenly spaced on each side of the best fit, up to `REACH` or to the parameter's bound."""
    centre, top, parameters = flow.mode[i], -flow.log_prob(flow.mode), flow.model.parameters
    half = parameters.period[i] / 2
    room = np.array((half, half) if half else (centre - flow.lower[i], flow.upper[i] - centre))
    signs, steps = np.array([[-1.0], [1.0]]), np.arange(len(COARSE))
    distances = np.minimum(spread * COARSE, room[:, None])
    inside = partial(np.clip, min=parameters.limits[0][i], max=parameters.limits[1][i])
    # Far points are slow to minimise, so a model of one mode goes only as far as each side needs.
    last = NEAR - 1 if len(flow.model.architecture.components) == 1 else steps[-1]
    heights, wanted = np.full(distances.shape, HIGHEST), np.tile(steps <= last, (2, 1))
    while wanted.any():
        costs = path(inside(centre + signs * distances)[wanted])[1]
        heights[wanted] = np.sqrt(np.clip(2 * (costs - top), 0, HIGHEST**2))
        short = (heights[:, last] <= REACH) & (distances[:, last] < room)
        last += 1
        wanted = short[:, None] & (steps == last)
    ends = np.array([[_reach(*side)] for side in zip(distances, heights, strict=True)])
    return np.unique(inside(centre + signs * ends * np.linspace(0, 1, SIDE + 1)))


def _reach(distances: Floats, heights: Floats) -> float:
    """Where √Δχ² passes `REACH` for the last time."""
    last = int(np.flatnonzero(heights <= REACH).max(initial=0))
    around = slice(last, min(last + 2, len(heights)))
    return float(np.interp(REACH, heights[around], distances[around]))


def _chi2(costs: Floats) -> Floats:
    finite = costs[np.isfinite(costs)]
    return 2 * (costs - (finite.min() if len(finite) else 0.0))


def _scan(model: Flow, i: int, values: Floats) -> tuple[Floats, Floats]:
    points = np.tile(model.mode, (len(values), 1))
    points[:, i] = values
    return points, -model.log_prob(points)


def _profile(
    model: Flow, cost: Cost, throws: Sample | None, i: int, values: Floats
) -> tuple[Floats, Floats]:
    valley = model.covariance[i] / model.covariance[i, i]
    starts = [model.mode + (values - model.mode[i])[:, None] * valley]
    # The throws know of other modes, and of a fork in the valley, whose line ends on a saddle.
    if throws:
        starts.append(throws.points[abs(throws.points[:, i] - values[:, None]).argmin(axis=1)])
    begun = np.array(starts)
    begun[:, :, i] = values
    points = _minimised(model, cost, begun, i, model.model.parameters)[0]
    costs = np.array([-model.log_prob(found) for found in points])
    best = costs.argmin(axis=0), np.arange(len(values))
    return points[best], costs[best]


def _minimised(
    model: Flow, cost: Cost, starts: Floats, i: int, parameters: Parameters
) -> tuple[Floats, Floats]:
    """Over all parameters but `i`."""
    free = [k for k in range(len(parameters)) if k != i]
    if not free:
        return starts, cost(starts)[0]
    covariance = model.covariance
    others = covariance - np.outer(covariance[i], covariance[i]) / covariance[i, i]
    found = minimise(cost, starts, parameters, free, others[np.ix_(free, free)], SETTLED)
    return found.points, found.values
