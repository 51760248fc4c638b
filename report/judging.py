"""Whether the worst of many differences matters, allowing for noise and for their number."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from nfconstraint.report.statistics import Statistic
from nfconstraint.report.verdict import Check, Evidence, Outcome
from nfconstraint.training.samples.autocorrelation import BLOCKS, effective_size

FALSE_ALARM = 0.001
"""The chance that noise makes any of one check's differences significant."""
SHORTLIST = 12
_REMARKS = {
    Outcome.DOUBT: "That is beyond chance, but may be too small to matter.",
    Outcome.WEAK: "That may be chance, but a serious difference is not ruled out.",
}


class Tolerance(NamedTuple):
    harmless: float
    """A difference up to this does not matter, however significant."""
    gross: float
    """One of this size must be ruled out, by two standard errors, for a pass."""
    text: str


class Difference(NamedTuple):
    k: int
    """Which of the statistic's numbers it is."""
    value: float
    error: float
    noise: float
    """The size that chance gives to any of the check's numbers only with `FALSE_ALARM`."""

    def outcome(self, tolerance: Tolerance) -> Outcome:
        size = abs(self.value)
        if size - self.noise > tolerance.harmless:
            return Outcome.FAIL
        if size > max(self.noise, tolerance.harmless):
            return Outcome.DOUBT
        return Outcome.PASS if size + 2 * self.error < tolerance.gross else Outcome.WEAK


def judge(name: str, evidence: Evidence, statistic: Statistic, tolerance: Tolerance) -> Check:
    """The check of the worst difference. Its `parameters` are the labels of its columns."""
    pair = statistic.pair
    values = statistic.values(pair.model) - statistic.values(pair.reference)
    effective = pair.effective[statistic.columns].min(axis=1)
    # An exact error takes a pass over the points, so only the likely worst cases get one: those
    # that could be largest (+2 errors), and those that are most surely large (-5 errors).
    rough = effective**-0.5
    shortlist = {int(k) for z in (2, -5) for k in np.argsort(abs(values) + z * rough)[-SHORTLIST:]}
    found = [_difference(statistic, k, values[k], effective[k]) for k in sorted(shortlist)]
    worst = min(found, key=lambda d: (d.outcome(tolerance).rank, -abs(d.value)))
    outcome, finding = worst.outcome(tolerance), f"{statistic.describe(*worst[:3])}."
    labels = tuple(pair.labels[i] for i in statistic.columns[worst.k])
    check = Check(
        name, evidence, outcome, finding, tolerance.text, worst.value, worst.error, labels
    )
    return replace(check, remark=_REMARKS.get(outcome, ""))


def distrusted(check: Check) -> Check:
    """A check whose reference has not converged can neither pass nor fail."""
    if check.outcome == Outcome.FAIL:
        return replace(check, outcome=Outcome.DOUBT, remark="But the chain has not converged.")
    return replace(check, outcome=Outcome.WEAK, remark="The chain has not converged.")


def _difference(statistic: Statistic, k: int, value: float, effective: float) -> Difference:
    model, reference = statistic.pair.model, statistic.pair.reference
    own, other = statistic.influence(model, k), statistic.influence(reference, k)
    if statistic.pair.paired:
        squares = (model.weights * own - reference.weights * other) ** 2
        variance = squares.sum()
        freedom = 3 * variance**2 / max(np.sum(squares**2), 1e-300)
    else:
        # A tail that the chain seldom visited would seem narrow, and free of autocorrelation.
        effective = min(effective_size(other, reference.weights).item(), 2 * effective)
        spreads = model.weights @ own**2, reference.weights @ other**2
        variance = spreads[0] / len(model) + max(spreads) / effective
        # The autocorrelation is itself an estimate, and a poor one in a short chain.
        freedom = min(effective, BLOCKS) / 4
    error = float(np.sqrt(variance))
    pull = stats.t.isf(FALSE_ALARM / 2 / len(statistic.columns), max(freedom, 3.0))
    return Difference(k, float(value), error, float(pull * error))
