"""The verdict on a model, from draws that it was never fitted to."""

import itertools
from typing import Any

import numpy as np
from scipy import special, stats

from nfconstraint.arrays import Floats
from nfconstraint.document import Validation
from nfconstraint.errors import TrainingError
from nfconstraint.model import Model
from nfconstraint.training.likelihood import Likelihood
from nfconstraint.training.proposals import Batch, Kind
from nfconstraint.training.search.curvature import Peak

MAX_MISSED_MASS = 0.05
MAX_EXCLUDED_MASS = 0.1
MAX_PARETO_K = 0.7
# A draw this far above the best fit, in ln L, cannot belong to the same peak.
ABOVE_PEAK = 30.0
TAIL_CHI2 = 25.0
# For ln q where a model overflows at another's draws. NaN would pass every test below.
NO_DENSITY = -1e30
HISTORY_POINTS, HISTORY_DRAWS = 25, 150


def relative_ess(log_weights: Floats) -> float:
    if not np.isfinite(log_weights).any():
        return 0.0
    weights = np.exp(log_weights - log_weights.max())
    return min(1.0, float(weights.mean() ** 2 / np.mean(weights**2)))


def pareto_k(log_weights: Floats) -> float | None:
    """The shape of a generalised Pareto fit to the largest weights."""
    count = int(min(len(log_weights) / 5, 3 * np.sqrt(len(log_weights))))
    largest = np.exp(np.sort(log_weights)[-count - 1 :] - log_weights.max())
    excess = largest[1:] - largest[0]
    if count < 10 or np.median(excess) < 1e-9:
        return None
    return float(stats.genpareto.fit(excess / np.median(excess), 0.2, floc=0, scale=1.0)[0])


