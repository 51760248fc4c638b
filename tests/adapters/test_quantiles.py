import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from nfconstraint.adapters.quantiles import BUFFER, TAIL, Quantiles


def streams(count, seed=0):
    """Light and heavy tails, a hard edge, a gap, and values that repeat."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=count)
    gap = z + 40 * (rng.random(count) < 0.3)
    heavy = rng.standard_cauchy(count)
    counts = rng.poisson(3, count)
    return np.column_stack([z, np.exp(2 * z), heavy, z**2, gap, np.maximum(z, 0), counts, 0 * z])


def summary(values, pieces=1):
    quantiles = Quantiles(values.shape[1])
    for piece in np.array_split(values, pieces):
        quantiles.add(piece)
    return quantiles


@pytest.mark.parametrize("count", [2, 100, BUFFER])
def test_short_streams_are_exact(count):
    values, levels = streams(count), np.linspace(0, 1, 41)
    np.testing.assert_array_equal(summary(values).at(levels), np.quantile(values, levels, axis=0))


@pytest.mark.parametrize("count", [BUFFER + 1, 2 * BUFFER, 50_001])
def test_the_tails_are_exact(count):
    values, tail = streams(count), np.linspace(0, (TAIL - 1.5) / count, 20)
    levels = np.concatenate([tail, 1 - tail])
    np.testing.assert_allclose(
        summary(values).at(levels), np.quantile(values, levels, axis=0), rtol=1e-9
    )


@pytest.mark.parametrize("count", [10_000, 1_000_000])
def test_the_error_is_small_beside_the_statistical_one(count):
    values, levels = streams(count)[:, :4], ndtr(np.linspace(-3.5, 3.5, 141))
    found, ordered = summary(values).at(levels), np.sort(values, axis=0)
    ranks = np.array([ordered[:, i].searchsorted(found[:, i]) for i in range(4)])
    errors = (ranks - levels * (count - 1) - 0.5) / np.sqrt(count * levels * (1 - levels))
    assert np.sqrt(np.mean(errors**2)) < 0.15
    assert np.abs(errors).max() < 0.7


def test_repeated_values_and_gaps_are_not_smeared():
    values, levels = streams(100_000), np.array([0.16, 0.3, 0.45, 0.68, 0.72, 0.84])
    found, exact = summary(values).at(levels), np.quantile(values, levels, axis=0)
    np.testing.assert_allclose(found[:, 4], exact[:, 4], atol=0.02)
    np.testing.assert_array_equal(found[:3, 5], 0)
    np.testing.assert_array_equal(found[:, 6:], exact[:, 6:])


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.integers(2, 5 * BUFFER), st.integers(2, 30))
def test_quantiles_rise_and_ignore_how_the_stream_was_cut(count, pieces):
    values, levels = streams(count, seed=count), np.linspace(0, 1, 101)
    quantiles = summary(values, pieces)
    found = quantiles.at(levels)
    assert (np.diff(found, axis=0) >= 0).all()
    np.testing.assert_array_equal(found, summary(values).at(levels))
    np.testing.assert_array_equal(found, quantiles.at(levels))
