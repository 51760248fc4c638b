"""The total rate as a function of the nuisance parameters: the exponential of a polynomial."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from nfconstraint.arrays import Array, Floats, constant, namespace
from nfconstraint.errors import InputError
from nfconstraint.neutrino.density.keys import row_keys, totals
from nfconstraint.neutrino.density.record import RateTerm

Factors = tuple[int, ...]

MAX_DEGREE, MAX_MIXED_TERMS, MAX_NUMBERS = 4, 500, 20_000_000
# With fewer events than this to a point, each was thrown alone and only rounding joins them.
LEAST_GROUP = 10
ROWS_PER_TERM, NEWTON_STEPS = 3, 30
# A parameter with no more values than this was simulated on a grid, which may be interpolated.
MAX_LEVELS = 9
MAX_MISFIT = 0.02


def relative_rate(terms: Sequence[RateTerm], offsets: Array) -> Array:
    """At `offsets` from the nominal values, (K,) or (N, K)."""
    columns = _products(offsets, [term.factors for term in terms])
    return namespace(offsets).exp(columns @ constant([t.coefficient for t in terms], offsets))


def fit_rate(offsets: Floats, weights: Floats) -> tuple[RateTerm, ...]:
    """From each event's distance from the nominal values, (N, K), and its weight."""
    points, rates, variances = _rates_at_points(offsets, weights)
    unit = np.sqrt(np.mean(points**2, axis=0))
    candidates = list(_polynomials(points))
    rows = np.random.default_rng(0).permutation(len(points))
    rows = rows[: MAX_NUMBERS // max(map(len, candidates))]
    points, rates, variances = points[rows] / unit, rates[rows], variances[rows]

    def attempt(factors: list[Factors]) -> tuple[float, float, list[Factors], Floats]:
        """First comes the Bayesian information criterion, by which the polynomial is chosen."""
        coefficients, misfit = _regress(_products(points, factors), rates)
        bic = len(rates) * math.log(misfit + 1e-16) + len(factors) * math.log(len(rates))
        return bic, misfit, factors, coefficients

    _, misfit, factors, coefficients = min(map(attempt, candidates), key=lambda found: found[0])
    if misfit > 3 * variances.mean() + MAX_MISFIT**2:
        raise InputError(
            "the rate is not a smooth function of the nuisance parameters: it scatters by "
            f"{math.sqrt(misfit):.0%}. The weights of the events at each point must add up to the "
            "rate there, so scale every simulated sample to the same exposure"
        )
    return tuple(
        RateTerm(coefficient=value / unit[list(term)].prod(), factors=term)
        for term, value in zip(factors[1:], coefficients[1:], strict=True)
    )


def _rates_at_points(offsets: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """The distinct points, their rates as multiples of the mean one, and the variances of those."""
    _, first, group = np.unique(row_keys(offsets), return_index=True, return_inverse=True)
    rates, squares = weights, weights**2
    if len(first) * LEAST_GROUP <= len(weights):
        offsets = offsets[first]
        rates, squares = totals(group, rates), totals(group, squares)
    return offsets, rates / rates.mean(), squares / rates.mean() ** 2


def _polynomials(points: Floats) -> Iterator[list[Factors]]:
    """Lists of terms, the constant first, that these points can pin down."""
    count, size = points.shape
    levels = [len(np.unique(column[:10_000])) for column in points.T]
    on_grid = max(levels) <= MAX_LEVELS
    for degree in range(1, MAX_DEGREE + 1):
        powers = [(i,) * n for i in range(size) for n in range(1, min(degree + 1, levels[i]))]
        for mixed in range(1, degree + 1):
            if mixed > 1 and math.comb(size + mixed, mixed) > MAX_MIXED_TERMS:
                break
            products = [
                term
                for n in range(2, mixed + 1)
                for term in itertools.combinations_with_replacement(range(size), n)
                if len(set(term)) > 1 and all(term.count(i) < levels[i] for i in term)
            ]
            terms = [(), *powers, *products]
            if degree == 1 or len(terms) * (1 if on_grid else ROWS_PER_TERM) <= count:
                yield terms


def _products(offsets: Array, terms: Sequence[Factors]) -> Array:
    """One column for each term. Shorter terms are padded with a factor of one."""
    xp, size = namespace(offsets), offsets.shape[-1]
    padded = xp.concat([offsets, xp.ones((*offsets.shape[:-1], 1), dtype=offsets.dtype)], axis=-1)
    columns = xp.ones((*offsets.shape[:-1], len(terms)), dtype=offsets.dtype)
    for picks in itertools.zip_longest(*terms, fillvalue=size):
        columns = columns * xp.take(padded, constant(picks, offsets), axis=-1)
    return columns


def _regress(design: Floats, rates: Floats) -> tuple[Floats, float]:
    """Poisson regression, which is unbiased for the mean whatever the weights' distribution."""
    coefficients, expected = np.zeros(design.shape[1]), np.ones(len(rates))
    for _ in range(NEWTON_STEPS):
        step = np.linalg.lstsq((design.T * expected) @ design, (rates - expected) @ design)[0]
        change = abs(design @ step).max()
        coefficients += step / max(1.0, change)
        expected = np.exp(design @ coefficients)
        if change < 1e-6:
            break
    return coefficients, float(np.mean((rates - expected) ** 2))
