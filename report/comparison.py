"""The checks of a model's sample against a reference sample."""

from dataclasses import replace

import numpy as np
from scipy import linalg, special

from nfconstraint.arrays import Floats
from nfconstraint.flow import Flow
from nfconstraint.report.judging import Tolerance, judge
from nfconstraint.report.modes import MODE_CHI2, MODE_SHARE
from nfconstraint.report.sample import Sample
from nfconstraint.report.statistics import SIGMAS, Correlations, Means, Pair, Shares, Widths
from nfconstraint.report.verdict import Check, Evidence, Outcome

MEAN = Tolerance(0.1, 0.3, "0.1σ")
WIDTH = Tolerance(0.05, 0.2, "5%")
SHARE = Tolerance(0.1, 0.35, "50% against 55%, or 2.3% against 4%")
CORRELATION = Tolerance(0.1, 0.4, "0 against 0.1, or 0.9 against 0.92")
# Small errors in many parameters add up in their worst combination, so more is allowed there.
COMBINED_MEAN = Tolerance(0.5, 1.0, "0.5σ")
COMBINED_WIDTH = Tolerance(0.25, 0.5, "25%")
SHIFT_WEIGHT = 0.1
CURVED = 30
"""For this many, |x - mean| is correlated with the others too, which shows a curved valley."""


def parameter_checks(flow: Flow, pair: Pair, ranking: list[int], source: Evidence) -> list[Check]:
    """`ranking` puts the least Gaussian parameters first."""
    clipped = pair.clipped()
    checks = [
        judge("Means", source, Means(clipped), MEAN),
        judge("Widths", source, Widths(clipped), WIDTH),
        judge("Shapes and tails", source, Shares(pair), SHARE),
    ]
    names = dict(zip(pair.labels, flow.names, strict=True))
    if len(flow.names) > 1:
        curved = ranking[:CURVED]
        sizes = {f"the distance of {pair.labels[i]} from its mean": flow.names[i] for i in curved}
        # It replaces the other copy of the samples, which may be large.
        clipped = clipped.extended(lambda sample: abs(sample.standardised(curved)), list(sizes))
        checks.append(judge("Correlations", source, Correlations(clipped), CORRELATION))
        names |= sizes
    return [replace(c, parameters=tuple(map(names.__getitem__, c.parameters))) for c in checks]


def combination_checks(flow: Flow, model: Sample, chain: Sample) -> list[Check]:
    """Means and widths of the linear combinations of parameters that look worst.

    Many correlations that are each a little wrong can make such a sum very wrong. The first half
    of each sample chooses the combinations and the second judges them, so the choice adds no bias.
    """
    (own, own_rest), (other, other_rest) = _halves(model), _halves(chain)
    directions = _suspect_directions(own, other) / own.std[:, None]
    labels = [_combination(flow, column * own.std) for column in directions.T]
    columns = [(sample.points - own.mean) @ directions for sample in (own_rest, other_rest)]
    # The model's Δχ² shows when all widths are a little wrong, unless the density is flat.
    if (depths := flow.log_prob(own_rest.points)).std() > 1:
        found = np.maximum(flow.log_prob(other_rest.points), depths.min() - 10 * depths.std())
        columns = [np.c_[columns[0], -depths], np.c_[columns[1], -found]]
        labels.append("the model's own Δχ²")
    pair = Pair(own_rest.with_points(columns[0]), other_rest.with_points(columns[1]), labels)
    pair = pair.clipped()
    checks = [
        judge("Means of combinations", Evidence.CHAIN, Means(pair), COMBINED_MEAN),
        judge("Widths of combinations", Evidence.CHAIN, Widths(pair), COMBINED_WIDTH),
    ]
    return [replace(check, parameters=()) for check in checks]


def stuck_chain_checks(flow: Flow, pair: Pair, values: Floats | None) -> list[Check]:
    """Whether an unconverged chain stays where the model never throws. `values` are its ln L.

    Chains in separate modes never converge, but their ln L still shows which modes matter.
    """
    model, chain = pair.model, pair.reference
    low, high = model.points.min(axis=0) - model.std, model.points.max(axis=0) + model.std
    outside = (chain.points < low) | (chain.points > high)
    away = outside.any(axis=1)
    if not MODE_SHARE < (share := chain.weights[away].sum()) < 1 - MODE_SHARE:
        return []
    name = flow.names[i := int((chain.weights @ outside).argmax())]
    finding = (
        f"The chain spends {share:.0%} of its steps near '{name}' = "
        f"{np.median(chain.points[outside[:, i], i]):.4g}, beyond all the model's throws."
    )
    outcome, remark = Outcome.DOUBT, "Either the model lacks a mode, or the chain is stuck."
    if values is not None:
        there, here = (np.average(values[r], weights=chain.weights[r]) for r in (away, ~away))
        if 2 * (here - there) < MODE_CHI2:
            outcome, remark = Outcome.FAIL, "Its ln L is high there, so the model lacks a mode."
    check = Check("Other modes", Evidence.CHAIN, outcome, finding, "", parameters=(name,))
    return [replace(check, remark=remark)]


def non_gaussianity(pair: Pair, gaussian: Sample) -> Floats:
    """For each parameter, how far its marginal is from the Gaussian's, in model or reference."""
    shares = Shares(pair)
    own, other, plain = (
        shares.values(sample).reshape(-1, len(pair.labels))
        for sample in (pair.model, pair.reference, gaussian)
    )
    return np.maximum(_departure(own - plain), _departure(other - plain) - 4 / pair.effective**0.5)


def _departure(differences: Floats) -> Floats:
    """A mere shift counts for little: one skewed parameter shifts all that follow it."""
    shift = np.exp(-(SIGMAS**2) / 2) / np.sqrt(special.ndtr(SIGMAS) * special.ndtr(-SIGMAS))
    rest = differences - np.outer(shift, (1 - SHIFT_WEIGHT) * shift @ differences / (shift @ shift))
    return np.linalg.norm(rest, axis=0)


def _halves(sample: Sample) -> tuple[Sample, Sample]:
    middle = np.clip(np.searchsorted(np.cumsum(sample.weights), 0.5), 2, len(sample) - 2)
    points, weights = sample.points, sample.weights
    return Sample(points[:middle], weights[:middle]), Sample(points[middle:], weights[middle:])


def _suspect_directions(own: Sample, other: Sample) -> Floats:
    """As columns, in units of the model's widths."""
    ratio = other.std / own.std
    mine, theirs = own.correlation, other.correlation * np.outer(ratio, ratio)
    mine = mine + 1e-12 * np.eye(len(mine))
    # A short chain's own axes are mostly noise, so the model's are tried too.
    axes = [linalg.eigh(theirs, mine)[1][:, [0, -1]], linalg.eigh(mine)[1][:, [0, -1]]]
    return np.column_stack([*axes, np.linalg.solve(mine, (other.mean - own.mean) / own.std)])


def _combination(flow: Flow, shares: Floats) -> str:
    leading = " and ".join(f"'{flow.names[i]}'" for i in np.argsort(-abs(shares))[:2])
    return f"a combination of parameters led by {leading}"
