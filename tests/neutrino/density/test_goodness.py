"""The χ² test is calibrated under the true density, and fails a wrong one."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from toy_events import TrueDensity, log_density, toy_events

from nfconstraint import InputError
from nfconstraint.neutrino.density import goodness_of_fit
from nfconstraint.neutrino.simulation import Events, concatenate


class UnitGaussian(TrueDensity):
    def __init__(self, size):
        *self.observables, self.energy = self.names = [f"x{i}" for i in range(size)]

    def latent(self, events):
        return events.array(self.names)

    def events(self, points, weights=None):
        return Events(dict(zip(self.names, points.T, strict=True)), weights)


def plain(rng, shape):
    return rng.normal(size=shape), None


def noisy_weights(rng, shape):
    return rng.normal(size=shape), rng.lognormal(0, 1, shape[0])


def importance_weights(rng, shape):
    points = rng.normal(0.3, 1.3, shape)
    return points, np.prod(stats.norm.pdf(points) / stats.norm.pdf(points, 0.3, 1.3), axis=1)


def repeated(rng, shape):
    return np.tile(rng.normal(size=(shape[0] // 4, shape[1])), (4, 1)), None


@pytest.mark.parametrize(
    ("draw", "shape"),
    [
        (plain, (150, 3)),
        (plain, (1500, 8)),
        (noisy_weights, (3000, 3)),
        (importance_weights, (2000, 3)),
        (repeated, (2000, 2)),
    ],
)
def test_p_values_are_uniform_under_the_truth(draw, shape):
    rng, density = np.random.default_rng(1), UnitGaussian(shape[1])
    tests = [goodness_of_fit(density, density.events(*draw(rng, shape))) for _ in range(80)]
    assert stats.kstest([test.p_value for test in tests], "uniform").pvalue > 0.005
    assert sum(not test.passed for test in tests) <= 4


def test_a_wrong_relation_fails_although_each_coordinate_is_right():
    density, points = UnitGaussian(3), np.random.default_rng(2).normal(size=(10_000, 3))
    points[:, 2] = 0.15 * points[:, 0] + (1 - 0.15**2) ** 0.5 * points[:, 2]
    test = goodness_of_fit(density, density.events(points))
    assert test.p_value < 1e-4 < min(test.marginals.values())
    assert str(test).startswith("FAILED")


def test_the_verdict_allows_for_the_noise_of_the_training_sample():
    class Fitted(UnitGaussian):
        """Each coordinate follows the quantiles of a sample, as a spline would."""

        flow = SimpleNamespace(provenance={"effective_events": 5000})

        def latent(self, events):
            points = events.array(self.names)
            mapped = [np.interp(x, own, scores) for x, own in zip(points.T, knots.T, strict=True)]
            return np.transpose(mapped)

    rng, density, scores = np.random.default_rng(4), Fitted(3), np.linspace(-3, 3, 40)
    tests = []
    for _ in range(20):
        knots = np.quantile(rng.normal(size=(5000, 3)), stats.norm.cdf(scores), axis=0)
        tests.append(goodness_of_fit(density, density.events(rng.normal(size=(5000, 3)))))
    assert sum("noise could explain" in str(test) for test in tests) >= 10
    assert sum(not test.passed for test in tests) <= 1
    many = rng.normal(size=(100_000, 3))
    for count in (5000, 100_000):
        shifted = density.events(rng.normal([0, 0.2, 0], size=(count, 3)))
        assert not goodness_of_fit(density, shifted).passed
    assert "no more events than" in str(goodness_of_fit(density, density.events(many)))


def test_events_beyond_the_grid_count():
    density, points = UnitGaussian(3), np.random.default_rng(3).normal(size=(20_000, 3))
    points[:200, 1] += 10
    assert not goodness_of_fit(density, density.events(points)).passed


def test_weights_count():
    events = toy_events(10_000, seed=1, scale=0.05)
    assert not goodness_of_fit(TrueDensity(), events).passed
    weights = np.exp(log_density(events) - log_density(events, scale=0.05))
    idle = toy_events(500, seed=2, scale=1).with_weights(np.zeros(500))
    test = goodness_of_fit(TrueDensity(), concatenate([events.with_weights(1e-38 * weights), idle]))
    assert test.passed


@pytest.mark.parametrize("count", [0, 30])
def test_too_few_events_are_refused(count):
    with pytest.raises(InputError, match="too few events"):
        goodness_of_fit(TrueDensity(), toy_events(100, seed=1).select(slice(count)))
