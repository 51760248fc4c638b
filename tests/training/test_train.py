"""Whole trainings, on likelihoods whose integrals and quantiles are known."""

import os
import threading

import numpy as np
import pytest
from scipy import special, stats

import nfconstraint
from nfconstraint import InputError, TrainingError
from nfconstraint.training import Target, train


def score(flow, nll, log_integral):
    """rESS and coverage, by plain NumPy."""
    draws = flow.sample(40_000, seed=5)
    weights = np.exp(-nll(draws) - flow.log_prob(draws) - log_integral)
    return weights.mean() ** 2 / np.mean(weights**2), weights.mean()


def skewed(x):
    """A gamma variable in tiny units, and a Gaussian in large ones that follows its square."""
    shape, follower = x[..., 0] * 1e4, x[..., 1] / 1e3
    return 1e5 - stats.gamma.logpdf(shape, 9) + 0.5 * (follower - shape**2 / 40) ** 2


def skewed_target(nll=skewed):
    return Target(nll=nll, names=["a", "b"], start=[5e-4, 0], lower={"a": 0}, vectorized=True)


SKEWED_INTEGRAL = -1e5 + np.log(0.1 * np.sqrt(2 * np.pi))


@pytest.fixture(scope="module")
def counted_run():
    sizes = []
    target = skewed_target(lambda x: sizes.append(len(x)) or skewed(x))
    return train(target, max_calls=4000, workers=0, seed=1, progress=False), sum(sizes)


def test_the_saved_model_matches_the_likelihood_out_to_its_tails(counted_run, tmp_path):
    counted_run[0].save(tmp_path / "model.nfm")
    flow = nfconstraint.load(tmp_path / "model.nfm")
    ress, coverage = score(flow, skewed, SKEWED_INTEGRAL)
    assert ress > 0.995
    assert coverage == pytest.approx(1, abs=0.003)
    assert flow.validation.ress == pytest.approx(ress, abs=0.005)
    assert flow.validation.gaussian_ress < 0.5
    assert flow.validation.log_evidence == pytest.approx(SKEWED_INTEGRAL, abs=0.01)
    np.testing.assert_allclose(flow.mode, [8e-4, 1600], rtol=0.01)
    shapes = stats.gamma.ppf(stats.norm.cdf([-3, 3, 4]), 9)
    ridge = np.c_[shapes / 1e4, shapes**2 / 40 * 1e3]
    found = flow.log_prob(flow.mode) - flow.log_prob(ridge)
    true = skewed(ridge) - skewed(np.array([8e-4, 1600]))
    np.testing.assert_allclose(np.sqrt(2 * found), np.sqrt(2 * true), atol=0.05)


def test_every_call_is_counted_and_within_the_budget(counted_run):
    flow, calls = counted_run
    assert flow.provenance["calls"] == calls <= 4000


def test_in_process_the_seed_decides_the_model_and_progress_is_shown(counted_run, capsys):
    again = train(skewed_target(), max_calls=4000, workers=0, seed=1)
    np.testing.assert_array_equal(again.sample(9, seed=1), counted_run[0].sample(9, seed=1))
    shown = capsys.readouterr()
    assert not shown.out
    assert "of at most 4,000 calls, rESS" in shown.err


def test_workers_run_a_closure_in_other_processes(tmp_path):
    def nll(x):
        (tmp_path / str(os.getpid())).touch()
        shape = x[:, 0] * 1e4
        return 1e5 - stats.gamma.logpdf(shape, 9) + 0.5 * (x[:, 1] / 1e3 - shape**2 / 40) ** 2

    flow = train(skewed_target(nll), max_calls=4000, workers=2, seed=1, progress=False)
    assert score(flow, skewed, SKEWED_INTEGRAL)[0] > 0.99
    callers = {int(path.name) for path in tmp_path.iterdir()}
    assert len(callers) == 2
    for caller in callers:  # neither is this process, and neither is left running
        with pytest.raises(ProcessLookupError):
            os.kill(caller, 0)


