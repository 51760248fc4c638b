"""Integrating the nuisances out of a grid, by importance sampling until the intervals settle."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from iminuit import Minuit, util
from iminuit.cost import Cost, CostSum
from scipy import special, stats

from nfconstraint import sampling
from nfconstraint.adapters.iminuit import NFConstraint
from nfconstraint.adapters.iminuit.start import Limits, common_limits, overlap
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError, NFConstraintError
from nfconstraint.flow import Flow
from nfconstraint.neutrino.oscillation.likelihood import Likelihood
from nfconstraint.neutrino.oscillation.scan import Axes, Scan
from nfconstraint.neutrino.oscillation.summary import Posterior

# Throws come in rounds of this many.
ROUND, LEAST_ROUNDS = 128, 6
LEAST_EFFECTIVE_THROWS = 150
# The Gaussian that stands in for a missing flow is this many times as wide as the fit's.
WIDE = 2.5
# The share of the posterior that may lie beyond the range of a conditional density.
MAX_BEYOND = 3e-3


@dataclass(frozen=True, eq=False)
class Round:
    log_density: Floats
    """The sum over the round's throws, on the grid."""
    log_masses: Floats
    """Each throw's part of that."""
    beyond: Floats
    """Whether each throw is beyond each of the likelihood's limits."""


