"""Whether samples could have come from a model, allowing for their autocorrelation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from nfconstraint.arrays import Floats
from nfconstraint.flow import Flow
from nfconstraint.training.samples.autocorrelation import COLUMNS_AT_ONCE, effective_size
from nfconstraint.training.samples.surveying import Survey

TAIL = 0.025
STATISTICS = ("mean", "width", "2.5% quantile", "97.5% quantile")
FALSE_ALARM = 0.002
DRAWS, DRAWN_NUMBERS = 100_000, 15_000_000


class Difference(NamedTuple):
    """Between the model and the samples, in the mean of some quantity."""

    what: str
    pull: float
    """In standard errors."""
    size: float
    """In units of the quantity's spread."""
    limit: float
    """The pull that chance seldom passes, given how many like it were looked at."""

    @property
    def significant(self) -> bool:
        return self.pull > self.limit

    def __str__(self) -> str:
        return f"{self.what} differs from the samples' by {self.pull:.1f} standard errors"


class Comparison:
    """A model's own throws beside the samples."""

    def __init__(self, flow: Flow, found: Survey, rng: np.random.Generator) -> None:
        count = min(DRAWS, DRAWN_NUMBERS // len(flow.names), 100 * round(found.typical_effective))
        self._flow, self._found = flow, found
        self._throws = found.unwrapped(flow.sample(max(count, 10_000), rng))

    def worst_marginal(self, weights: Floats) -> Difference:
        """Of all means, widths and quantiles, with these weights on the samples."""
        limit = _limit(len(STATISTICS) * len(self._flow.names))
        return max((Difference(*found, limit) for found in self._marginals(weights)), key=_excess)

    def worst(self, weights: Floats) -> Difference:
        """With two quantities more, which gather the evidence of a wrong factor or a Jacobian."""
        own, thrown = (
            np.c_[self._flow.log_prob(points), self._log_jacobian(points)]
            for points in (self._found.samples.points, self._throws)
        )
        # Both faults move the bulk. The far tails would only show where a model extrapolates.
        ends = np.quantile(thrown, [2 * TAIL, 1 - 2 * TAIL], axis=0)
        pulls, sizes = _differences(np.clip(own, *ends), weights, np.clip(thrown, *ends))
        names = "the mean log-density", "the mean logarithm of the distances to the bounds or zero"
        both = [
            Difference(*found, _limit(len(names)))
            for found in zip(names, pulls, sizes, strict=True)
        ]
        return max([*both, self.worst_marginal(weights)], key=_excess)

    def _marginals(self, weights: Floats) -> Iterator[tuple[str, float, float]]:
        points, names = self._found.samples.points, self._flow.names
        for start in range(0, len(names), COLUMNS_AT_ONCE):
            part = slice(start, start + COLUMNS_AT_ONCE)
            own, thrown = points[:, part], self._throws[:, part]
            low, high = np.quantile(thrown, [TAIL, 1 - TAIL], axis=0)
            centres = np.average(own, axis=0, weights=weights), thrown.mean(axis=0)
            pairs = [
                (own, thrown),
                ((own - centres[0]) ** 2, (thrown - centres[1]) ** 2),
                (1.0 * (own < low), 1.0 * (thrown < low)),
                (1.0 * (own > high), 1.0 * (thrown > high)),
            ]
            # A tail that the chain seldom visited would seem to be free of autocorrelation.
            most = 2 * self._found.effective[part]
            for statistic, (first, second) in zip(STATISTICS, pairs, strict=True):
                pulls, sizes = _differences(first, weights, second, most)
                for name, pull, size in zip(names[part], pulls, sizes, strict=True):
                    yield f"the {statistic} of {name!r}", float(pull), float(size)

    def _log_jacobian(self, points: Floats) -> Floats:
        """That of the usual map to unbounded coordinates. A positive parameter may have had one."""
        found, total = self._found, np.zeros(len(points))
        lower, upper = found.parameters.limits
        positive = (found.samples.points.min(axis=0) > 0) & ~found.parameters.is_periodic
        for sign, bounds in ((1, np.where(np.isinf(lower) & positive, 0.0, lower)), (-1, upper)):
            for i in np.flatnonzero(np.isfinite(bounds)):
                closest = 1e-3 * self._throws[:, i].std()
                total += np.log(np.maximum(sign * (points[:, i] - bounds[i]), closest))
        return total


def _differences(
    own: Floats, weights: Floats, thrown: Floats, most: Floats | float = np.inf
) -> tuple[Floats, Floats]:
    mean = np.average(own, axis=0, weights=weights)
    variance = np.maximum(
        np.average((own - mean) ** 2, axis=0, weights=weights), thrown.var(axis=0)
    )
    sizes = abs(mean - thrown.mean(axis=0)) / np.sqrt(np.where(variance > 0, variance, 1.0))
    effective = np.minimum(effective_size(own, weights), most)
    return sizes / np.sqrt(1 / effective + 1 / len(thrown)), sizes


def _limit(count: int) -> float:
    return float(-special.ndtri(FALSE_ALARM / 2 / count))


def _excess(difference: Difference) -> float:
    return difference.pull / difference.limit
