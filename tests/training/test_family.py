"""The map from the optimiser's variables to a model, and the draws made from it."""

from dataclasses import replace

import numpy as np
import pytest
from batches import evaluated_draws
from scipy import stats

from nfconstraint.parameters import Parameters
from nfconstraint.training import Target
from nfconstraint.training.learning.buffer import Buffer
from nfconstraint.training.learning.family import Family
from nfconstraint.training.proposals import Kind, Proposal, draw
from nfconstraint.training.search.curvature import Peak

NAMES = [f"p{i}" for i in range(8)]


def random_peak(rng):
    factor = 10 ** rng.uniform(-2, 2, (8, 1)) * (np.eye(8) + 0.3 * rng.normal(size=(8, 8)))
    return Peak(factor @ rng.normal(0, 3, 8), 0.0, factor @ factor.T)


@pytest.mark.parametrize("nonlinear", [[], [5, 2, 6], list(range(8))])
def test_the_untrained_model_is_the_post_fit_gaussian(nonlinear):
    rng = np.random.default_rng(0)
    peak = random_peak(rng)
    family = Family(Parameters(NAMES), [peak], nonlinear)
    pulls = rng.normal(size=(20, 8))
    expected = stats.multivariate_normal(cov=peak.correlation).logpdf(pulls)
    found = family.density(family.initial(rng)).log_prob(peak.point + pulls * peak.sigma)
    np.testing.assert_allclose(found, expected - np.log(peak.sigma).sum(), atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_any_variables_give_a_valid_file_with_the_density_that_was_trained(seed):
    rng = np.random.default_rng(seed)
    peak = random_peak(rng)
    lower = {"p1": peak.point[1] - peak.sigma[1], "p4": peak.point[4] - 2 * peak.sigma[4]}
    parameters = Parameters(NAMES, lower, {"p4": peak.point[4] + 3 * peak.sigma[4]}, ["p4"])
    family = Family(parameters, [peak, replace(peak, point=peak.point + peak.sigma)], [6])
    variables = {k: v + 0.1 * rng.normal(size=v.shape) for k, v in family.initial(rng).items()}
    architecture, weights = family.stored(variables)
    architecture.check(parameters, weights)
    points = family.density(variables).from_base(rng.normal(size=(50, 8)))
    working = family.working_density(variables).log_prob(family.to_working(points))
    stored = family.density(variables).log_prob(points)
    np.testing.assert_allclose(stored, working - np.log(family.unit).sum(), atol=1e-8)


def test_a_batch_carries_the_density_that_it_was_drawn_from():
    peak = Peak(np.zeros(2), 0.0, np.eye(2))
    family = Family(Parameters(["a", "b"]), [peak], [0])
    density = family.density(family.initial(np.random.default_rng(0)))
    proposal = Proposal(density, 1, np.zeros((1, 2)), np.eye(2), [0.5, 0.5], (0.5, 0.5, 0, 0))
    target = Target(nll=lambda x: x[:, 0], names=["a", "b"], start=[0, 0], vectorized=True)
    batch = evaluated_draws(target, proposal, 4000, seed=1)
    for kind, width in [(Kind.PLAIN, 1.0), (Kind.WIDE, proposal.widening)]:
        points = batch.points[batch.kind == kind]
        expected = stats.norm.logpdf(points, scale=[width, 1]).sum(axis=1)
        np.testing.assert_allclose(batch.log_proposal[batch.kind == kind], expected, atol=1e-9)
        assert points[:, 0].std() == pytest.approx(width, rel=0.05)
    np.testing.assert_array_equal(batch.log_likelihood, -batch.points[:, 0])


def test_the_buffer_drops_its_oldest_rows():
    buffer = Buffer(5)
    for start in (0, 3, 6):
        buffer.push({"n": np.arange(start, start + 3)})
    assert sorted(buffer.all()["n"]) == [4, 5, 6, 7, 8]
    assert set(buffer.draw((200,), np.random.default_rng(0))["n"]) == {4, 5, 6, 7, 8}


def test_profile_draws_reach_the_saddle_between_two_peaks():
    peaks = [Peak(np.array([centre]), 0.0, np.eye(1)) for centre in (-5.0, 5.0)]
    family = Family(Parameters(["a"]), peaks, [0])
    density = family.density(family.initial(np.random.default_rng(0)))
    proposal = Proposal(density, 1, np.zeros((2, 1)), np.eye(1), [1.0], (0, 0, 1, 0))
    # Each peak's draws spread evenly over ±6σ, so about a sixth of them lie within ±1.
    assert np.mean(abs(draw(proposal, 4000, seed=1).points) < 1) == pytest.approx(1 / 6, abs=0.04)
