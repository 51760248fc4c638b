"""Validation of a unit Gaussian model against likelihoods with known answers."""

import numpy as np
import pytest
from batches import evaluated_draws
from scipy import stats

from nfconstraint import Flow
from nfconstraint.training import Target
from nfconstraint.training.proposals import Batch, Proposal
from nfconstraint.training.search.curvature import Peak
from nfconstraint.training.validation import complaint, pareto_k, validate

MODEL = Flow.from_gaussian([0.0], [[1.0]], ["x"]).model


def verdict(log_likelihood, draws=40_000, seed=0, best_fit=0.0, variance=1.0):
    target = Target(
        log_likelihood=lambda x: log_likelihood(x[:, 0]), names=["x"], start=[0], vectorized=True
    )
    proposal = Proposal(MODEL.density, 1, np.zeros((1, 1)), np.eye(1), [1.0], (0.75, 0.15, 0.1, 0))
    batch = evaluated_draws(target, proposal, draws, seed)
    peak = Peak(np.array([best_fit]), -log_likelihood(best_fit), np.array([[variance]]))
    return validate(MODEL, batch, [peak])


def shifted(x):
    return 7.0 + stats.norm.logpdf(x, loc=0.5)


def test_a_shifted_gaussian():
    found = verdict(shifted, best_fit=0.5, variance=2.0)
    assert found.ress == pytest.approx(np.exp(-0.25), abs=4 * found.ress_error)
    assert found.log_evidence == pytest.approx(7.0, abs=0.015)
    assert found.mode_shift == pytest.approx(0.5 / np.sqrt(2))
    assert found.gaussian_ress == pytest.approx(np.sqrt(3) / 2, abs=0.02)
    assert found.tail_error > 1
    assert complaint(found, 0.5) is None
    assert "rESS" in complaint(found, 0.9)


def test_the_stated_error_is_the_scatter():
    runs = [verdict(shifted, 2000, seed) for seed in range(60)]
    stated = np.mean([run.ress_error for run in runs])
    assert np.std([run.ress for run in runs]) == pytest.approx(stated, rel=0.3)


def test_mass_that_ress_cannot_see_is_found():
    found = verdict(
        lambda x: np.logaddexp(stats.norm.logpdf(x), stats.norm.logpdf(x, 5, 0.15) - 1),
        20_000,
        seed=1,
    )
    assert found.ress > 0.99
    assert "misses" in complaint(found, 0.5)


def test_mass_where_the_likelihood_is_zero_is_measured():
    found = verdict(lambda x: np.where(x < 1, stats.norm.logpdf(x), np.nan))
    assert found.excluded_mass == pytest.approx(stats.norm.sf(1), abs=0.01)
    assert "zero or NaN" in complaint(found, 0.5)


def verdict_on_the_draws_of_another(log_likelihood, log_q):
    points = np.random.default_rng(0).normal(size=(20_000, 1))
    x, plain = points[:, 0], np.zeros(len(points), int)
    batch = Batch(points, log_likelihood(x), None, stats.norm.logpdf(x), log_q(x), plain)
    return validate(MODEL, batch, [Peak(np.zeros(1), 0.0, np.eye(1))])


def test_excluded_mass_is_the_models_own_whichever_drew_the_points():
    found = verdict_on_the_draws_of_another(
        lambda x: np.where(x < 1, stats.norm.logpdf(x), -np.inf), shifted
    )
    assert found.excluded_mass == pytest.approx(stats.norm.sf(0.5), abs=0.015)


@pytest.mark.parametrize("overflow", [np.nan, -np.inf])
def test_a_model_that_overflows_at_some_draws_is_poor(overflow):
    found = verdict_on_the_draws_of_another(
        stats.norm.logpdf, lambda x: np.where(x < 2, stats.norm.logpdf(x), overflow)
    )
    assert "its rESS is 0.0%" in complaint(found, 0.5)


@pytest.mark.parametrize("k", [0.3, 0.9])
def test_pareto_k(k):
    runs = stats.genpareto.rvs(k, size=(8, 100_000), random_state=1)
    assert np.mean([pareto_k(np.log(weights)) for weights in runs]) == pytest.approx(k, abs=0.06)
