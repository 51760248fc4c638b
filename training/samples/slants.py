"""Hard edges across several parameters, which no bound can express."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import linalg, optimize, special

from nfconstraint.arrays import Floats
from nfconstraint.parameters import Parameters, quote_names
from nfconstraint.training.samples.edges import lower_edge
from nfconstraint.training.samples.rows import Integers, Samples

ROWS, MAX_PAIRED, MAX_SEARCHED = 6000, 60, 10
SHARPNESS = (3.0, 12.0, 48.0)
# A direction is known only roughly, which blurs its edge for a test on more samples than this.
MAX_EFFECTIVE = 1000
LEAST_EFFECTIVE = 100
# An edge is a parameter's own bound if the distances to the two are this well correlated.
PARALLEL = 0.98
# A parameter is named if its term has this share of the largest.
LEAST_TERM = 0.25


def slanted_edges(parameters: Parameters, samples: Samples, effective: Floats) -> list[str]:
    """Each flat edge, as an inequality if it is a usual one, and otherwise by its parameters."""
    found = dict(_usual_edges(parameters, samples, effective))
    for involved in _searched_edges(parameters, samples, effective):
        names = quote_names(parameters.names[i] for i in involved)
        found.setdefault(frozenset(involved), f"one across {names}")
    return list(found.values())


def _usual_edges(
    parameters: Parameters, samples: Samples, effective: Floats
) -> Iterator[tuple[frozenset[int], str]]:
    """Orderings such as a ≥ b and limits such as a + b ≤ 1, which take less evidence."""
    if len(parameters) > MAX_PAIRED:
        return
    points, (lower, upper) = samples.points, parameters.limits
    sigma, tests = points.std(axis=0), len(parameters) ** 2
    for i, j in itertools.permutations(range(len(parameters)), 2):
        if max(sigma[i], sigma[j]) > 4 * min(sigma[i], sigma[j]):
            continue  # the wider one's own edge would show through
        a, b = parameters.names[i], parameters.names[j]
        margins = {f"{a} ≥ {b}": (points[:, i] - points[:, j], lower[i] - upper[j])}
        if i < j:
            margins[f"{a} + {b} ≤ 1"] = 1 - points[:, i] - points[:, j], 1 - upper[i] - upper[j]
        for text, (margin, least_allowed) in margins.items():
            close = least_allowed < 0 <= margin.min() < 0.3 * margin.std()
            if close and lower_edge(margin, samples.weights, effective[[i, j]].min(), tests) == 0:
                yield frozenset([i, j]), text


def _searched_edges(
    parameters: Parameters, samples: Samples, effective: Floats
) -> Iterator[list[int]]:
    """The parameters of each. Half of the samples find an edge, and the others test it."""
    some = samples.spread(max(ROWS, 4 * len(parameters)))
    columns = _most_skewed(some, np.flatnonzero(~parameters.is_periodic))
    if len(columns) < 2 or effective[columns].min() < LEAST_EFFECTIVE:
        return
    pulls, points = _pulls(some, columns), some.points[:, columns]
    variances, axes = linalg.eigh(np.cov(pulls.T, aweights=some.weights, ddof=0))
    widths = np.sqrt(np.maximum(variances, 1e-12))
    root, whitening = axes * widths @ axes.T, axes / widths @ axes.T
    white, half = pulls @ whitening, len(some) // 2
    lower, upper = (side[columns] for side in parameters.limits)
    gaps = np.array([points.min(axis=0) - lower, upper - points.max(axis=0)])
    bounds = np.r_[root, -root][(gaps < 0.3 * points.std(axis=0)).ravel()]
    worth = min(effective[columns].min() / 2, some[half:].worth, MAX_EFFECTIVE)
    for normal in _nearest_faces(white[:half], some.weights[:half]):
        margins, tests = white[half:] @ normal, 2 * len(parameters)
        edge = lower_edge(margins, some.weights[half:], worth, tests, zero_is_likely=False)
        if edge > -np.inf and not (bounds @ normal > PARALLEL).any():
            terms = abs(whitening @ normal)
            yield columns[terms >= min(LEAST_TERM * terms.max(), np.sort(terms)[-2])].tolist()


def _pulls(samples: Samples, columns: Integers) -> Floats:
    centred = samples.points[:, columns] - samples.mean(samples.points)[columns]
    return centred / np.maximum(np.sqrt(samples.mean(centred**2)), 1e-300)


def _most_skewed(samples: Samples, columns: Integers) -> Integers:
    """An edge skews each parameter's distance from where the others put it."""
    if len(columns) <= MAX_SEARCHED:
        return columns
    pulls = _pulls(samples, columns)
    distances = pulls @ linalg.pinvh(np.cov(pulls.T, aweights=samples.weights))
    skew = abs(samples.mean(distances**3)) / samples.mean(distances**2) ** 1.5
    return np.sort(columns[np.argsort(-skew)[:MAX_SEARCHED]])


def _nearest_faces(white: Floats, weights: Floats) -> Iterator[Floats]:
    """The directions in which the samples reach least far, by an ever sharper soft maximum."""

    def reach(vector: Floats, sharpness: float) -> tuple[float, Floats]:
        length = np.linalg.norm(vector)
        normal = vector / length
        depths = np.log(weights) - sharpness * (white @ normal)
        slope = -special.softmax(depths) @ white
        return special.logsumexp(depths) / sharpness, (slope - normal * (slope @ normal)) / length

    axes = np.eye(white.shape[1])
    for normal in [*axes, *-axes]:
        for sharpness in SHARPNESS:
            normal = optimize.minimize(reach, normal, (sharpness,), "BFGS", True, tol=1e-3).x
            normal /= np.linalg.norm(normal)
        yield normal
