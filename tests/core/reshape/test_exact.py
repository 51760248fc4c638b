"""The operations that need no refit, and the choice of whether one is needed."""

from dataclasses import replace

import numpy as np
import pytest
from models import KINDS, gaussian_flow, random_flow
from scipy import optimize, special, stats

from nfconstraint import Flow, InputError, load
from nfconstraint.document import About, Validation

pytestmark = pytest.mark.usefixtures("no_refit")

NAMES = list("abcd")
MEAN = np.array([1.0, -20.0, 3e-3, 0.5])
SIGMA = np.array([0.1, 30.0, 1e-4, 0.2])
COVARIANCE = 0.6 ** abs(np.subtract.outer(range(4), range(4))) * np.outer(SIGMA, SIGMA)


def gaussian(**ranges):
    return Flow.from_gaussian(MEAN, COVARIANCE, NAMES, **ranges)


def validated(flow):
    validation = Validation(ress=0.9, ress_error=0.01, draws=9, history=((5, 0.5),))
    about = About(validation=validation, metadata={"by": "ND"})
    return Flow(replace(flow.model, about=about))


@pytest.mark.parametrize(
    ("kind", "dropped"),
    [
        ("plain", [0]),
        ("plain", [1]),
        ("walls", [1]),
        ("cut", [1]),
        ("mixture", [1]),
        ("periodic", [1]),
        ("sheared", [0, 1]),
        ("mixture", [0, 1]),
    ],
)
def test_the_marginal_over_linear_parameters_matches_quadrature(kind, dropped, tmp_path):
    flow = random_flow(kind, 4)
    kept = [i for i in (2, 0, 3, 1) if i not in dropped]
    flow.marginal([flow.names[i] for i in kept]).save(tmp_path / "marginal.nfm")
    marginal, axis = load(tmp_path / "marginal.nfm"), np.linspace(-40, 40, 401)
    grid = np.stack(np.meshgrid(*[axis] * len(dropped)), axis=-1).reshape(-1, len(dropped))
    for point in flow.sample(4, seed=1):
        points = np.tile(point, (len(grid), 1))
        points[:, dropped] = grid
        expected = special.logsumexp(flow.log_prob(points)) + len(dropped) * np.log(0.2)
        tolerance = 2e-3 if kind == "cut" else 1e-6  # the mass inside a cut is counted
        assert marginal.log_prob(point[kept]) == pytest.approx(expected, abs=tolerance)
    assert marginal.log_prob(marginal.mode) >= marginal.log_prob(marginal.sample(999, 1)).max()


@pytest.mark.parametrize("kind", ["walls", "mixture", "periodic"])
def test_the_marginal_over_trailing_nonlinear_parameters_has_the_same_throws(kind):
    flow = random_flow(kind, 4)
    marginal = flow.marginal("p3")
    assert marginal.periodic == flow.periodic
    throws = marginal.sample(40_000, seed=1)[:, 0], flow.sample(40_000, seed=2)[:, 3]
    assert stats.ks_2samp(*throws, method="asymp").pvalue > 1e-3


def test_the_marginal_within_one_autoregressive_block_matches_quadrature():
    flow, axis = random_flow("plain", 4, 4), np.linspace(-25, 25, 501)
    marginal = flow.marginal(["p1", "p2", "p3"])
    for point in marginal.sample(4, seed=1):
        values = flow.log_prob(np.c_[axis, np.tile(point, (len(axis), 1))])
        assert marginal.log_prob(point) == pytest.approx(special.logsumexp(values) + np.log(0.1))


@pytest.mark.parametrize(
    ("kind", "names"), [("sheared", "p1 p2 p3"), ("cut", "p1 p2 p3"), ("plain", "p2")]
)
def test_a_marginal_without_a_closed_form_is_refitted(kind, names, no_refit):
    with pytest.raises(no_refit):
        random_flow(kind, 4).marginal(names.split())


@pytest.mark.parametrize("flow", [gaussian, lambda: gaussian_flow(MEAN, COVARIANCE, NAMES)])
def test_a_gaussians_marginal_profile_and_conditional(flow):
    flow = flow()
    normal = stats.multivariate_normal([0, 0], [[1, 0.216], [0.216, 1]])
    pulls = normal.rvs(5, random_state=1)
    expected = normal.logpdf(pulls) - np.log(SIGMA[[3, 0]]).sum()
    for result in flow.marginal(["d", "a"]), flow.profile(["d", "a"]):
        np.testing.assert_allclose(result.log_prob(MEAN[[3, 0]] + pulls * SIGMA[[3, 0]]), expected)
    conditional = flow.condition({"b": 40.0})
    points = conditional.sample(5, seed=1)
    assert np.ptp(conditional.log_prob(points) - flow.log_prob(np.insert(points, 1, 40, 1))) < 1e-9