class Marginaliser:
    """Half of the throws come from the joint fit's Gaussian, and half from the constraint's flows.

    The first are right when the data constrain the nuisances further, and the second when the
    constraint is far from Gaussian. A much wider Gaussian stands in where there is no flow.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        terms: list[Cost],
        fit: Minuit,
        on_grid: Collection[str],
        seed: sampling.Seed,
    ) -> None:
        self._likelihood, self._constraint = likelihood, CostSum(*terms)
        self._rng, self._best = sampling.generator(seed), fit.values.to_dict()
        self._names = [n for n in fit.parameters if not (n in on_grid or fit.fixed[n])]
        flows = [term.flow for term in terms if isinstance(term, NFConstraint)]
        limits = _within_one_period(common_limits(terms), flows)
        self._bounds = np.array([limits[name] for name in self._names]).T
        places = [fit.var2pos[name] for name in self._names]
        covariance = np.array(fit.covariance)[np.ix_(places, places)]
        # A little wider than the posterior, but not so much that the weights of many add up.
        widening = 1 + 1 / np.sqrt(len(places))
        self._gaussian = Flow.from_gaussian(fit.values[places], widening * covariance, self._names)
        self._parts, left = [], list(self._names)
        for flow in flows:
            if set(flow.names) <= set(left):
                self._parts.append(flow)
                left = [name for name in left if name not in flow.names]
        if left:
            wide = Flow.from_gaussian(fit.values[places], WIDE**2 * covariance, self._names)
            self._parts.append(wide.marginal(left))
        self._first = self._throws()

    def rough(self, axes: Axes) -> Floats:
        """ln of the marginal likelihood from the same few throws each time, to place a grid."""
        throws, log_weights = (part[::3] for part in self._first)
        scan = Scan(self._likelihood, axes)
        return self._round(scan, throws, log_weights, np.zeros(())).log_density

    def posterior(
        self, axes: Axes, log_prior: Floats, precision: float, max_throws: int
    ) -> Posterior:
        scan, rounds = Scan(self._likelihood, axes), []
        while True:
            rounds.append(self._round(scan, *self._throws(), log_prior))
            if len(rounds) < LEAST_ROUNDS:
                continue
            shares = special.softmax(np.concatenate([part.log_masses for part in rounds]))
            self._check_beyond(shares @ np.concatenate([part.beyond for part in rounds]))
            effective, error = 1 / (shares @ shares), _error(axes, rounds)
            if effective >= LEAST_EFFECTIVE_THROWS and error <= precision:
                return Posterior(axes, _sum(rounds), ROUND * len(rounds))
            if ROUND * len(rounds) >= max_throws:
                raise NFConstraintError(
                    f"after {ROUND * len(rounds):,} throws of the nuisances ({effective:.0f} "
                    f"effective), the intervals are still uncertain by {error:.2f}σ. Raise "
                    "max_throws, or profile instead. If a near-detector likelihood is far from "
                    "Gaussian, train a flow on it and pass that as the constraint"
                )

    def _throws(self) -> tuple[Floats, Floats]:
        """Throws, and ln of the constraint over the density that they were drawn from."""
        count, gaussian = ROUND // 2, self._gaussian
        unit = stats.qmc.Sobol(len(self._names), bits=52, seed=self._rng).random(count)
        near = gaussian.mode + special.ndtri(unit) @ np.linalg.cholesky(gaussian.covariance).T
        throws, of_parts = np.vstack([near, near]), 0.0
        for part in self._parts:
            columns = [self._names.index(name) for name in part.names]
            throws[count:, columns] = part.sample(count, self._rng)
            of_parts += part.log_prob(throws[:, columns])
        log_density = np.logaddexp(gaussian.log_prob(throws), of_parts)
        log_weights, order = np.full(ROUND, -np.inf), util.describe(self._constraint)
        for i in np.flatnonzero(((throws >= self._bounds[0]) & (throws <= self._bounds[1])).all(1)):
            values = self._values(throws[i])
            log_weights[i] = -self._constraint(*(values[name] for name in order)) / 2
        if np.isnan(log_weights).any():
            raise InputError(
                f"the constraint is NaN at {self._values(throws[log_weights.argmax()])}"
            )
        return throws, log_weights - log_density

    def _round(self, scan: Scan, throws: Floats, log_weights: Floats, log_prior: Floats) -> Round:
        limits = self._likelihood.limits
        lower, upper = np.array(list(limits.values())).T
        total, log_masses = np.array(-np.inf), np.full(len(throws), -np.inf)
        beyond = np.zeros((len(throws), len(limits)))
        for i in np.flatnonzero(log_weights > -np.inf):
            values = self._values(throws[i])
            inside = np.clip(own := [values[name] for name in limits], lower, upper)
            part = scan(dict(zip(limits, inside, strict=True))) + log_weights[i] + log_prior
            total, log_masses[i] = np.logaddexp(total, part), special.logsumexp(part)
            beyond[i] = inside != own
        return Round(total, log_masses, beyond)

    def _values(self, throw: Floats) -> dict[str, float]:
        return self._best | dict(zip(self._names, throw.tolist(), strict=True))

    def _check_beyond(self, shares: Floats) -> None:
        limits = self._likelihood.limits
        for (name, (lower, upper)), share in zip(limits.items(), shares, strict=True):
            if share > MAX_BEYOND:
                raise InputError(
                    f"{share:.1%} of the posterior of {name!r} lies outside {lower:.6g} to "
                    f"{upper:.6g}, the range for which the prediction is known: widen that"
                )


def _within_one_period(limits: Limits, flows: list[Flow]) -> Limits:
    """A fit leaves a periodic parameter free, but an integral must count each value once."""
    for flow in flows:
        for name in flow.periodic:
            i = flow.names.index(name)
            other, own = limits[name], (float(flow.lower[i]), float(flow.upper[i]))
            limits[name] = overlap(name, other, own)
            if limits[name] not in (other, own):
                raise InputError(f"the angle {name!r} needs one range, not both {other} and {own}")
    return limits


def _sum(rounds: list[Round]) -> Floats:
    return np.logaddexp.reduce([part.log_density for part in rounds])


def _error(axes: Axes, rounds: list[Round]) -> float:
    """The largest error of an interval's end in σ, by the jackknife over groups of rounds."""
    whole, groups = Posterior(axes, _sum(rounds)), min(len(rounds), 12)
    rests = [
        Posterior(axes, _sum([part for i, part in enumerate(rounds) if i % groups != left_out]))
        for left_out in range(groups)
    ]
    errors = []
    for name in axes:
        sigma = np.diff(whole.regions(name, 0.68)).max() / 2
        ends = [[rest.interval(name, level) for level in (0.68, 0.95)] for rest in rests]
        errors.append(np.sqrt((groups - 1) * np.var(ends, axis=0).max()) / sigma)
    return float(max(errors))