def test_two_peaks_an_angle_a_wall_and_a_flat_range():
    def nll(x):
        peaks = np.logaddexp(
            np.log(0.8) + stats.norm.logpdf(x[:, 0], -4, 0.5),
            np.log(0.2) + stats.norm.logpdf(x[:, 0], 4, 0.8),
        )
        return -peaks - 2 * np.cos(x[:, 1] - 3) + 3 * x[:, 2]

    bounds = {"lower": [None, -np.pi, 0, -1], "upper": [None, np.pi, None, 1]}
    names = ["mass", "phase", "rate", "flat"]
    target = Target(
        nll=nll, names=names, start=[3, 0, 1, 0], periodic=["phase"], vectorized=True, **bounds
    )
    flow = train(target, max_calls=6000, workers=0, seed=1, progress=False)
    ress, coverage = score(flow, nll, np.log(2 * np.pi * special.i0(2) / 3 * 2))
    assert ress > 0.99
    assert coverage == pytest.approx(1, abs=0.01)
    assert np.mean(flow.sample(40_000, seed=1)[:, 0] > 0) == pytest.approx(0.2, abs=0.01)
    assert flow.mode[2] == 0


def test_products_of_linear_parameters_are_learned_from_gradients():
    size = 24

    def both(x):
        """The last parameter follows a sum of products of the others."""
        left, right = x[:, : size // 2 - 1], x[:, size // 2 : -1]
        pull = x[:, -1] - 0.15 * (left * right).sum(axis=1)
        gradient = x.copy()
        gradient[:, : size // 2 - 1] -= 0.15 * pull[:, None] * right
        gradient[:, size // 2 : -1] -= 0.15 * pull[:, None] * left
        gradient[:, -1] = pull
        return 0.5 * (x[:, :-1] ** 2).sum(axis=1) + 0.5 * pull**2, gradient

    names = [f"p{i}" for i in range(size)]
    target = Target(
        nll=both,
        gradient=True,
        names=names,
        start=np.ones(size),
        vectorized=True,
        nonlinear=["p11"],
    )
    flow = train(target, max_calls=6000, workers=0, seed=1, progress=False)
    ress, coverage = score(flow, lambda x: both(x)[0], size / 2 * np.log(2 * np.pi))
    assert flow.provenance["nonlinear"] == ["p11"]
    assert flow.validation.gaussian_ress < 0.85 < 0.95 < ress
    assert coverage == pytest.approx(1, abs=0.01)


def test_a_region_that_no_box_describes_gets_little_mass():
    def nll(x):
        return np.where(x.sum(axis=1) < 1, 0.5 * (x**2).sum(axis=1), np.inf)

    target = Target(nll=nll, names=["a", "b"], start=[-1, -1], vectorized=True)
    flow = train(target, max_calls=8000, workers=0, seed=1, progress=False)
    beyond = np.mean(flow.sample(40_000, seed=1).sum(axis=1) > 1)
    assert beyond < 0.03  # the Gaussian has 24% there
    assert flow.validation.excluded_mass == pytest.approx(beyond, abs=0.015)
    assert score(flow, nll, np.log(2 * np.pi * stats.norm.cdf(0.5**0.5)))[1] == pytest.approx(
        1, abs=0.02
    )


def test_a_poor_model_is_an_error():
    def nll(x):
        return 0.5 * x[:, 0] ** 2 + np.where(abs(x[:, 0]) > 0.6, 3 * np.sin(300 * x[:, 0]) + 3, 0)

    target = Target(
        nll=nll, names=["x"], best_fit=[0], covariance=[[1]], vectorized=True, lower=-2, upper=2
    )
    with pytest.raises(TrainingError, match=r"not good enough.*min_ress=0\.9") as caught:
        train(target, max_calls=1000, workers=0, seed=1, min_ress=0.9, progress=False)
    assert caught.value.flow.validation.ress < 0.9


@pytest.mark.parametrize(
    ("nll", "error", "message"),
    [
        (lambda x: 1 / 0, TrainingError, "raised ZeroDivisionError: division by zero .at x=1"),
        (lambda x: os._exit(3), TrainingError, "worker process died"),
        (threading.Lock().acquire, InputError, "cannot be sent to worker processes.*workers=0"),
    ],
)
def test_failures_in_workers(nll, error, message):
    with pytest.raises(error, match=message):
        train(Target(nll=nll, names=["x"], start=[1]), workers=1, progress=False)


@pytest.mark.parametrize(
    "options", [{"max_calls": 10}, {"workers": -1}, {"seed": 1.5}, {"min_ress": 95}]
)
def test_bad_options(options):
    with pytest.raises(InputError, match=next(iter(options))):
        train(skewed_target(), **options)


def test_a_path_as_first_data_points_to_its_reader(tmp_path):
    with pytest.raises(InputError, match="read_chain opens a file"):
        train(skewed_target(), workers=0, first_data=tmp_path / "chain.csv")
