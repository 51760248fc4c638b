"""Importance weights: the likelihood over the density, at the flow's and the Gaussian's draws."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from nfconstraint.arrays import Floats
from nfconstraint.flow import Flow
from nfconstraint.report.calls import Calls
from nfconstraint.report.sample import Sample
from nfconstraint.report.verdict import Check, Evidence, Outcome
from nfconstraint.report.widened import Widened
from nfconstraint.training.validation import MAX_PARETO_K, pareto_k, relative_ess

WIDE_SHARE = 0.2
MIN_DRAWS = 300
# Above this rESS the weights are so even that the shape of their tail changes no result.
EVEN_RESS = 0.8


@dataclass(frozen=True, eq=False)
class LogWeights:
    """ln(L/q) at draws from q. None is trimmed or smoothed."""

    log_weights: Floats = field(repr=False)
    log_evidence: float = np.nan
    """ln of the likelihood's integral, from the flow's own and its widened draws."""

    @property
    def mass_reached(self) -> float:
        """The share of that integral that these draws find. rESS is blind to the rest."""
        with np.errstate(all="ignore"):
            return float(np.exp(log_mean(self.log_weights) - self.log_evidence))

    @property
    def ress(self) -> float:
        return relative_ess(self.log_weights)

    @property
    def ress_error(self) -> float:
        if not (ress := self.ress):
            return 1 / len(self.log_weights)
        weights = len(self.log_weights) * special.softmax(self.log_weights)
        return float(np.std(ress * (2 * weights - ress * weights**2)) / np.sqrt(len(weights)))

    @cached_property
    def pareto_k(self) -> float | None:
        """None if the weights have no tail to fit."""
        return pareto_k(self.log_weights) if self.ress else None


@dataclass(frozen=True, eq=False)
class Weights:
    flow: LogWeights
    gaussian: LogWeights
    model: Sample = field(repr=False)
    """The flow's own and its widened draws, weighted to stand for the flow."""
    likelihood: Sample | None = field(repr=False)
    """The same points, weighted to stand for the likelihood, unless it is zero at all of them."""


def log_mean(log_weights: Floats) -> float:
    return float(special.logsumexp(log_weights) - np.log(len(log_weights)))


def weigh(
    flow: Flow, gaussian: Flow, calls: Calls, counts: tuple[int, int], rng: np.random.Generator
) -> Weights:
    """`counts` are the draws from the flow and from the Gaussian."""
    calls.display.stage("Weighing the model's draws")
    proposal = Widened(flow, WIDE_SHARE, rng)
    points, own = proposal.sample(counts[0])
    found, (log_q, log_proposal) = calls.at_draws(points), proposal.log_probs(points)
    plain = gaussian.sample(counts[1], rng)
    # The Gaussian may go where the likelihood fails, which is no reason to stop.
    of_gaussian = calls.log_likelihood(plain) - gaussian.log_prob(plain)
    log_evidence = log_mean(found - log_proposal)
    return Weights(
        LogWeights(found[own] - log_q[own], log_evidence),
        LogWeights(of_gaussian, log_evidence),
        Sample(points, special.softmax(log_q - log_proposal)),
        Sample(points, special.softmax(found - log_proposal)) if np.isfinite(found).any() else None,
    )


def weight_check(weights: LogWeights, min_ress: float) -> Check:
    ress, error, k = weights.ress, weights.ress_error, weights.pareto_k
    draws = len(weights.log_weights)
    outcome, remark = Outcome.PASS, ""
    if ress + 3 * error < min_ress:
        outcome, remark = Outcome.FAIL, f" It must be at least {min_ress:.0%}."
    elif draws < MIN_DRAWS:
        outcome, remark = Outcome.WEAK, f" At least {MIN_DRAWS} draws are needed."
    elif ress - error < min_ress:
        outcome = Outcome.DOUBT if ress < min_ress else Outcome.WEAK
        remark = f" That may be on either side of {min_ress:.0%}."
    elif k is not None and k > MAX_PARETO_K and ress < EVEN_RESS:
        outcome = Outcome.WEAK
        remark = f" Their weights are too heavy-tailed (Pareto k = {k:.2f}) to trust that."
    finding = f"The rESS of {draws:,} draws from the model is {ress:.2%} ± {error:.2%}.{remark}"
    return Check("rESS", Evidence.LIKELIHOOD, outcome, finding, f"{min_ress:.0%}", ress, error)