def test_a_condition_can_push_the_mode_on_to_a_bound():
    flow = gaussian(lower={"a": 0.9})
    conditional = flow.condition({"b": -140.0})
    pulls = optimize.minimize(
        lambda z: -flow.log_prob(MEAN + SIGMA * np.insert(z, 1, -4)),
        np.zeros(3),
        bounds=[(-1 + 1e-12, None), (None, None), (None, None)],
        tol=1e-14,
    ).x
    assert conditional.mode[0] == 0.9
    found = (conditional.mode - np.delete(MEAN, 1)) / np.delete(SIGMA, 1)
    np.testing.assert_allclose(found, pulls, atol=1e-5)


def test_a_condition_on_an_angle_takes_the_nearest_image():
    flow = gaussian(lower={"d": 0.4}, upper={"d": 0.4 + 2 * np.pi}, periodic=["d"])
    across = flow.condition({"d": 0.3 + 2 * np.pi})
    np.testing.assert_allclose(across.mode, gaussian().condition({"d": 0.3}).mode)


@pytest.mark.parametrize("operation", [Flow.marginal, Flow.profile])
def test_only_a_dropped_bound_that_matters_needs_a_refit(operation, no_refit):
    far = gaussian(lower=MEAN - 5.5 * SIGMA)
    np.testing.assert_allclose(operation(far, "a").covariance, [[0.01]])
    apart = Flow.from_gaussian([0, 0], np.eye(2), ["a", "b"], lower={"b": 0})
    assert operation(apart, "a").log_prob([1.0]) == pytest.approx(stats.norm.logpdf(1))
    with pytest.raises(no_refit):
        operation(gaussian(lower={"b": -60}), "a")


@pytest.mark.parametrize("kind", KINDS)
def test_renaming_and_reordering_keep_the_density_and_its_validation(kind, tmp_path):
    flow = validated(random_flow(kind, 4))
    renamed = flow.rename({"p0": "p3", "p3": "p0", "p1": "b"})
    renamed.profile(["p0", "p3", "p2", "b"]).save(tmp_path / "new.nfm")
    new, points = load(tmp_path / "new.nfm"), flow.sample(9, seed=1)
    np.testing.assert_array_equal(new.log_prob(points[:, [3, 0, 2, 1]]), flow.log_prob(points))
    np.testing.assert_array_equal(new.mode, flow.mode[[3, 0, 2, 1]])
    assert new.periodic == (("p0",) if kind == "periodic" else ())
    assert new.validation == flow.validation


def test_another_density_keeps_the_parents_validation_only_as_history():
    flow = validated(gaussian())
    results = {
        "gaussian": flow.gaussian(),
        "marginal": flow.marginal("a"),
        "profile": flow.profile("a"),
        "condition": flow.condition({"a": 1}),
    }
    for operation, result in results.items():
        (step,) = result.provenance["operations"]
        assert (result.validation, result.metadata) == (None, {"by": "ND"})
        assert (step["operation"], step["parent_validation"]["ress"]) == (operation, 0.9)
        assert step["parent_validation"]["history"] == [[5, 0.5]]


@pytest.mark.parametrize(
    ("operation", "argument", "message"),
    [
        (Flow.marginal, ["flux0"], "unknown parameter 'flux0'; did you mean 'flux_0'"),
        (Flow.profile, ["DIAL"], "did you mean 'dial'"),
        (Flow.condition, {"dail": 1}, "did you mean 'dial'"),
        (Flow.rename, {"flux_O": "b"}, "did you mean 'flux_0'"),
        (Flow.marginal, [], "at least one"),
        (Flow.marginal, None, "names of the parameters"),
        (Flow.profile, ["dial", "dial"], "duplicate parameter names: 'dial'"),
        (Flow.rename, {"dial": "flux_0"}, "duplicate parameter names: 'flux_0'"),
        (Flow.rename, {"dial": 3}, "printable characters"),
        (Flow.rename, ["a", "b"], "mapping"),
        (Flow.condition, ["dial"], "mapping"),
        (Flow.condition, {"dial": -0.1}, r"'dial' = -0.1 is outside its bounds \[0.0, inf\]"),
        (Flow.condition, {"dial": np.nan}, "NaN in the condition on 'dial'"),
        (Flow.condition, {"dial": np.inf}, "'dial' must be one finite number"),
        (Flow.condition, {"dial": [1, 2]}, "'dial' must be one finite number"),
        (Flow.condition, {"dial": 1, "flux_0": 1}, "fixes every parameter"),
    ],
)
def test_bad_input_is_named(operation, argument, message):
    flow = Flow.from_gaussian([1, 1], np.eye(2), ["flux_0", "dial"], lower={"dial": 0})
    with pytest.raises(InputError, match=message):
        operation(flow, argument)
