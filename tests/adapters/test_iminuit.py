import copy
import pickle
from functools import cache
from typing import Annotated

import numpy as np
import pytest
from iminuit import Minuit
from iminuit.cost import LeastSquares, NormalConstraint
from models import KINDS, gaussian_flow, random_flow
from scipy import optimize, stats

from nfconstraint import Flow, InputError, NFConstraint, Prior
from nfconstraint.adapters.iminuit.crossing import crossing
from nfconstraint.architecture import Architecture, Component
from nfconstraint.assembly import assemble
from nfconstraint.density import Density
from nfconstraint.layers import Affine, Bend
from nfconstraint.parameters import Parameters

NAMES = ["flux_0", "flux_1", "dial_0"]
MEAN = np.array([-0.03, 1.0, 1.0])
COVARIANCE = np.array([[1, 0.6, 0.2], [0.6, 1, -0.3], [0.2, -0.3, 1]]) / 100
# The far detector measures these combinations of theta, flux_0 and flux_1, each with unit error.
RESPONSE = np.array([[0.0, 10, 0], [20, 0, 20], [10, 20, 0]])
DATA = np.array([1.0, 24, 3])
PUSHED_TO_THE_BOUND = np.array([-0.2, 20, 0])


@cache
def gaussian(bounded=False):
    lower = [0 if bounded else None, None, None]
    return NFConstraint(gaussian_flow(MEAN, COVARIANCE, NAMES, lower))


def far(theta, flux_0, flux_1):
    return far_with(DATA)(theta, flux_0, flux_1)


def far_gradient(theta, flux_0, flux_1):
    return 2 * RESPONSE.T @ (RESPONSE @ (theta, flux_0, flux_1) - DATA)


def far_with(data):
    return lambda theta, flux_0, flux_1: np.sum((RESPONSE @ (theta, flux_0, flux_1) - data) ** 2)


def far_least_squares():
    def model(row, theta, flux_0, flux_1):
        return RESPONSE[row.astype(int)] @ (theta, flux_0, flux_1)

    return LeastSquares(np.arange(3), DATA, 1.0, model)


def exact(data=DATA, bounded=False, **fixed):
    """Best fit, χ² and covariance by linear algebra, in the order theta, flux_0, flux_1, dial_0."""
    whitening = np.linalg.cholesky(np.linalg.inv(COVARIANCE)).T
    design = np.block([[RESPONSE, np.zeros((3, 1))], [np.zeros((3, 1)), whitening]])
    best = np.array([fixed.get(name, 0.0) for name in ["theta", *NAMES]])
    free = np.array([name not in fixed for name in ["theta", *NAMES]])
    lower = np.array([-np.inf, 0 if bounded else -np.inf, -np.inf, -np.inf])[free]
    target = np.r_[data, whitening @ MEAN] - design @ best
    found = optimize.lsq_linear(design[:, free], target, (lower, np.inf), method="bvls")
    best[free], covariance = found.x, np.zeros((4, 4))
    covariance[np.ix_(free, free)] = np.linalg.inv(design[:, free].T @ design[:, free])
    return best, 2 * found.cost, covariance


def half_far(theta, flux_0, flux_1):
    return far(theta, flux_0, flux_1) / 2


def marked_half_far(theta, flux_0, flux_1):
    return half_far(theta, flux_0, flux_1)


marked_half_far.errordef = Minuit.LIKELIHOOD
FAR_NAMES = ["theta", "flux_0", "flux_1"]
STYLES = {
    "cost + constraint": lambda c: Minuit(far_least_squares() + c, theta=0.7, **c.start),
    "function + constraint": lambda c: Minuit(marked_half_far + c, theta=0.7, **c.start),
    "chi2": lambda c: c.minuit(far, theta=0.7),
    "nll by keyword": lambda c: c.minuit(half_far, errordef=0.5, theta=0.7),
    "nll by attribute": lambda c: c.minuit(marked_half_far, theta=0.7),
    "gradient": lambda c: c.minuit(
        half_far, grad=lambda *x: far_gradient(*x) / 2, errordef=0.5, theta=0.7
    ),
    "cost": lambda c: c.minuit(far_least_squares(), theta=0.7),
    "by position": lambda c: c.minuit(far, 0.7, 0.0, 1.1),
    "renamed": lambda c: c.minuit(lambda *x: far(*x), name=FAR_NAMES, theta=0.7),
    "array": lambda c: c.minuit(lambda x: far(*x), np.array([0.7, 0, 1]), name=FAR_NAMES),
    "array by name": lambda c: c.minuit(
        lambda x: far(*x), name=FAR_NAMES, grad=lambda x: far_gradient(*x), theta=0.7
    ),
}


