import numpy as np
import pytest
from scipy import stats

from nfconstraint.neutrino.studies import small_experiment as small

POINTS = small.TRUTH + 0.02 * np.random.default_rng(0).normal(size=(5, len(small.NAMES)))


@pytest.fixture(scope="module")
def experiment():
    return small.Experiment.simulated(seed=1)


def test_the_near_likelihood_is_poisson_counts_and_a_gaussian_prior(experiment):
    counts = stats.poisson.logpmf(experiment.near_counts, small.near_events(POINTS)).sum(axis=1)
    prior = stats.multivariate_normal(small.NOMINAL, small.PRIOR_COVARIANCE).logpdf(POINTS)
    chi2 = experiment.near_chi2(POINTS)
    np.testing.assert_allclose(np.diff(chi2), -2 * np.diff(counts + prior), atol=1e-7)
    np.testing.assert_allclose(chi2, [experiment.near_chi2(x) for x in POINTS])


def test_only_flux_times_cross_section_reaches_either_detector():
    traded = small.TRUTH * [*[1.25] * 6, 0.8, 1]
    np.testing.assert_allclose(small.near_events(traded), small.near_events(small.TRUTH))
    np.testing.assert_allclose(small.far_events(0.1, traded), small.far_events(0.1, small.TRUTH))


def test_appearance_peaks_at_the_first_oscillation_maximum():
    one_bin_each = np.hstack([np.eye(6), np.ones((6, 2))])
    signal = small.far_events(0.08, one_bin_each) - small.far_events(0, one_bin_each)
    far_over_near = signal.sum(axis=1) / small.near_events(one_bin_each).sum(axis=1)
    probability = far_over_near * small.NEAR_EVENTS / small.FAR_UNOSCILLATED_EVENTS
    assert small.ENERGIES[probability.argmax()] == pytest.approx(0.6)
    assert probability.max() == pytest.approx(0.04, rel=1e-3)
