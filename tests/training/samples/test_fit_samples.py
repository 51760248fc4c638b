import numpy as np
import pytest
from sampled import autoregressive, metropolis, names, pulls, steps_of
from scipy import stats

import nfconstraint
from nfconstraint import Flow, Prior
from nfconstraint.errors import InputError, TrainingError
from nfconstraint.training import fit_samples
from nfconstraint.training.chain import Chain
from nfconstraint.training.readers import read_chain
from nfconstraint.training.samples import folds, models, rows, survey

MEAN = np.array([3.0, -2e-3, 500.0, 0.0])
SIGMA = np.array([0.5, 1e-4, 40.0, 1.0])
COVARIANCE = (0.6 + 0.4 * np.eye(4)) * np.outer(SIGMA, SIGMA)
FEW = 190
"""Too few rows for a flow."""


def gaussian(count=FEW, seed=1):
    base = np.random.default_rng(seed).normal(size=(count, 4))
    return MEAN + base @ np.linalg.cholesky(COVARIANCE).T, 77 - 0.5 * (base**2).sum(axis=1)


def fitted(points, **options):
    return fit_samples(points, names(np.shape(points)[-1]), progress=False, **options)


def notes(flow):
    return " ".join(flow.provenance["notes"])


def true_ress(flow, log_density):
    throws = flow.sample(20_000, seed=3)
    weights = np.exp(log_density(throws) - flow.log_prob(throws))
    return weights.mean() ** 2 / np.mean(weights**2)


@pytest.mark.parametrize("stored_as", [1.0, -1.0, -2.0, 2.0])
@pytest.mark.parametrize("seed", [1, 2])
def test_values_in_any_usual_convention_give_the_exact_gaussian(stored_as, seed):
    points, values = gaussian(seed=seed)
    flow = fitted(points, log_likelihood=stored_as * values)
    np.testing.assert_allclose((flow.mode - MEAN) / SIGMA, 0, atol=1e-5)
    np.testing.assert_allclose(flow.covariance, COVARIANCE, rtol=1e-5)
    assert flow.validation.ress == pytest.approx(1)
    assert ("converted" in notes(flow)) == (stored_as != 1)


WRONG = {
    "tempered": lambda points, values: 0.68 * values,
    "tilted": lambda points, values: values + 0.7 * points[:, 3],
    "shuffled": lambda points, values: values[::-1],
    "noisy": lambda points, values: values + np.random.default_rng(5).normal(size=FEW),
    "constant": lambda points, values: 0 * values,
}


@pytest.mark.parametrize("fault", WRONG)
def test_values_that_do_not_belong_leave_the_model_of_the_points(fault):
    points, values = gaussian()
    flow = fitted(points, log_likelihood=WRONG[fault](points, values), burn_in=0)
    assert "values were not used" in notes(flow)
    assert flow.validation.ress is None
    np.testing.assert_allclose(flow.mode, points.mean(axis=0))


