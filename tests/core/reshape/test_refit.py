"""Operations that train, against the same operation on the true likelihood."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from models import random_flow
from scipy import optimize, special, stats

from nfconstraint import Flow, InputError, Prior, TrainingError, load
from nfconstraint.assembly import assemble
from nfconstraint.layers import Affine, Bend
from nfconstraint.reshape import refit
from nfconstraint.reshape.estimate import Estimate, pilots
from nfconstraint.reshape.part import join, split
from nfconstraint.reshape.sections import profile_cost
from nfconstraint.training import Target, train

# Each detector's efficiency is correlated with the other's only through the flux.
FACTOR = 0.15 * np.array([[1, 0, 0, 0], [0.3, 1, 0, 0], [0.4, 0, 0.6, 0], [-0.3, 0, 0, 0.8]])
PRIOR = Prior(["flux", "dial", "near", "other"], np.ones(4), FACTOR @ FACTOR.T)
DATA = {"near": ([0.9, -0.2], [1.15, 0.95]), "other": ([0.5, 0.1], [1.0, 1.1])}


def data_nll(detector, flux, dial, efficiency):
    predictions = (flux * efficiency * (1 + k * (dial**3 - 1) / 2) for k in DATA[detector][0])
    return (
        sum(((p - d) / 0.12) ** 2 for p, d in zip(predictions, DATA[detector][1], strict=True)) / 2
    )


def prior_nll(prior, points):
    return -stats.multivariate_normal(prior.mean, prior.covariance).logpdf(points)


def true_nll(points, detector="near", prior=None):
    prior = prior or PRIOR.marginal(["flux", "dial", detector])
    return data_nll(detector, *np.moveaxis(points, -1, 0)) + prior_nll(prior, points)


@cache
def trained(detector):
    names = ["flux", "dial", detector]
    target = Target(
        nll=lambda x: true_nll(x, detector), names=names, start=[1] * 3, vectorized=True
    )
    flow = train(target, max_calls=8000, workers=0, seed=1, progress=False)
    return flow.with_prior(PRIOR.marginal(names))


def assert_same_shape(flow, points, true_cost, tolerance=0.05):
    """Every point is at the same number of σ from the best, on the flow and in truth."""
    truth, found = true_cost - true_cost.min(), -flow.log_prob(points)
    found -= found[np.argmin(truth)]
    chosen = (truth > 0.4) & (truth < 4.5)
    assert chosen.sum() > 5
    assert abs(np.sqrt(2 * found[chosen]) - np.sqrt(2 * truth[chosen])).max() < tolerance


def assert_same_fit(flow, nll):
    best = optimize.minimize(nll, flow.mode, method="Nelder-Mead", tol=1e-8).x
    assert abs((flow.mode - best) / np.sqrt(np.diag(flow.covariance))).max() < 0.05
    points = np.vstack([best, flow.sample(200, seed=1)])
    assert_same_shape(flow, points, nll(points))


def last_of(flow, names):
    """The parameter that is last in the autoregressive order, whose marginal is never exact."""
    order = flow.model.architecture.components[0].order
    return next(flow.names[i] for i in reversed(order) if flow.names[i] in names)


@pytest.mark.parametrize("operation", ["marginal", "profile"])
def test_a_subset_of_a_trained_flow(operation, tmp_path):
    flow = trained("near")
    name = last_of(flow, ["flux", "near"])
    getattr(flow, operation)([name]).save(tmp_path / "subset.nfm")
    result, axis = load(tmp_path / "subset.nfm"), np.linspace(0.2, 1.9, 200)
    grid = np.stack(np.meshgrid(axis[::2], axis, axis, indexing="ij"), axis=-1)
    costs = true_nll(np.roll(grid, flow.names.index(name), axis=-1)).reshape(100, -1)
    truth = costs.min(axis=1) if operation == "profile" else -special.logsumexp(-costs, axis=1)
    assert_same_shape(result, axis[::2, None], truth)
    assert result.validation.reference == f"the {operation} of its parent"
    assert result.validation.reference_error < 0.1
    (step,) = result.provenance["operations"]
    assert step["parent_validation"]["ress"] == flow.validation.ress != result.validation.ress
    assert result.prior.names == (name,)


def test_a_condition_on_a_trained_flow():
    result = trained("near").condition({"near": 0.9})
    assert_same_fit(result, lambda x: true_nll(np.insert(x, 2, 0.9, axis=-1)))


def test_a_combination_of_trained_flows_is_the_joint_fit():
    def joint(x):
        flux, dial, near, other = x.T
        data = data_nll("near", flux, dial, near) + data_nll("other", flux, dial, other)
        return data + prior_nll(PRIOR, x)

    result = trained("near").combine(trained("other"))
    assert_same_fit(result, joint)
    np.testing.assert_allclose(result.prior.covariance, PRIOR.covariance, atol=1e-12)


def test_a_new_prior_on_a_trained_flow():
    new = Prior(["flux", "dial", "near"], [1.05, 0.95, 1], np.diag([0.15, 0.2, 0.08]) ** 2)
    assert_same_fit(trained("near").replace_prior(new), lambda x: true_nll(x, prior=new))


def test_a_gaussian_that_loses_a_bound_in_its_bulk():
    flow = Flow.from_gaussian([0, 0], [[1, 0.8], [0.8, 1]], ["a", "b"], lower={"b": 0})
    axis = np.linspace(-2, 4, 61)
    assert_same_shape(flow.marginal("a"), axis[:, None], -stats.skewnorm.logpdf(axis, 0.8 / 0.6))


@pytest.mark.parametrize("kind", ["mixture", "periodic"])
def test_a_condition_keeps_separate_modes_and_angles(kind):
    flow = random_flow(kind, 4)
    result, axis = flow.condition({"p0": 0.5, "p1": 0, "p2": 0}), np.linspace(-8, 8, 81)
    truth = flow.log_prob({"p0": 0.5, "p1": 0, "p2": 0, "p3": axis})
    assert result.periodic == flow.periodic
    assert_same_shape(result, axis[:, None], -truth)


def test_a_refit_starts_in_a_mode_too_low_for_any_throw():
    main, other = (
        split(Flow.from_gaussian(mean, np.eye(3), list("abc")).model)[0]
        for mean in ([0, 0, 0], [9, -12, 2])
    )
    model = assemble(main.parameters, *join([main, replace(other, log_share=-10.0)]))
    modes, depths = refit._modes(profile_cost(model, [0, 1]))
    assert modes == pytest.approx(np.array([[0, 0], [9, -12]]), abs=0.01)
    assert depths[1] - depths[0] == pytest.approx(10, abs=1e-3)


@pytest.mark.parametrize(
    ("centres", "widths", "depths"),
    [
        ([0, -8, 8], [1, 1, 1], [0, 2, 2.1]),
        ([0, -8, 8], [1, 1, 1], [0, 0.05, 0.1]),
        ([0, -6, 6, 9, -9, 12, -12], [1] + [0.01] * 6, [0, 1, 1.5, 2, 2.5, 3, 3.5]),
    ],
    ids=["twins around a deeper one", "three alike", "narrow"],
)
def test_a_refit_starts_in_every_component_that_is_a_mode(centres, widths, depths):
    parts = [
        replace(split(Flow.from_gaussian([c], [[w**2]], ["x"]).model)[0], log_share=np.log(w) - d)
        for c, w, d in zip(centres, widths, depths, strict=True)
    ]

    def cost(x):
        pulls = (x - centres) / widths
        terms = -(pulls**2 / 2 + depths)
        slope = (special.softmax(terms, axis=-1) * pulls / widths).sum(axis=-1, keepdims=True)
        return -special.logsumexp(terms, axis=-1), slope

    model = assemble(parts[0].parameters, *join(parts))
    modes, _ = refit._modes(Estimate.over(model, [0], cost, 0))
    assert np.sort(modes[:, 0]) == pytest.approx(sorted(centres), abs=0.02)


def test_a_refit_starts_in_a_small_mode_that_has_no_component_of_its_own():
    # Two bends move the thousandth of a unit Gaussian that lies beyond 3.1 out to 23.
    (part,) = split(Flow.from_gaussian([0], [[1.98**2]], ["x"]).model)
    bends = [
        (Bend(size=1), {"strength": np.r_[s], "centre": np.r_[c], "width": np.r_[0.01]})
        for s, c in [(-0.98, 2.9 / 1.98), (0.98, 3.1)]
    ]
    back = Affine(), {"centre": np.zeros(1), "scale": np.r_[0.02]}
    model = assemble(part.parameters, *join([replace(part, stack=[*part.stack, *bends, back])]))
    assert pilots(model, [0], seed=0).max() < 22 < Estimate.over(model, [0], None, 0).starts.max()


def one_parameter(cost, **fields):
    parameters = Flow.from_gaussian([0], [[1]], ["x"]).model.parameters
    return Estimate(parameters, cost, np.array([[0.1], [-4.0]]), np.eye(1), **fields)


def test_a_poor_refit_is_refused(monkeypatch):
    def rippled(x):
        return x[..., 0] ** 2 / 2 + 0.1 * np.sin(40 * x[..., 0]), x + 4 * np.cos(40 * x)

    monkeypatch.setattr(refit, "LEAST_CALLS", 1000)
    with pytest.raises(TrainingError, match=r"not be refitted: its rESS .*min_ress=0\.9999$"):
        refit.refit(one_parameter(rippled), "profile", min_ress=0.9999)


def test_an_uncertain_cost_is_refused_before_training():
    with pytest.raises(TrainingError, match=r"uncertain by 0\.5"):
        refit.refit(one_parameter(None, error=0.5), "marginal", 0.9)


def test_a_tail_that_only_the_prior_held_down_is_refused():
    # The bend leaves the upper tail with far less curvature than the prior that is removed.
    (part,) = split(Flow.from_gaussian([0], [[1]], ["x"]).model)
    bend = {"strength": np.array([-0.6]), "centre": np.array([3.0]), "width": np.array([0.5])}
    bent = replace(part, stack=[*part.stack, (Bend(size=1), bend)])
    flow = Flow(assemble(part.parameters, *join([bent]))).with_prior(Prior(["x"], [0], [[1]]))
    with pytest.raises(InputError, match=r"improper.*does not fall off along 'x'"):
        flow.replace_prior(flat="x")


def test_a_marginal_that_misplaces_the_parents_throws_is_refused():
    mixture = random_flow("mixture", 4)
    with pytest.raises(TrainingError, match=r"misplaces .* 'p3'"):
        refit.check_throws(mixture.gaussian().marginal("p3").model, mixture.model, [3])
