"""What the samples say about the model that they need: its peaks and its non-linear block."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from nfconstraint.arrays import Floats
from nfconstraint.training.samples.rows import Samples
from nfconstraint.training.search.blocks import MAX_NONLINEAR, SMALL
from nfconstraint.training.search.curvature import Peak
from nfconstraint.training.search.peaks import MAX_PEAKS

BINS = 18
# A valley is this much lower than the peaks on both sides, each of which has this share or more.
DEPTH, LEAST_SHARE = 0.3, 0.01
ROWS, NUMBERS = 20_000, 7_000_000
OUTLIER = 4.0
NEGLIGIBLE = 0.02


def clusters(samples: Samples, effective: float) -> list[Samples]:
    """The samples, divided wherever a parameter's histogram has a deep valley. Heaviest first."""
    done, waiting, total = list[Samples](), [samples], samples.weights.sum()
    while waiting:
        part = waiting.pop()
        room = len(done) + len(waiting) + 2 <= MAX_PEAKS
        below = _below_valley(part, effective * part.weights.sum() / total) if room else None
        if below is None:
            done.append(part)
        else:
            waiting += [part[below], part[~below]]
    return sorted(done, key=lambda part: -part.weights.sum())


def _below_valley(samples: Samples, effective: float) -> NDArray[np.bool_] | None:
    best, below, some = 0.0, None, samples.spread(ROWS)
    for i, column in enumerate(some.points.T):
        span = np.quantile(column, [0.002, 0.998], weights=some.weights, method="inverted_cdf")
        shares, edges = np.histogram(
            column, BINS, tuple(span), weights=some.weights / some.weights.sum()
        )
        peaks = np.minimum(np.maximum.accumulate(shares), np.maximum.accumulate(shares[::-1])[::-1])
        # The root of a count has an error of one half.
        significance = (np.sqrt(peaks) - np.sqrt(shares)) * np.sqrt(2 * effective)
        deep = (shares < DEPTH * peaks) & (peaks > LEAST_SHARE / 2) & (significance > 3)
        if deep.any() and significance[deep].max() > best:
            best = significance[deep].max()
            floor = np.flatnonzero(deep & (significance == best))
            valley = floor[len(floor) // 2]
            side = samples.points[:, i] < (edges[valley] + edges[valley + 1]) / 2
            below = side if min(side.sum(), (~side).sum()) >= 10 else below
    return below


def peaks_of(parts: list[Samples], effective: float) -> list[Peak]:
    """Each cluster's mean and covariance. A small one borrows from the shape of the others."""
    weights = np.array([part.weights.sum() for part in parts])
    shares, size = weights / weights.sum(), parts[0].points.shape[1]
    own = np.array([np.atleast_2d(np.cov(p.points.T, aweights=p.weights, ddof=0)) for p in parts])
    pooled, peaks = np.tensordot(shares, own, 1), []
    for part, share, covariance in zip(parts, shares, own, strict=True):
        borrowed = size / (size + share * effective)
        peak = Peak(part.mean(part.points), 0.0, covariance + borrowed * (pooled - covariance))
        peaks.append(Peak(peak.point, peak.log_mass - np.log(share), peak.covariance))
    return peaks


def nonlinear_block(samples: Samples, first: list[int]) -> list[int]:
    """After those that must come `first`, the ones that most curve or squeeze the others.

    A parameter that only follows such a one looks the same, until the curve is taken out.
    """
    size = samples.points.shape[1]
    samples = samples.spread(max(min(ROWS, NUMBERS // size), 4 * size))
    shares = samples.weights / samples.weights.sum()

    def unit(columns: Floats) -> Floats:
        rows = (columns - shares @ columns) * np.sqrt(shares)[:, None]
        return rows / np.maximum(np.linalg.norm(rows, axis=0), 1e-300)

    linear = unit(samples.points)
    pulls = linear / np.sqrt(shares)[:, None]
    # Each parameter's distance from where all the others put it.
    distances = unit(abs(pulls @ linalg.pinvh(linear.T @ linear)))
    features = np.c_[linear, unit(np.clip(pulls, -OUTLIER, OUTLIER) ** 2), distances]
    overlap = features.T @ features

    chosen: list[int] = []

    def take(i: int) -> None:
        chosen.append(i)
        for known in (i, size + i):
            overlap[:] -= np.outer(overlap[known], overlap[known] / (overlap[known, known] + 1e-12))

    for i in first[:MAX_NONLINEAR]:
        take(i)
    while len(chosen) < min(size, MAX_NONLINEAR):
        left = np.setdiff1d(np.arange(size), chosen)
        scale = np.sqrt(np.maximum(np.diag(overlap), 1e-20))
        lines, curves, widths = (
            overlap[np.ix_(left, part)] / np.outer(scale[left], scale[part])
            for part in (left, left + size, left + 2 * size)
        )
        curving = np.sum(curves * np.linalg.solve(lines + 1e-9 * np.eye(len(left)), curves), axis=0)
        scores = curving + np.sum(widths**2, axis=1) - np.diag(widths) ** 2
        # Chance gives every parameter a score, and most have no more than that.
        low, median = np.quantile(scores, [0.16, 0.5])
        if size <= SMALL:
            # All are taken, so only the order matters. A parameter's own skew is no reason to go
            # early, and where nothing else decides, a common cause goes before its effects.
            scores += np.mean(lines**2, axis=1) - np.diag(curves) ** 2
        elif scores.max() < median + max(3 * (median - low), NEGLIGIBLE):
            break
        take(int(left[scores.argmax()]))
    return chosen