def test_a_hidden_jacobian_is_noticed():
    points = np.random.default_rng(1).gamma(6.0, size=(FEW, 3))
    values = stats.gamma.logpdf(points, 6.0).sum(axis=1) + np.log(points).sum(axis=1)
    flow = fitted(points, log_likelihood=values)
    assert flow.provenance["fitted_to"] == "points"
    np.testing.assert_allclose(flow.sample(20_000, 1).mean(axis=0), points.mean(axis=0), atol=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_a_chain_cut_down_gives_its_marginal_and_no_ress(seed):
    points, values = gaussian(seed=seed)
    flow = fitted(points[:, :3], log_likelihood=values)
    assert flow.validation.ress is None
    np.testing.assert_allclose(np.sqrt(np.diag(flow.covariance)), SIGMA[:3], rtol=0.18)


def test_importance_weights_are_applied():
    points, _ = gaussian()
    flow = fitted(points, weights=np.exp(0.5 * points[:, 3]), burn_in=0)
    expected = np.average(points, axis=0, weights=np.exp(0.5 * points[:, 3]))
    np.testing.assert_allclose(flow.mode, expected)


def test_a_gaussian_with_bounds_has_the_moments_of_the_samples():
    rng = np.random.default_rng(1)
    wall, flat = abs(rng.normal(size=FEW)), rng.uniform(2, 3, FEW)
    points = np.c_[wall, flat, wall + rng.normal(size=FEW)]
    flow = fitted(points, lower=[0, 2, None], upper={"x1": 3}, burn_in=0)
    throws, sigma = flow.sample(50_000, seed=1), points.std(axis=0)
    np.testing.assert_allclose((throws.mean(axis=0) - points.mean(axis=0)) / sigma, 0, atol=0.03)
    np.testing.assert_allclose(throws.std(axis=0), sigma, rtol=0.06)


def test_an_angle_may_straddle_the_ends_of_its_range():
    points = np.random.default_rng(1).vonmises(3.0, 6.0, (FEW, 1))
    flow = fitted(points, lower=-np.pi, upper=np.pi, periodic=["x0"])
    assert true_ress(flow, lambda x: 6 * np.cos(x[:, 0] - 3.0)) > 0.9


def test_few_samples_for_many_parameters_do_better_than_their_plain_covariance():
    points, fresh = np.split(np.random.default_rng(1).normal(size=(2150, 50)), [150])
    plain = stats.multivariate_normal(points.mean(axis=0), np.cov(points.T))
    flow = fitted(points)
    assert flow.log_prob(fresh).mean() > plain.logpdf(fresh).mean() + 5
    assert "may be wrong by" in notes(flow)


def test_a_starting_gaussian_is_used_only_if_the_samples_bear_it_out():
    covariance = 0.95 ** abs(np.subtract.outer(range(40), range(40)))
    truth = Flow.from_gaussian(np.zeros(40), covariance, names(40))
    points = truth.sample(150, seed=1)
    flow = fitted(points, log_likelihood=truth.log_prob(points), start=truth)
    np.testing.assert_allclose(flow.covariance, covariance)
    shifted = Flow.from_gaussian(np.ones(40), covariance, names(40))
    assert abs(fitted(points, start=shifted).mode).max() < 0.35


def test_rows_that_do_not_fit_in_memory_still_count(monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROWS", 180)
    points, _ = gaussian(20_000)
    flow = fitted(points, burn_in=0)
    np.testing.assert_allclose((flow.mode - points.mean(axis=0)) / SIGMA, 0, atol=0.005)
    np.testing.assert_allclose(flow.covariance, np.cov(points.T), rtol=0.01)


def test_held_out_rows_are_whole_stretches():
    found = survey(Chain.from_arrays(autoregressive(20_000, 2, 0.95, 1), names(2)), 0)
    parts = folds.split(found)
    assert not set(parts.fitted.row) & set(parts.unfitted.row)
    ends = np.flatnonzero(np.diff(parts.held_out.row, prepend=-5, append=10**6) > 1)
    assert np.diff(ends).min() > 15 * 39  # 39 steps make one effective sample


def test_what_was_dropped_is_said_and_the_prior_follows(capsys, tmp_path):
    points, _ = gaussian()
    table = {"a": points[:, 0], "fixed": np.ones(FEW), "b": points[:, 3]}
    prior = Prior(["a", "fixed"], [3.0, 0.0], [[1.0, 0.5], [0.5, 1.0]])
    fit_samples(table, prior=prior).save(tmp_path / "model.nfm")
    flow = nfconstraint.load(tmp_path / "model.nfm")
    assert flow.names == ("a", "b")
    assert "Dropped as constant: 'fixed'." in capsys.readouterr().err
    assert "Dropped as constant: 'fixed'." in notes(flow)
    assert (flow.prior.mean.item(), flow.prior.covariance.item()) == pytest.approx((3.5, 0.75))


def test_an_unconverged_chain_is_refused():
    with pytest.raises(TrainingError, match="has not converged"):
        fitted(np.cumsum(np.random.default_rng(1).normal(size=(5000, 3)), axis=0))


def test_a_model_that_plainly_misses_the_samples_is_refused(monkeypatch):
    monkeypatch.setattr(models, "LEAST_FOR_A_FLOW", np.inf)
    points = np.random.default_rng(1).gumbel(size=(20_000, 1)) * [3.0] - 50
    with pytest.raises(TrainingError, match=r"2\.5% quantile of 'x0' differs") as caught:
        fitted(points)
    assert caught.value.flow.validation.worst_pull > 6


def test_bad_arguments_are_named():
    points, _ = gaussian()
    with pytest.raises(InputError, match="give names="):
        fit_samples(points)
    with pytest.raises(InputError, match="brings its own"):
        fit_samples(Chain.from_arrays(points, names(4)), weights=np.ones(FEW))
    with pytest.raises(InputError, match="lacks 'x1'"):
        fitted(points, start=Flow.from_gaussian([0.0], [[1.0]], ["x0"]))
    with pytest.raises(InputError, match="varies continuously"):
        fitted(np.ones((100, 2)))


def banana_on_a_wall(x):
    a, b, c = np.moveaxis(x, -1, 0)
    return np.where(c < 0, -np.inf, -0.5 * (a**2 + ((b - 0.5 * a**2) / 0.5) ** 2 + (c - 0.3) ** 2))


def test_a_metropolis_chain_with_its_chi2_gives_a_faithful_flow():
    start, rng = np.array([6.0, -5.0, 9.0]), np.random.default_rng(1)
    points, values = metropolis(banana_on_a_wall, start, 0.8 * np.eye(3), 20_000, rng)
    flow = fitted(points, log_likelihood=-2 * values)
    assert flow.lower.tolist() == [-np.inf, -np.inf, 0]
    assert true_ress(flow, banana_on_a_wall) > 0.98
    assert flow.validation.ress > 0.98
    assert flow.validation.gaussian_ress < 0.8
    assert flow.validation.gaussian_gain > 2 * flow.validation.gaussian_gain_error > 0
    assert 100 < flow.validation.effective_samples < 2000


def test_points_alone_give_separate_modes_their_shares():
    rng = np.random.default_rng(1)
    side = np.where(rng.random(4000) < 0.75, 1.0, -1.0)
    points = np.c_[2.5e-3 * side, side] + rng.normal(size=(4000, 2)) * [5e-5, 1.0]
    flow = fitted(points)
    throws = flow.sample(20_000, seed=1)
    assert np.mean(throws[:, 0] > 0) == pytest.approx(0.75, abs=0.03)
    assert np.mean(abs(throws[:, 0]) < 2e-3) < 1e-3
    assert abs(pulls(flow, points[None])).max() < 3.5


@pytest.mark.parametrize(
    ("file", "size", "fitted_to"),
    [
        ("DES_shear.1.txt", 15, "values"),
        ("eight_schools-eight_schools_noncentered.json.zip", 10, "points"),
        ("eight_schools_output1.csv", 10, "points"),
    ],
)
def test_public_chains_are_reproduced(shared, file, size, fitted_to):
    chain = read_chain(shared / "data/chains" / file)
    flow = fit_samples(chain, progress=False)
    assert (len(flow.names), flow.provenance["fitted_to"]) == (size, fitted_to)
    assert abs(pulls(flow, steps_of(chain, flow.names))).max() < 3.5
