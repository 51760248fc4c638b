"""A model of splines and ReLU networks in the adapters. test_onnx.py has it too."""

import jax
import numpy as np
import pyhf
import pytest
from iminuit.cost import NormalConstraint
from models import random_flow
from scipy import optimize, special, stats

from nfconstraint import NFConstraint, load
from nfconstraint.adapters import jax as on_jax
from nfconstraint.adapters.pyhf import Workspace
from nfconstraint.adapters.throws import write_throws
from nfconstraint.reshape.integral import marginal_cost
from nfconstraint.reshape.part import split
from nfconstraint.reshape.restrict import restrict


@pytest.fixture(scope="module")
def flow():
    return random_flow("splines")


def lowest(function, start):
    """By a method that needs no smoothness."""
    options = {
        "xatol": 1e-3,
        "fatol": 1e-5,
        "initial_simplex": start + 0.3 * np.eye(len(start) + 1, len(start)),
    }
    return optimize.minimize(function, start, method="Nelder-Mead", options=options).fun


@pytest.mark.parametrize("case", ["alone", "pulled", "tight", "fixed", "toy"])
def test_hesse_is_within_five_percent_of_minos(flow, case):
    constraint, sigma = NFConstraint(flow), np.sqrt(np.diag(flow.covariance))
    width = sigma[:1] * (0.1 if case == "tight" else 1.0)
    far = (
        NormalConstraint(["p0"], flow.mode[:1] + sigma[:1], width)
        if case in ("pulled", "tight")
        else None
    )
    fit = (constraint.toy(seed=3) if case == "toy" else constraint).minuit(far)
    fit.fixed["p3"] = case == "fixed"
    fit.migrad().hesse().minos()
    assert fit.valid
    assert fit.accurate
    for name, error in fit.merrors.items():
        assert error.is_valid
        assert fit.errors[name] == pytest.approx((error.upper - error.lower) / 2, rel=0.05)
    if case == "alone":
        np.testing.assert_allclose(fit.errors, sigma, rtol=0.03)
    if case == "pulled":
        best = np.array(fit.values)
        assert lowest(fit.fcn, best) == pytest.approx(fit.fval, abs=0.005)
        end = best[4] + fit.merrors["p4"].upper
        rise = lowest(lambda x: fit.fcn([*x, end]), best[:4]) - fit.fval
        assert rise == pytest.approx(1, abs=0.02)


def test_jax(flow):
    points = flow.sample(50, seed=1)
    with jax.enable_x64():
        values, gradients = jax.vmap(jax.value_and_grad(on_jax.log_prob(flow)))(points)
        again = on_jax.from_base(flow)(on_jax.to_base(flow)(points))
    np.testing.assert_allclose(values, flow.log_prob(points), rtol=1e-12)
    step = 1e-7 * np.arange(1, 6)
    changes = flow.log_prob(points + step) - flow.log_prob(points - step)
    np.testing.assert_allclose(np.asarray(gradients) @ step, changes / 2, atol=1e-12)
    np.testing.assert_allclose(again, points, atol=1e-10)


def test_throws_follow_the_density(flow, tmp_path):
    flow.save(tmp_path / "model.nfm")
    write_throws(load(tmp_path / "model.nfm"), tmp_path / "throws.csv", 4000, seed=1)
    throws = np.genfromtxt(tmp_path / "throws.csv", delimiter=",", names=True)
    wide = stats.multivariate_t(flow.mode, 1.5 * flow.covariance, df=6, seed=1)
    points = wide.rvs(40_000)
    weights = np.exp(flow.log_prob(points) - wide.logpdf(points))
    assert weights.mean() == pytest.approx(1, abs=0.03)
    for name, column in zip(flow.names, points.T, strict=True):
        below = column < np.quantile(throws[name], 0.2)
        assert np.average(below, weights=weights) == pytest.approx(0.2, abs=0.025)


def test_a_pyhf_fit_is_that_of_the_same_sum_by_hand(flow, tmp_path):
    flow.save(tmp_path / "model.nfm")
    constraint = {"name": "nd", "type": "nfconstraint", "data": {"file": "model.nfm"}}
    shape = {"name": "p0", "type": "histosys", "data": {"hi_data": [56, 42], "lo_data": [44, 38]}}
    samples = [
        {
            "name": "s",
            "data": [2, 12],
            "modifiers": [{"name": "mu", "type": "normfactor", "data": None}],
        },
        {"name": "b", "data": [50, 40], "modifiers": [constraint, shape]},
    ]
    spec = {
        "channels": [{"name": "far", "samples": samples}],
        "observations": [{"name": "far", "data": [60, 55]}],
        "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }

    def by_hand(x):
        rates = x[0] * np.array([2, 12]) + [50, 40] + x[1] * np.array([6, 2])
        return -2 * (stats.poisson.logpmf([60, 55], rates).sum() + flow.log_prob(x[1:]))

    workspace = Workspace(spec, base_dir=tmp_path)
    model = workspace.model()
    found = dict(
        zip(model.config.par_names, pyhf.infer.mle.fit(workspace.data(model), model), strict=True)
    )
    best = np.array([found[name] for name in ("mu", *flow.names)])
    assert by_hand(best) == pytest.approx(lowest(by_hand, best), abs=0.01)
    assert 0 < pyhf.infer.hypotest(3.0, workspace.data(model), model) < 0.05


def test_reshaping_without_a_refit(flow):
    points, backwards = flow.sample(5, seed=1), flow.names[::-1]
    np.testing.assert_allclose(
        flow.marginal(backwards).log_prob(points[:, ::-1]), flow.log_prob(points)
    )
    np.testing.assert_allclose(flow.rename({"p0": "a"}).log_prob(points), flow.log_prob(points))
    np.testing.assert_allclose(flow.gaussian().covariance, flow.covariance)


def test_what_a_marginal_is_refitted_to_against_quadrature(flow):
    kept, points = [1, 2, 3, 4], flow.sample(10, seed=1)
    estimate = marginal_cost(flow.model, [restrict(p, kept) for p in split(flow.model)], kept)
    grid = np.repeat(points[:, None], 2000, axis=1)
    grid[..., 0] = np.linspace(-10, 10, 2000)
    expected = -special.logsumexp(flow.log_prob(grid.reshape(-1, 5)).reshape(10, -1), axis=1)
    assert np.ptp(estimate.cost(points[:, kept])[0] - expected) < 0.05
