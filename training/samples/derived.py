"""Columns that are functions of other columns, and so leave the samples without a density."""

import itertools

import numpy as np
from scipy import linalg, spatial

from nfconstraint.arrays import Floats
from nfconstraint.training.samples.rows import Samples

ROWS = 1200
# What a formula may leave of a column's spread. Real parameters can be very nearly collinear, but
# hardly ever lie as close to a curved surface.
LINEAR, CURVED = 1e-6, 4e-3
# A polynomial in at most so many inputs grows in rounds, each by the best terms of a shortlist.
INPUTS, ROUNDS, NEW_TERMS, SHORTLIST = 48, 16, 8, 400
# The correlation with a product of two columns below which no formula is looked for.
PROMISING = 0.2
# Any other function of two columns must give most of some rows from their neighbours this well.
SMOOTH, PROBES, NEIGHBOURS = 1e-3, 60, 12


def derived_columns(samples: Samples) -> list[int]:
    """The columns that the others determine. Of those that determine each other, the last go."""
    points = samples.spread(max(ROWS, 3 * samples.points.shape[1])).points
    scaled = _standardised(points)
    rounding = np.array([_resolution(column) for column in points.T]) / _spread(points)
    kept = _linearly_independent(scaled, rounding)
    points = points[:ROWS]
    scaled = _standardised(points)
    magnitudes = _standardised(abs(scaled))
    affinity = np.maximum(abs(scaled.T @ scaled), abs(magnitudes.T @ magnitudes))
    tame, kinship = _tamed(points)
    for i in reversed(kept.copy()):
        others = sorted(set(kept) - {i}, key=lambda k: -affinity[i, k])
        if not (inputs := others[: min(INPUTS, len(points) // 3)]):
            continue
        linear = scaled[:, inputs] @ np.linalg.lstsq(scaled[:, inputs], scaled[:, i])[0]
        goal = min(CURVED, np.std(scaled[:, i] - linear) / 20)
        kin = sorted(others, key=lambda k: -kinship[i, k])[:3]
        groups = (
            [kin[:1], *itertools.combinations(kin, 2)] if kinship[i, kin[0]] > PROMISING else []
        )
        smooth = (_is_smooth(tame[:, i], tame[:, group], goal) for group in groups)
        if any(smooth) or _is_polynomial(points[:, i], points[:, inputs], goal):
            kept.remove(i)
    return sorted(set(range(points.shape[1])) - set(kept))


def _tamed(points: Floats) -> tuple[Floats, Floats]:
    """The columns with their tails drawn in, and how far they or their sizes go together."""
    low, middle, high = np.quantile(points, [0.25, 0.5, 0.75], axis=0)
    tame = _standardised(np.arcsinh((points - middle) / np.where(high > low, high - low, 1) / 2))
    views = tame, _standardised(abs(tame))
    return tame, np.max([abs(a.T @ b) for a in views for b in views], axis=0) / len(points)


def _spread(columns: Floats) -> Floats:
    spread = columns.std(axis=0)
    return np.where(spread > 0, spread, 1.0)


def _standardised(columns: Floats) -> Floats:
    return (columns - columns.mean(axis=0)) / _spread(columns)


def _resolution(column: Floats) -> float:
    """The step to which a column's larger values were rounded, by text or by single precision."""
    sizes = np.unique(abs(column))
    gaps = np.diff(sizes[len(sizes) // 2 :])
    # With few rows the smallest gap is chance, and says nothing about rounding.
    printed = min(gaps.min(initial=np.inf), 1e-3 * sizes[-1])
    repeats = np.isclose(gaps, printed, rtol=0.01, atol=0).sum() >= 5
    return float(printed if repeats else min(printed, 1e-5 * column.std()))


def _linearly_independent(scaled: Floats, rounding: Floats) -> list[int]:
    """Gram-Schmidt, which also follows how much rounding each combination inherits."""
    size, kept = scaled.shape[1], list[int]()
    reduced = linalg.qr(scaled / np.sqrt(len(scaled)), mode="r")[0][:size]
    basis, recipes = np.zeros((size, len(reduced))), np.zeros((size, size))
    for i in range(size):
        rest, recipe, count = reduced[:, i], np.eye(1, size, i)[0], len(kept)
        for _ in range(2):  # once is not accurate for nearly collinear columns
            along = basis[:count] @ rest
            rest, recipe = rest - along @ basis[:count], recipe - along @ recipes[:count]
        # Rounding to a step leaves a spread of 0.29 steps.
        if (length := np.linalg.norm(rest)) > max(LINEAR, 0.6 * np.linalg.norm(recipe * rounding)):
            basis[count], recipes[count] = rest / length, recipe / length
            kept.append(i)
    return kept


def _is_smooth(column: Floats, inputs: Floats, goal: float) -> bool:
    """Whether a quadratic through its neighbours gives a row's value, as for sin²θ or a radius."""
    if len(column) < 2 * PROBES:
        return False
    probes = slice(None, None, len(column) // PROBES)
    near = spatial.KDTree(inputs).query(inputs[probes], NEIGHBOURS + 1)[1][:, 1:]
    x, y = inputs[near] - inputs[probes, None], column[near] - column[probes, None]
    terms = np.dstack([np.ones(y.shape), x, x**2, x[:, :, :1] * x[:, :, -1:]])
    misses = abs(np.sum(np.linalg.pinv(terms)[:, 0] * y, axis=1))
    # A column that merely varies little within each of two modes is no function.
    return bool(np.mean(misses < np.minimum(min(goal, SMOOTH), y.std(axis=1) / 20)) > 0.7)


def _is_polynomial(column: Floats, inputs: Floats, goal: float) -> bool:
    """Whether a short polynomial gives the column, perhaps between logarithms.

    The likeliest inputs come first.
    """
    views = [(column, inputs)]
    if (one_sign := (np.sign(inputs) * np.sign(inputs[0]) > 0).all(axis=0)).any():
        logarithms = np.where(one_sign, np.log(abs(np.where(one_sign, inputs, 1.0))), inputs)
        views.append((column, logarithms))
    if (np.sign(column) * np.sign(column[0]) > 0).all():
        views += [(np.log(abs(column)), given) for _, given in views]
    return any(_polynomial_reaches(_standardised(y), _standardised(x), goal) for y, x in views)


def _polynomial_reaches(column: Floats, inputs: Floats, goal: float) -> bool:
    """Grow a polynomial by the products of a term and an input that fit best, while that helps."""
    # An odd function has no use for the square that would lead to its cube.
    terms, left = np.c_[inputs, _standardised(inputs[:, :3] ** 2)], np.inf
    basis = np.linalg.qr(np.c_[np.ones(len(column)), inputs])[0]
    for done in range(ROUNDS):
        rest = column - basis @ (basis.T @ column)
        before, left = left, np.linalg.norm(rest) / np.sqrt(len(column) - basis.shape[1])
        if left < goal or left > 0.8 * before or basis.shape[1] + NEW_TERMS > 0.6 * len(column):
            break
        lengths = np.sqrt((terms**2).T @ inputs**2) + 1e-9
        promise = abs((terms * rest[:, None]).T @ inputs) / lengths
        if not done and promise.max() < PROMISING * np.linalg.norm(rest):
            break
        shortlist = np.argsort(-promise, axis=None)[:SHORTLIST]
        term, factor = np.unravel_index(shortlist, promise.shape)
        products = terms[:, term] * inputs[:, factor]
        fresh = products - basis @ (basis.T @ products)
        for _ in range(NEW_TERMS):
            lengths = np.linalg.norm(fresh, axis=0)
            best = np.argmax(abs(rest @ fresh) / np.maximum(lengths, 1e-6))
            if lengths[best] < 1e-6:
                break
            direction = fresh[:, best] / lengths[best]
            fresh -= np.outer(direction, direction @ fresh)
            basis, terms = np.c_[basis, direction], np.c_[terms, _standardised(products[:, best])]
    return bool(left < goal)