@pytest.mark.parametrize("style", STYLES)
def test_migrad_hesse_and_minos_match_the_closed_form(style):
    fit = STYLES[style](gaussian()).migrad().hesse().minos()
    best, chi2, covariance = exact()
    assert fit.valid
    assert fit.parameters == ("theta", *NAMES)
    assert np.array(fit.values) == pytest.approx(best, abs=1e-3)
    assert fit.fval == pytest.approx(chi2, abs=1e-3)
    assert np.array(fit.covariance) == pytest.approx(covariance, rel=1e-4)
    for error, sigma in zip(fit.merrors.values(), np.sqrt(np.diag(covariance)), strict=True):
        assert (error.lower, error.upper) == pytest.approx((-sigma, sigma), rel=0.01)


@pytest.mark.parametrize("style", ["cost + constraint", "chi2", "gradient"])
@pytest.mark.parametrize("fixed", [{"theta": 0.1}, {"flux_0": 0.2}, {"flux_1": 0.9, "dial_0": 1.2}])
def test_fixed_parameters(style, fixed):
    fit = STYLES[style](gaussian()).fixto(list(fixed), list(fixed.values())).migrad().hesse()
    best, _, covariance = exact(**fixed)
    assert np.array(fit.values) == pytest.approx(best, abs=1e-3)
    assert np.array(fit.covariance) == pytest.approx(covariance, rel=1e-4)


def test_alone_and_started_with_an_array_it_is_the_gaussian_that_it_holds():
    fit = Minuit(gaussian(), MEAN + 0.1).fixto("flux_0", 0.0).migrad().hesse()
    normal = NormalConstraint(NAMES, MEAN, COVARIANCE)
    expected = Minuit(normal, *MEAN).fixto("flux_0", 0.0).migrad().hesse()
    assert fit.fval == pytest.approx(expected.fval, abs=1e-3)
    assert np.array(fit.covariance) == pytest.approx(np.array(expected.covariance), rel=1e-4)
    assert fit.ndof == expected.ndof


