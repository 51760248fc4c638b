"""A first dataset to train on: throws of the post-fit Gaussian, or points of an existing chain."""

from collections.abc import Iterator

import numpy as np
from scipy import special, stats

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.parameters import Parameters, quote_names
from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.chain import Chain
from nfconstraint.training.proposals import Batch, Kind
from nfconstraint.training.search.curvature import Peak
from nfconstraint.training.validation import peak_gaussian

ROWS = 5000
LEAST_SHARE_INSIDE = 0.002
MAX_CHAIN_POINTS = 100_000
UNSTATED_BURN_IN = 0.2
# The share of a chain's points, nearest the best fit, over which its evidence is estimated.
CORE = 0.5


def gaussian_batches(
    workers: Workers, peak: Peak, count: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """`count` throws inside the bounds, and within half a period of the best fit."""
    parameters, gaussian = workers.parameters, peak_gaussian(peak)
    reach = np.where(parameters.is_periodic, parameters.period / 2, np.inf)
    while count:
        offsets = gaussian.cov_object.colorize(rng.standard_normal((ROWS, len(parameters))))
        inside = parameters.contains(peak.point + offsets) & (abs(offsets) < reach).all(axis=1)
        if inside.mean() < LEAST_SHARE_INSIDE:
            raise InputError(
                "hardly any throw of the post-fit Gaussian is inside the bounds: omit first_data"
            )
        rows = np.flatnonzero(inside)[:count]
        batch = _evaluated(workers, peak.point + offsets[rows])
        yield _drawn_from(batch, gaussian.logpdf(offsets)[rows] - np.log(inside.mean()))
        count -= len(rows)


def chain_batch(workers: Workers, peak: Peak, points: Floats) -> Batch:
    """A chain's proposal density is L / Z, and the mean of g / L over it is 1 / Z.

    Here g is the post-fit Gaussian, cut down to its core so that the ratio has no tail. An error
    in Z only changes how much these points count.
    """
    batch, gaussian = _evaluated(workers, points), peak_gaussian(peak)
    if (usable := np.isfinite(batch.log_likelihood)).mean() < 0.5:
        raise InputError(
            f"the likelihood is zero or NaN at {1 - usable.mean():.0%} of the first dataset's "
            "points, so they are not a chain of it"
        )
    offsets = workers.parameters.separation(peak.point, points[usable])
    distances = (gaussian.cov_object.whiten(offsets) ** 2).sum(axis=1)
    radius = max(np.quantile(distances, CORE), 1.0)
    log_ratios = gaussian.logpdf(offsets) - batch.log_likelihood[usable]
    log_mean = special.logsumexp(log_ratios[distances <= radius]) - np.log(len(offsets))
    log_evidence = stats.chi2.logcdf(radius, len(peak.point)) - log_mean
    # A point where the likelihood failed stands for a proposal so dense that it has no weight.
    return _drawn_from(batch, np.where(usable, batch.log_likelihood - log_evidence, 1e30))


def chain_points(chain: Chain, parameters: Parameters) -> Floats:
    """Equally weighted points from all through the chain, in the order of `parameters`."""
    if missing := [name for name in parameters.names if name not in chain.names]:
        raise InputError(f"the first dataset has no column for {quote_names(missing)}")
    total = sum(float(weights.sum()) for _, weights in _after_burn_in(chain))
    if not total > 0:
        raise InputError("the first dataset has no point with any weight after its burn-in")
    count, columns = min(chain.rows, MAX_CHAIN_POINTS), chain.parameters.positions(parameters.names)
    marks, passed, chosen = (np.arange(count) + 0.5) * total / count, 0.0, []
    for points, weights in _after_burn_in(chain):
        ends = passed + np.cumsum(np.r_[0.0, weights])
        chosen.append(np.repeat(points[:, columns], np.diff(np.searchsorted(marks, ends)), axis=0))
        passed = ends[-1]
    return np.vstack(chosen)


def _after_burn_in(chain: Chain) -> Iterator[tuple[Floats, Floats]]:
    for run in chain.runs:
        skip = int(UNSTATED_BURN_IN * run.rows) if run.burn_in is None else run.burn_in
        for points, weights, _ in chain.pieces(run):
            yield points[skip:], weights[skip:]
            skip = max(0, skip - len(points))


def _evaluated(workers: Workers, points: Floats) -> Batch:
    found = workers.evaluate(points, workers.likelihood.has_gradient)
    unknown = np.zeros(len(points))
    # Not plain: they say nothing of how good the model is.
    kind = np.full(len(points), Kind.WIDE.value)
    return Batch(points, found.log_likelihood, found.gradient, unknown, unknown, kind)


def _drawn_from(batch: Batch, log_proposal: Floats) -> Batch:
    return batch._replace(log_proposal=log_proposal, log_checkpoint=log_proposal)
