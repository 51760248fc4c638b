import sys

import numpy as np
import pytest
from iminuit.cost import NormalConstraint
from models import KINDS, random_flow
from scipy import integrate, stats

from nfconstraint import Flow, InputError, load


def equicorrelated(size, correlation):
    return (1 - correlation) * np.eye(size) + correlation


def numbered(size):
    return [f"p{i}" for i in range(size)]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "periodic"])
def test_it_is_iminuits_normal_constraint_inside_the_bounds(kind, tmp_path):
    flow = random_flow(kind, 4)
    flow.gaussian().save(tmp_path / "gaussian.nfm")
    gaussian = load(tmp_path / "gaussian.nfm")
    normal = NormalConstraint(flow.names, flow.mode, flow.covariance)
    points = flow.sample(50, seed=1)
    found = 2 * (gaussian.log_prob(flow.mode) - gaussian.log_prob(points))
    np.testing.assert_allclose(found, [normal(*point) for point in points], rtol=1e-10)
    for attribute in ("names", "lower", "upper", "mode", "covariance"):
        np.testing.assert_array_equal(getattr(gaussian, attribute), getattr(flow, attribute))


def test_an_angle_stays_periodic_and_is_wrapped():
    flow = random_flow("periodic", 4)
    gaussian, points = flow.gaussian(), flow.sample(50, seed=1)
    normal = stats.multivariate_normal(flow.mode, flow.covariance)
    wrapped = sum(normal.pdf(points + np.array([0, 0, 0, 2 * np.pi * n])) for n in range(-4, 5))
    assert gaussian.periodic == ("p3",)
    np.testing.assert_allclose(gaussian.log_prob(points), np.log(wrapped), atol=1e-9)


@pytest.mark.parametrize("size", [1, 4, 40])
def test_the_mass_inside_many_bounds(size):
    # At a correlation of one half, the positive orthant holds 1 / (size + 1).
    covariance = equicorrelated(size, 0.5)
    flow = Flow.from_gaussian(np.zeros(size), covariance, numbered(size), lower=0)
    point = np.full(size, 0.3)
    expected = stats.multivariate_normal(cov=covariance).logpdf(point) + np.log(size + 1)
    assert flow.log_prob(point) == pytest.approx(expected, abs=0.01)


def test_throws_match_plain_rejection():
    covariance = equicorrelated(5, -0.15) * np.outer(*2 * [[1, 2, 1e-3, 1, 50]])
    lower, upper = [0, -1, 0, -np.inf, -np.inf], [np.inf, 0.5, np.inf, 0, np.inf]
    flow = Flow.from_gaussian(np.zeros(5), covariance, numbered(5), lower, upper)
    free = np.random.default_rng(0).multivariate_normal(np.zeros(5), covariance, 600_000)
    inside, throws = free[((free >= lower) & (free <= upper)).all(axis=1)], flow.sample(20_000, 1)
    assert stats.ks_2samp(throws, inside).pvalue.min() > 1e-3
    np.testing.assert_allclose(np.corrcoef(throws.T), np.corrcoef(inside.T), atol=0.035)
    np.testing.assert_array_equal(flow.sample(1500, 1), throws[:1500])


def test_throws_where_rejection_would_keep_one_in_a_billion():
    size, correlation, bound = 30, 0.1, 0.5
    flow = Flow.from_gaussian(
        np.zeros(size), equicorrelated(size, correlation), numbered(size), lower=bound
    )
    # Given their common part, the parameters are independent.
    common, own = np.sqrt(correlation) * np.linspace(-8, 12, 2001), np.sqrt(1 - correlation)
    edge = (bound - common) / own
    weight = stats.norm.pdf(common, scale=np.sqrt(correlation)) * stats.norm.sf(edge) ** size
    mean = np.average(common + own * stats.norm.pdf(edge) / stats.norm.sf(edge), weights=weight)
    assert flow.sample(10_000, seed=1).mean() == pytest.approx(mean, abs=0.01)
    mass = np.log(integrate.trapezoid(weight, common))
    assert flow.model.architecture.log_mass == pytest.approx(mass, abs=0.01)


def test_a_mean_beyond_a_bound_puts_the_mode_on_it():
    flow = Flow.from_gaussian([-9, 1], equicorrelated(2, 0.5), ["a", "b"], lower={"a": 0})
    np.testing.assert_allclose(flow.mode, [0, 5.5])
    expected = stats.truncnorm(9, np.inf, loc=-9)
    assert stats.kstest(flow.sample(5000, seed=1)[:, 0], expected.cdf).pvalue > 1e-3


def test_the_largest_float_is_no_bound():
    largest = sys.float_info.max
    flow = Flow.from_gaussian([0, 0], 0.01 * np.eye(2), ["a", "b"], [0, -largest], largest)
    assert flow.marginal("a").log_prob([0.0]) == pytest.approx(stats.halfnorm.logpdf(0, scale=0.1))


@pytest.mark.parametrize(
    ("mean", "covariance", "message"),
    [
        ([0, 0, 0], np.eye(2), "mean must have shape"),
        ([0, np.inf], np.eye(2), "not finite"),
        ([0, 0], [1, 1], "shape"),
        ([0, 0], [[1, 2], [2, 1]], "positive definite"),
        ([0, 0], [[1, 1], [1, 1]], "positive definite"),
        ([0, 0], [[1, 0.5], [0, 1]], "symmetric"),
        ([0, 0], [[1, np.nan], [np.nan, 1]], "NaN"),
    ],
)
def test_bad_moments_are_refused(mean, covariance, message):
    with pytest.raises(InputError, match=message):
        Flow.from_gaussian(mean, covariance, ["a", "b"])