class History:
    """The rESS of the checkpoints in training, from the draws that each asked for."""

    def __init__(self) -> None:
        self._seen, self._parts = 0, [np.empty((0, 3))]

    def add(self, batch: Batch) -> None:
        log_likelihood = np.fmax(batch.log_likelihood, -np.inf)
        places = self._seen + 1 + np.arange(len(batch.points))
        rows = np.c_[
            places, log_likelihood - batch.log_proposal, batch.log_checkpoint - batch.log_proposal
        ]
        self._parts.append(rows[batch.kind == Kind.PLAIN])
        self._seen += len(places)

    def points(self) -> tuple[tuple[int, float], ...]:
        """The calls so far and the rESS, for stretches that grow as the changes slow down."""
        rows, found = np.concatenate(self._parts), []
        count = min(HISTORY_POINTS, len(rows) // HISTORY_DRAWS)
        ends = np.linspace(0, 1, count + 1)
        ends = len(rows) * (ends + ends**3) / 2
        for start, stop in itertools.pairwise(ends.round().astype(int)):
            # The first draws are narrowed, so they are weighted to stand for the checkpoint's own.
            places, true, own = rows[start:stop].T
            sums = special.logsumexp([true, own, 2 * true - own], axis=1)
            ress = np.exp(2 * sums[0] - sums[1] - sums[2]) if np.isfinite(sums).all() else 0.0
            found.append((int(places.mean()), round(float(ress), 4)))
        return tuple(found)


def check_peak(likelihood: Likelihood, batch: Batch, peak: Peak) -> None:
    if (above := batch.log_likelihood + peak.cost > ABOVE_PEAK).any():
        i = np.nanargmax(np.where(above, batch.log_likelihood, -np.inf))
        raise TrainingError(
            f"ln L is {batch.log_likelihood[i] + peak.cost:.4g} above the best fit at "
            f"{likelihood.describe(batch.points[i])}. Either the likelihood is unbounded and needs "
            "bounds, or it has a higher peak: add a row of start near that point"
        )


def validate(model: Model, batch: Batch, peaks: list[Peak]) -> Validation:
    """`batch` was never fitted to. Its `log_checkpoint` is `model`'s, whichever model drew it."""
    log_likelihood = np.fmax(batch.log_likelihood, -np.inf)
    log_q = np.nan_to_num(batch.log_checkpoint, nan=NO_DENSITY, neginf=NO_DENSITY)
    log_weights = log_likelihood - log_q
    inside = model.parameters.contains(batch.points)
    plain = inside & (batch.kind == Kind.PLAIN)
    own, drawn = log_weights[plain], (log_likelihood - batch.log_proposal)[plain]
    if not np.isfinite(own).any():
        raise TrainingError("the likelihood is zero at every draw from the trained model")
    log_evidence = float(special.logsumexp(drawn) - np.log(len(drawn)))
    weights = np.exp(drawn - log_evidence)
    squares = weights * np.exp(np.minimum(own - log_evidence, 300.0))
    ress = min(1.0, float(1 / squares.mean()))
    influence = ress * (2 * weights - ress * squares)
    masses = special.softmax((log_q - batch.log_proposal)[plain])

    # rESS cannot see mass where the model has none; the wider draws can.
    wide = batch.kind == Kind.WIDE
    density, ratio = log_q[wide], log_weights[wide] - log_evidence
    excess = np.maximum(np.exp(np.minimum(ratio, 500.0)) - 3, 0.0)
    missed = excess * np.exp(density - batch.log_proposal[wide])

    true_chi2 = -2 * (log_likelihood + peaks[0].cost)
    model_chi2 = -2 * (log_q - model.density.log_prob(model.mode[None])[0])
    quoted = (batch.kind == Kind.PROFILE) & (true_chi2 < TAIL_CHI2 + len(model.mode) / 4)
    errors = (model_chi2 - true_chi2)[quoted]
    shift = min(
        abs(model.parameters.separation(p.point, model.mode) / p.sigma).max() for p in peaks
    )
    return Validation(
        ress=ress,
        ress_error=float(influence.std() / np.sqrt(len(own))),
        draws=len(own),
        pareto_k=pareto_k(own),
        gaussian_ress=_gaussian_ress(
            model, batch.points[plain], batch.log_proposal[plain], weights, peaks[0]
        ),
        log_evidence=log_evidence,
        mode_shift=float(shift),
        tail_error=float(np.sqrt(np.mean(errors**2))) if len(errors) else None,
        excluded_mass=min(1.0, float(masses[np.isinf(own)].sum())),
        missed_mass=float(min(1.0, missed.mean())) if wide.any() else None,
    )


def peak_gaussian(peak: Peak) -> Any:
    """The post-fit Gaussian, as SciPy's distribution of the offsets from the peak."""
    factor = np.linalg.cholesky(peak.covariance)  # SciPy's own would refuse unlike units
    return stats.multivariate_normal(cov=stats.Covariance.from_cholesky(factor))


def _gaussian_ress(
    model: Model, points: Floats, log_q: Floats, weights: Floats, peak: Peak
) -> float:
    """From the model's draws, which reach the places that the Gaussian's own would miss."""
    log_gaussian = peak_gaussian(peak).logpdf(model.parameters.separation(peak.point, points))
    log_sum = special.logsumexp(log_q - log_gaussian, b=weights**2)
    return float(min(1.0, np.exp(np.log(len(points)) - log_sum)))


def complaint(validation: Validation, min_ress: float) -> str | None:
    """Why the model should not be handed over, if it should not."""
    if min_ress == 0:
        return None
    ress, error, k = validation.ress, validation.ress_error, validation.pareto_k
    assert ress is not None
    assert error is not None
    if ress - error < min_ress:
        return f"its rESS is {ress:.1%} ± {error:.1%}, against min_ress={min_ress:g}"
    if (validation.missed_mass or 0) > MAX_MISSED_MASS:
        return f"it misses about {validation.missed_mass:.0%} of the likelihood's mass"
    if (validation.excluded_mass or 0) > MAX_EXCLUDED_MASS:
        return f"the likelihood is zero or NaN at {validation.excluded_mass:.0%} of its draws"
    if k is not None and k > MAX_PARETO_K and ress < 0.8:
        return (
            f"its weights are too heavy-tailed (Pareto k = {k:.2f}) to trust the rESS, {ress:.1%}"
        )
    return None