@pytest.mark.parametrize("style", ["cost + constraint", "chi2"])
def test_a_contour_is_the_ellipse(style):
    best, _, covariance = exact()
    offsets = STYLES[style](gaussian()).migrad().mncontour("theta", "flux_0", size=12) - best[:2]
    levels = np.sum(offsets @ np.linalg.inv(covariance[:2, :2]) * offsets, axis=1)
    assert levels == pytest.approx(stats.chi2.ppf(0.68, 2), rel=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_the_value_is_a_delta_chi2_and_the_gradient_is_its_own(kind):
    flow = random_flow(kind)
    constraint = NFConstraint(flow)
    assert constraint(*flow.mode) == pytest.approx(0, abs=1e-12)
    for x in flow.sample(3, seed=1):
        assert constraint(*x) == pytest.approx(2 * (flow.log_prob(flow.mode) - flow.log_prob(x)))
        slopes = [(constraint(*x + h) - constraint(*x - h)) / 2e-6 for h in 1e-6 * np.eye(5)]
        assert constraint.grad(*x) == pytest.approx(slopes, abs=1e-6)


@pytest.mark.parametrize("kind", ["walls", "mixture", "periodic"])
def test_a_curved_flow_gives_what_one_joint_function_does(kind):
    flow = random_flow(kind)
    # For the angle, this pulls the best fit across the end of its range.
    goal = flow.mode + np.array([0.5, 0, 0, 0.1, 0.9 * np.sign(flow.mode[4])])

    def downstream(theta, p0, p4):
        angle = 2 * np.sin((p4 - goal[4]) / 2) / 0.3
        return ((theta * np.exp(p0 / 5) - 1) / 0.1) ** 2 + (p0 - goal[0]) ** 2 + angle**2

    def joint(x):
        return downstream(*x[[0, 1, 5]]) - 2 * flow.log_prob(x[1:])

    names = ["theta", *flow.names]
    expected = Minuit(joint, np.r_[1, goal], name=names)
    expected.limits[1:] = list(zip(*flow.model.parameters.limits, strict=True))
    fit = NFConstraint(flow).minuit(downstream, theta=1)
    for each in (expected, fit):
        each.tol = 0.001
        each.migrad().hesse().minos("theta", "p4")
    assert fit.valid
    for name in names:
        assert fit.values[name] == pytest.approx(expected.values[name], abs=0.01 * fit.errors[name])
        assert fit.errors[name] == pytest.approx(expected.errors[name], rel=0.01)
    for name, error in expected.merrors.items():
        found = fit.merrors[name]
        assert (found.lower, found.upper) == pytest.approx((error.lower, error.upper), rel=0.01)
    if kind == "periodic":
        assert abs(fit.values["p4"]) > np.pi


def test_the_cost_is_not_differenced_along_parameters_that_it_lacks():
    size, calls = 40, []
    flow = gaussian_flow(np.ones(size), 0.01 * (np.eye(size) + 0.5))

    def cost(theta, p7):
        calls.append(theta)
        return ((theta * p7 - 2) / 0.1) ** 2 + (p7 - 1.1) ** 2 / 0.01

    fit = NFConstraint(flow).minuit(cost, theta=1).migrad().hesse()
    assert fit.values["p7"] == pytest.approx(1.06, abs=1e-3)
    assert fit.errors["p7"] == pytest.approx(0.006**0.5, rel=1e-3)
    assert len(calls) < size**2 / 4


@pytest.mark.parametrize(("scale", "start"), [(1e-9, 0), (1e-3, 2e-3), (1e6, 0), (1, 1e-9)])
@pytest.mark.parametrize("offset", [0, 1e5])
def test_a_cost_without_a_gradient_may_have_any_units(scale, start, offset):
    def cost(theta, flux_0, flux_1):
        return far(theta / scale, flux_0, flux_1) + offset

    fit, (best, _, covariance) = gaussian().minuit(cost, theta=start).migrad(), exact()
    assert fit.values["theta"] / scale == pytest.approx(best[0], abs=2e-3)
    assert fit.errors["theta"] / scale == pytest.approx(covariance[0, 0] ** 0.5, rel=1e-3)


def test_the_cost_is_never_called_past_a_limit_or_a_fixed_value():
    seen = []

    def cost(theta, flux_0, flux_1, switch):
        seen.append((theta, flux_0, switch))
        return far_with(PUSHED_TO_THE_BOUND)(theta, flux_0, flux_1)

    fit = gaussian(bounded=True).minuit(cost, theta=-0.5, switch=1)
    fit.limits["theta"], fit.fixed["switch"] = (None, -0.1), True
    assert fit.migrad().values["theta"] == pytest.approx(-0.1, abs=1e-3)
    theta, flux_0, switch = np.transpose(seen)
    assert (theta <= -0.1).all()
    assert (flux_0 >= 0).all()
    assert (switch == 1).all()


def test_changed_data_are_fitted_afresh():
    cost = far_least_squares()
    fit = gaussian().minuit(cost, theta=0.7).migrad()
    cost.y = DATA + 1
    assert np.array(fit.migrad().values) == pytest.approx(exact(DATA + 1)[0], abs=1e-3)


def test_two_flows_and_a_sum_of_costs():
    other = NFConstraint(gaussian_flow([0.5], [[0.04]], ["theta"], lower=[-5]))
    fit = gaussian().minuit(far_least_squares() + other + 3.0).migrad()
    best, chi2, covariance = exact()
    variance, gap = covariance[0, 0], 0.5 - best[0]
    assert fit.values["theta"] == pytest.approx(best[0] + gap * variance / (variance + 0.04), 0.01)
    assert fit.fval == pytest.approx(chi2 + 3 + gap**2 / (variance + 0.04), abs=1e-3)
    assert fit.limits["theta"] == (-5, np.inf)
    assert fit.ndof == 3 + 3 + 1 - 4


def test_names_need_not_be_identifiers():
    names = ["staterror_CR[2]", "JES up", "name"]
    constraint = NFConstraint(gaussian_flow(MEAN, COVARIANCE, names))
    fit = constraint.minuit(lambda x: far(*x), name=["sin² θ", *names[:2]], **{"sin² θ": 0.7})
    assert fit.migrad().parameters == ("sin² θ", *names)
    assert np.array(fit.values) == pytest.approx(exact()[0], abs=1e-3)


@pytest.mark.parametrize("route", ["sum", "minuit"])
def test_a_fit_leaves_or_reaches_a_bound_as_the_data_ask(route):
    constraint, rng, right = gaussian(bounded=True), np.random.default_rng(0), []
    assert constraint.flow.mode[0] == 0
    for data in PUSHED_TO_THE_BOUND + rng.normal(0, 2, (30, 3)):
        if route == "sum":
            fit = Minuit(constraint + far_with(data), theta=0.3, **constraint.start)
        else:
            fit = constraint.minuit(far_with(data), theta=0.3)
        best = exact(data, bounded=True)[0]
        assert fit.migrad().valid
        if abs(fit.values[["theta", *NAMES]] - best).max() < 3e-3:
            right.append(best[1] > 0)
    assert set(right) == {True, False}
    assert len(right) == 30


@pytest.mark.parametrize("route", ["minuit", "sum", "sum with wider limits"])
def test_scans_pull_a_parameter_off_the_bound_where_the_best_fit_left_it(route):
    best, least, _ = exact(PUSHED_TO_THE_BOUND, bounded=True)

    def profile(**fixed):
        return exact(PUSHED_TO_THE_BOUND, bounded=True, **fixed)[1] - least

    constraint, cost = gaussian(bounded=True), far_with(PUSHED_TO_THE_BOUND)
    if route == "sum with wider limits":
        cost.__annotations__["flux_0"] = Annotated[float, -9:9]
    if route == "minuit":
        fit = constraint.minuit(cost, theta=0.3)
    else:
        fit = Minuit(cost + constraint, theta=0.3, **constraint.start)
    assert best[1] == 0
    assert np.array(fit.migrad().values) == pytest.approx(best, abs=2e-3)
    errors = fit.minos("theta", "flux_0", cl=2).merrors
    for end in best[0] + np.array([errors["theta"].lower, errors["theta"].upper]):
        assert profile(theta=end) == pytest.approx(4, rel=0.01)
    assert errors["flux_0"].at_lower_limit
    assert profile(flux_0=errors["flux_0"].upper) == pytest.approx(4, rel=0.01)
    grid, values, valid = fit.mnprofile("theta", grid=[-0.3, -0.15, 0.1])
    assert valid.all()
    assert values - fit.fval == pytest.approx([profile(theta=t) for t in grid], abs=0.01)
    contour = fit.mncontour("theta", "flux_1", cl=0.9, size=8)
    levels = [profile(theta=theta, flux_1=flux) for theta, flux in contour]
    assert levels == pytest.approx([stats.chi2.ppf(0.9, 2)] * 9, rel=0.01)
    held = fit.fval
    assert fit.fixto("theta", -0.2).migrad().fval - held == pytest.approx(profile(theta=-0.2), 0.01)


def test_a_better_minimum_or_no_move_at_all_is_not_taken_for_the_end_of_an_interval():
    best, limits = np.zeros(1), np.array([[-9.0, 9.0]])
    assert crossing(lambda x: x[0] ** 2, 4, best, best + 1, limits) == pytest.approx([2], abs=0.01)
    assert np.isnan(crossing(lambda x: -(x[0] ** 2), 1, best, best + 1, limits))
    assert np.isnan(crossing(lambda x: x[0] ** 2, 1, best, best, limits))


def test_a_wrapper_that_hides_the_bound_stays_finite_and_ends_inside():
    constraint, rng = gaussian(bounded=True), np.random.default_rng(1)
    for beyond in (-1e-12, -1.0, -1e100):
        assert constraint(0, 1, 1) < constraint(beyond, 1, 1) < np.inf
        assert -np.inf < constraint.grad(beyond, 1, 1)[0] < 0
    for data in PUSHED_TO_THE_BOUND + rng.normal(0, 2, (20, 3)):
        whole = far_with(data) + constraint
        fit = Minuit(whole.__call__, 0.3, -0.5, 1, 1, name=["theta", *NAMES], grad=False)
        assert fit.limits["flux_0"] == (-np.inf, np.inf)
        assert fit.migrad().values["flux_0"] >= 0
        if fit.valid:
            assert np.array(fit.values) == pytest.approx(exact(data, bounded=True)[0], abs=0.02)


def test_minuit_keeps_the_limits_of_both_terms():
    def cost(flux_0: Annotated[float, -9:9], flux_1: Annotated[float, 2:3]):
        return flux_0 + flux_1

    fit = gaussian(bounded=True).minuit(cost)
    assert fit.limits[NAMES] == [(0, 9), (2, 3), (-np.inf, np.inf)]
    assert fit.errors[NAMES] == pytest.approx([0.1] * 3)
    fit.limits["flux_0"] = (None, 5)
    assert fit.migrad().limits["flux_0"] == (0, 5)
    with pytest.raises(InputError, match="'flux_0' is fixed at -1"):
        fit.fixto("flux_0", -1).migrad()


@pytest.mark.parametrize("route", ["start", "assigned first", "fixed first"])
def test_a_value_fixed_beyond_a_bound_is_refused_and_not_moved_to_it(route):
    constraint = gaussian(bounded=True)
    fit = Minuit(constraint, **constraint.start | ({"flux_0": -1} if route == "start" else {}))
    fit.fixed["flux_0"] = route == "fixed first"
    if route != "start":
        fit.values["flux_0"] = -1
    fit.fixed["flux_0"] = True
    for run in (fit.migrad, fit.scan, lambda: fit.mnprofile("flux_1")):
        with pytest.raises(InputError, match="'flux_0' is fixed at -1"):
            run()
    fit.fixed["flux_0"] = False  # as a mere start, it does no harm
    assert fit.migrad().valid
    fit.fixed["flux_0"] = True
    assert fit.migrad().fixto("flux_0", 0.5).migrad().values["flux_0"] == 0.5


@pytest.mark.parametrize("route", ["sum", "minuit"])
def test_the_users_own_limits_can_be_widened(route):
    constraint, cost = gaussian(bounded=True), far_with(PUSHED_TO_THE_BOUND)
    cost.__annotations__["theta"] = Annotated[float, 1:2]
    if route == "sum":
        fit = Minuit(cost + constraint, theta=1.5, **constraint.start)
    else:
        fit = constraint.minuit(cost, theta=1.5)
    fit.limits["theta"] = (-2, 2)
    best, least, _ = exact(PUSHED_TO_THE_BOUND, bounded=True)
    assert np.array(fit.migrad().values) == pytest.approx(best, abs=2e-3)
    end = best[0] + fit.minos("theta").merrors["theta"].lower
    assert exact(PUSHED_TO_THE_BOUND, bounded=True, theta=end)[1] - least == pytest.approx(1, 0.02)


def negative(flux_0: Annotated[float, -2:-1]):
    return flux_0


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda c: c.minuit(lambda flux_0, flx_1: 0), "did you mean 'flux_1'"),
        (lambda c: c.minuit(lambda flux_0, Flux01: 0, Flux01=1), "did you mean 'flux_1'"),
        (lambda c: c.minuit(lambda flux_0, flx_1: 0, flx_1=1), "did you mean 'flux_1'"),
        (lambda c: c.minuit(lambda flux_0, diall_0: 0, diall_0=1), "did you mean 'dial_0'"),
        (lambda c: Minuit((lambda dail_0: 0) + c, dail_0=1, **c.start), "did you mean 'dial_0'"),
        (lambda c: Minuit(negative + c, **c.start), "limits of 'flux_0' conflict"),
        (lambda c: setattr(Minuit(half_far + c, 1, 0, 1, 1), "errordef", 0.5), "errordef=0.5"),
        (lambda c: c.minuit(sum, [0, 1], name=["flux_0", "dial0"]), "did you mean 'dial_0'"),
        (lambda c: c.minuit(far, thetta=1), "did you mean 'theta'"),
        (lambda c: c.minuit(far), "'theta' is not in the flow and has no start"),
        (lambda c: c.minuit(lambda a, b: 0, a=1, b=1), "constrains none"),
        (lambda c: c.minuit(far, theta=1, free=["flux_0"]), "cannot be free"),
        (lambda c: c.minuit(far, theta=1, free=["thetta"]), "did you mean 'theta'"),
        (lambda c: c.minuit(sum, [0, 1], name=["flux_0", "flux_0"]), "duplicate"),
        (lambda c: c.minuit(lambda x: 0, [0, 1]), "no names"),
        (lambda c: c.minuit(far, 1, 0), "2 start values were given for 3"),
        (lambda c: c.minuit(far, 1, 0, 1, theta=1), "two start values"),
        (lambda c: c.minuit(far, theta=np.nan), "NaN in the start of 'theta'"),
        (lambda c: c.minuit(far, theta=np.inf), "one finite number"),
        (lambda c: c.minuit(far, theta=1, flux_0=-1), "'flux_0', -1.0, is outside"),
        (lambda c: c.minuit(negative), "limits of 'flux_0' conflict"),
        (lambda c: c.minuit(far + c, theta=1), "twice"),
        (lambda c: c.minuit(far + c, theta=1, name=["theta", *NAMES]), "twice"),
        (lambda c: c.minuit(marked_half_far, errordef=1, theta=1), "contradicts"),
        (lambda c: c.minuit(far, errordef=0, theta=1), "positive"),
        (lambda c: setattr(c.minuit(half_far, theta=1), "errordef", 0.5), "errordef=0.5"),
        (lambda c: c.minuit(far, grad=lambda *x: [1], theta=1).migrad(), "gradient has 1"),
        (lambda c: c.minuit(3.0), "callable"),
        (lambda c: c(1, 2), "takes 3 values"),
        (lambda c: c.toy([-1, 1, 1]), "outside the bounds of 'flux_0'"),
        (lambda c: c.toy(7), "seed=7"),
        (lambda c: c.asimov({"flux_0": 1, "flux_1": 1, "dial0": 1}), "misspelt as 'dial0'"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt(gaussian(bounded=True))


@pytest.mark.parametrize(
    ("upstream", "own"),
    [
        ("staterror_CRtt_meff[0]", "staterror_SR_meff[0]"),
        ("staterror_CR[0]", "staterror_SR[0]"),
        ("nd_efficiency", "fd_efficiency"),
        ("JES", "JESb"),
        ("mu", "muz"),
    ],
)
def test_the_far_detector_may_have_names_like_the_near_detectors(upstream, own):
    constraint = NFConstraint(Flow.from_gaussian([1, 1], np.eye(2), ["flux", upstream]))
    fit = constraint.minuit(sum, [1, 1], name=["flux", own])
    assert fit.parameters == ("flux", own, upstream)


def test_a_prior_that_two_constraints_contain_is_not_counted_twice():
    prior = Prior(["flux_0"], [0], [[1]])
    first = NFConstraint(gaussian().flow.with_prior(prior))
    second = NFConstraint(Flow.from_gaussian([0.1], [[0.5]], ["flux_0"]).with_prior(prior))
    for attempt in (lambda: first.minuit(second), lambda: Minuit(first + second, **first.start)):
        with pytest.raises(InputError, match=r"prior on 'flux_0'.*combine"):
            attempt()


def test_a_plain_sum_takes_minuits_own_arguments_and_other_fits_are_untouched():
    whole, best = far + gaussian(bounded=True), exact(bounded=True)[0]

    def gradient(*x):
        return np.r_[far_gradient(*x[:3]), 0] + np.r_[0, gaussian(bounded=True).grad(*x[1:])]

    for options in ({"grad": False}, {"grad": gradient}, {"name": list("abcd")}):
        fit = Minuit(whole, 0.3, 0.1, 1, 1, **options).migrad()
        assert np.array(fit.values) == pytest.approx(best, abs=2e-3)
        assert fit.limits[1] == (0, np.inf)
        assert (fit.ngrad == 0) == (options.get("grad") is False)
    for other in (far, far_least_squares() + 1.0):
        assert type(copy.deepcopy(Minuit(other, 0, 0, 0))) is Minuit


def test_similar_names_can_be_separate_parameters():
    def cost(flux_0, flux_2, dial0):
        return (flux_2 - flux_0) ** 2 + (dial0 - 5) ** 2

    fit = gaussian().minuit(cost, flux_2=1, dial0=1, free=["dial0"]).migrad()
    assert fit.values[["flux_2", "dial0", "dial_0"]] == pytest.approx([MEAN[0], 5, 1], abs=0.02)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_constraints_and_fits_can_be_pickled(duplicate):
    toy = gaussian(bounded=True).toy(seed=1)
    assert duplicate(far + toy)(0.1, 0.1, 1, 1) == (far + toy)(0.1, 0.1, 1, 1)
    fit = gaussian().minuit(far, theta=0.7).fixto("theta", 0.1).migrad()
    again = duplicate(fit)
    again.fixed["theta"] = False
    assert np.array(again.migrad().values) == pytest.approx(exact()[0], abs=1e-3)
    assert fit.values["theta"] == 0.1


def test_a_path_will_do(tmp_path):
    gaussian().flow.save(tmp_path / "flow.nfm")
    assert NFConstraint(tmp_path / "flow.nfm")(0, 1, 1) == gaussian()(0, 1, 1)


def test_asimov_data_return_the_true_values():
    flow = random_flow("walls")
    truth = flow.sample(1, seed=4)[0]
    by_name = dict(zip(flow.names, truth, strict=True)) | {"theta": 3.0}
    fit = NFConstraint(flow).asimov(by_name).minuit().migrad()
    assert np.array(fit.values) == pytest.approx(truth, abs=0.02)


def test_pulls_over_toys_have_unit_width():
    truth, rng, pulls = np.array([0.2, 0.1, 1.2, 0.9]), np.random.default_rng(0), []
    for _ in range(500):
        cost = far_with(rng.normal(RESPONSE @ truth[:3]))
        fit = gaussian().toy(truth[1:], seed=rng).minuit(cost, theta=0.3).migrad()
        pulls.append((fit.values - truth) / fit.errors)
    assert np.std(pulls, axis=0) == pytest.approx(1, abs=0.1)
    assert np.mean(pulls, axis=0) == pytest.approx(0, abs=0.15)
    assert (gaussian().toy(seed=3).auxiliary == gaussian().toy(seed=3).auxiliary).all()


COUNT = 8


@cache
def poisson():
    """A flow fitted to the likelihood of a rate `b` when COUNT events were seen."""
    parameters = Parameters(["b"], lower=0)
    layers = (Affine(), Bend(size=1), Bend(size=1))
    architecture = Architecture(components=(Component(order=(0,), layers=layers),))
    grid = np.linspace(1.5, 24, 60)

    def weights(p):
        found = {"log_shares": np.zeros(1), "0.0.centre": p[:1], "0.0.scale": np.exp(p[1:2])}
        for i, (strength, centre, width) in enumerate(p[2:].reshape(2, 3, 1), start=1):
            bend = {"strength": np.tanh(strength), "centre": centre, "width": np.exp(width)}
            found |= {f"0.{i}.{name}": value for name, value in bend.items()}
        return found

    def misfit(p):
        density, true = Density(parameters, architecture, weights(p)), stats.gamma(COUNT + 1)
        return (density.log_prob(grid[:, None]) - true.logpdf(grid)) * true.pdf(grid) ** 0.25

    best = optimize.least_squares(misfit, [COUNT, 1, -0.3, -2, 0, -0.3, 0, 1], max_nfev=60).x
    return NFConstraint(Flow(assemble(parameters, architecture, weights(best))))


def test_a_poisson_flow_gives_the_joint_fit_of_both_counts():
    def signal_region(s, b):
        return -stats.poisson.logpmf(25, s + b)

    def joint(s, b):
        return -2 * (stats.poisson.logpmf(COUNT, b) - signal_region(s, b))

    expected = Minuit(joint, s=17, b=COUNT).migrad().minos(cl=2)
    fit = poisson().minuit(signal_region, errordef=0.5, s=10).migrad().minos(cl=2)
    for name, error in expected.merrors.items():
        found, close = fit.merrors[name], 0.03 * fit.errors[name]
        ends = error.min + np.array([error.lower, 0, error.upper])
        assert found.min + np.array([found.lower, 0, found.upper]) == pytest.approx(ends, abs=close)


def test_poisson_toys_skew_the_way_counts_do():
    rng = np.random.default_rng(0)
    fits = [poisson().toy(seed=rng).minuit().migrad() for _ in range(300)]
    rates, errors = np.transpose([(fit.values["b"], fit.errors["b"]) for fit in fits])
    assert rates.mean() == pytest.approx(COUNT, abs=0.7)
    assert rates.std() == pytest.approx(COUNT**0.5, rel=0.15)
    # Shifting the density instead would skew the rates to the left, and leave the errors alone.
    assert 0.1 < stats.skew(rates) < 1
    assert errors == pytest.approx(np.sqrt(rates), rel=0.3)
