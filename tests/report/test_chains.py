"""Both samplers are exact whatever model they are given."""

import math

import numpy as np
import pytest
from scipy import special, stats
from validating import NAMES, model, target

from nfconstraint import Flow, InputError
from nfconstraint.report import flow_metropolis, metropolis
from nfconstraint.training import read_chain

SAMPLERS = [metropolis, flow_metropolis]
QUIET = {"workers": 0, "seed": 1, "progress": False}


def wall_and_angle(x):
    """A Gaussian cut off beyond its peak, and an angle whose peak straddles the seam."""
    assert (x[:, 0] >= 0).all()
    assert (abs(x[:, 1]) <= np.pi).all()
    return -0.5 * (x[:, 0] + 0.7) ** 2 + 1.5 * np.cos(x[:, 1] - 2.8)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("periodic", [["angle"], []])
def test_a_poor_model_still_gives_the_exact_distribution(sampler, periodic):
    limits = {"lower": [0, -np.pi], "upper": [np.inf, np.pi]}
    likelihood = target(wall_and_angle, ["wall", "angle"], periodic=["angle"], **limits)
    # It has no wall, and without `periodic` its draws go more than once round the circle.
    angle = (
        {"lower": [None, -np.pi], "upper": [None, np.pi], "periodic": periodic} if periodic else {}
    )
    poor = Flow.from_gaussian([0.6, 2.0], np.diag([1.0, 5.0]), ["wall", "angle"], **angle)
    chain = sampler(poor, likelihood, 60_000, **QUIET)
    wall, turn = chain.points.reshape(-1, 2).T
    error = 4 / np.sqrt(chain.effective.min())
    assert chain.complaint is None
    assert chain.r_hat.max() < 1.03
    assert error < 0.1
    exact = stats.truncnorm(0.7, np.inf, loc=-0.7)
    assert wall.mean() == pytest.approx(exact.mean(), abs=0.5 * error)
    assert wall.std() == pytest.approx(exact.std(), abs=0.5 * error)
    resultant = special.i1(1.5) / special.i0(1.5)
    assert np.mean(np.exp(1j * (turn - 2.8))) == pytest.approx(resultant, abs=0.5 * error)
    assert chain.calls <= 60_000


@pytest.mark.parametrize("scale", [0.05, 20.0])
def test_the_walk_is_tuned_from_a_step_that_is_far_off(scale):
    chain = metropolis(model(covariance=scale**2 * np.eye(3)), target(), 16_000, **QUIET)
    assert chain.acceptance == pytest.approx(0.234, abs=0.03)


def test_many_walks_go_on_beside_a_wall_where_the_likelihood_raises():
    def log_likelihood(x):
        return math.log(x[0]) - x[0]

    flow = Flow.from_gaussian([1], [[2]], ["rate"], lower=0)
    rate = target(log_likelihood, ["rate"], start=[1], vectorized=False)
    chain = metropolis(flow, rate, 18_000, **QUIET)
    assert chain.failures > 0.2 * chain.calls
    assert chain.points.mean() == pytest.approx(2, abs=4 * np.sqrt(2 / chain.effective[0]))


def test_a_good_flow_is_the_far_cheaper_proposal():
    walk, drawn = (sampler(model(0.1), target(), 6000, **QUIET) for sampler in SAMPLERS)
    assert drawn.effective.min() > 5 * walk.effective.max()
    assert len(drawn.log_weights) == pytest.approx(0.95 * 6000, rel=0.02)


def test_a_chain_that_is_too_short_says_so():
    ridge = target(lambda x: -((x[:, 0] - x[:, 1]) ** 2) * 50 - (x**2).sum(axis=1) / 200)
    chain = metropolis(model(), ridge, 2000, **QUIET)
    assert "not converged" in chain.complaint


def test_workers_give_the_same_chain_and_its_file_reads_back(tmp_path):
    bounded = target(lower={"a": -9.0})
    chain = flow_metropolis(model(), bounded, 1000, **QUIET)
    shared = flow_metropolis(model(), bounded, 1000, **QUIET | {"workers": 1})
    np.testing.assert_array_equal(shared.points, chain.points)
    assert not np.isin(chain.points, model().sample(4000, seed=QUIET["seed"])).any()

    chain.save(tmp_path / "chain.npz")
    read = read_chain(tmp_path / "chain.npz")
    assert (read.names, read.parameters.lower[0]) == (tuple(NAMES), -9)
    for run, points, values in zip(read.runs, chain.points, chain.log_likelihood, strict=True):
        (piece,) = read.pieces(run)
        np.testing.assert_array_equal(piece.points, points)
        np.testing.assert_array_equal(piece.log_likelihood, values)
    with pytest.raises(InputError, match=r"must end in \.npz"):
        chain.save(tmp_path / "model.nfm")
