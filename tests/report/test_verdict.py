"""Right models pass, wrong ones fail, and too little evidence says so."""

from types import SimpleNamespace

import numpy as np
import pytest
from models import random_flow
from scipy import signal, stats
from validating import (  # noqa: F401
    COVARIANCE,
    NAMES,
    TRUTH,
    chain,
    checked,
    failed,
    fewer_throws,
    model,
    target,
)

from nfconstraint import Flow, InputError, TrainingError
from nfconstraint.report.comparison import MEAN, parameter_checks
from nfconstraint.report.curves import Curve, _profile, _values, curve_check
from nfconstraint.report.judging import judge
from nfconstraint.report.sample import Sample
from nfconstraint.report.statistics import Correlations, Means, Pair, Shares, Widths
from nfconstraint.training.chain import Chain

EVIDENCE = {"likelihood": {"likelihood": target()}, "chain": {"reference": chain()}}
UNCORRELATED = COVARIANCE * [[1, 0, 1], [0, 1, 1], [1, 1, 1]]


@pytest.mark.parametrize("evidence", EVIDENCE)
@pytest.mark.parametrize(
    ("flow", "fault"),
    [
        (model(), None),
        (model(shift=0.04, scale=1.02), None),
        (model(shift=0.3), "Means"),
        (model(scale=0.8), "Widths"),
        (model(scale=1.25), "Widths"),
        (model(covariance=UNCORRELATED), "Correlations"),
        (model(lower={"b": -1.0}), "Shapes and tails"),
    ],
)
def test_each_fault_fails_its_own_check(flow, fault, evidence):
    report = checked(flow, **EVIDENCE[evidence])
    if fault is None:
        assert (report.verdict.outcome, report.verdict.exit_status) == ("pass", 0)
    else:
        assert (report.verdict.outcome, report.verdict.exit_status) == ("fail", 3)
        assert fault in failed(report)
        assert not report.verdict


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_the_measured_differences_are_the_true_ones(evidence):
    report = checked(model(shift=0.3, scale=1.2), **EVIDENCE[evidence])
    found = {check.name: check for check in report.checks}
    assert found["Means"].parameters == found["Widths"].parameters == ("b",)
    assert found["Means"].value == pytest.approx(0.3 / 1.1, abs=4 * found["Means"].error)
    assert found["Widths"].value == pytest.approx(0.2 / 1.1, abs=4 * found["Widths"].error)
    assert report.shown[0] == 1


def test_the_ress_of_a_shifted_gaussian_has_a_closed_form():
    weights = checked(model(shift=0.4), target()).weights.flow
    exact = np.exp(-(0.4**2) * np.linalg.inv(COVARIANCE)[1, 1])
    assert weights.ress == pytest.approx(exact, abs=4 * weights.ress_error)
    assert weights.ress_error < 0.02


@pytest.mark.parametrize(
    "flow", [model(shift=40), model(scale=1e-3), model(shift=9, lower={"b": 8})]
)
def test_a_model_that_is_nowhere_near_fails_and_still_has_its_figures(flow):
    report = checked(flow, target(upper={"b": 7.0}), prediction=np.sum, throws=200)
    assert "rESS" in failed(report)
    assert all(report.figure(name).axes for name in report.figures)


@pytest.mark.parametrize("kind", ["walls", "mixture", "periodic"])
def test_a_flow_passes_against_its_own_density(kind):
    flow = random_flow(kind, dimension=3)
    limits = {"lower": flow.lower, "upper": flow.upper, "periodic": flow.periodic}
    own = target(flow.log_prob, flow.names, start=flow.mode, **limits)
    reference = Chain.from_arrays(flow.sample(3000, seed=5), flow.names)
    report = checked(flow, own, reference, parameters=["p2"])
    assert {check.outcome for check in report.checks} == {"pass"}
    assert report.weights.flow.mass_reached == pytest.approx(1, abs=0.05)
    assert kind != "mixture" or report.weights.gaussian.mass_reached < 0.8


def test_a_bound_in_the_tail_must_be_where_the_likelihood_ends():
    def cut(x):
        return np.where(x[..., 1] < -2.5, -np.inf, TRUTH.logpdf(x))

    bounded = model(lower={"b": -2.5})
    assert checked(bounded, target(cut)).verdict.passed
    assert failed(checked(bounded, target())) == {"Scans and profiles"}


def two_modes(apart, share):
    def log_likelihood(x):
        return np.logaddexp(TRUTH.logpdf(x), TRUTH.logpdf(x - apart) + np.log(share))

    return target(log_likelihood)


@pytest.mark.parametrize("apart", [[0, 12, 0], [15, 0, -12], [-30, -9, -9]])
def test_the_likelihood_alone_shows_a_missing_mode_that_no_weight_does(apart):
    report = checked(model(), two_modes(apart, 0.1))
    assert report.weights.flow.ress > 0.99
    assert "Other modes" in failed(report)
    assert f"Δχ² = {-2 * np.log(0.1):.3g}" in str(report.verdict)


def test_a_missing_mode_that_lies_along_no_axis_is_found():
    names, apart = [f"p{i}" for i in range(60)], np.resize([1.5, -1.5], 60)

    def log_likelihood(x):
        return np.logaddexp(*(-((x - centre) ** 2).sum(axis=-1) / 2 for centre in (0, apart)))

    flow = Flow.from_gaussian(np.zeros(60), np.eye(60), names)
    report = checked(flow, target(log_likelihood, names), parameters=["p0"], max_calls=8000)
    assert failed(report) == {"Other modes"}


def test_a_model_of_a_far_lower_mode_fails():
    assert "Other modes" in failed(checked(model(), two_modes([0, 30, 0], 1e70)))


def test_a_negligible_mode_may_be_missing():
    assert checked(model(), two_modes([0, 12, 0], 1e-6)).verdict.passed


@pytest.mark.parametrize(
    ("shuffled", "depth", "outcome"),
    [
        (True, None, "fail"),
        (False, 0.0, "fail"),
        (False, None, "inconclusive"),
        (False, 50.0, "inconclusive"),
    ],
)
def test_a_mode_at_the_start_of_a_chain_is_not_taken_for_burn_in(shuffled, depth, outcome):
    points, away = TRUTH.rvs(3000, random_state=1), np.arange(3000) < 600
    if shuffled:
        np.random.default_rng(0).shuffle(away)
    values = None if depth is None else TRUTH.logpdf(points) - depth * away
    reference = Chain.from_arrays(points + np.outer(away, [0, 12, 0]), NAMES, None, values)
    assert checked(model(), reference=reference).verdict.outcome == outcome


def test_a_real_burn_in_is_dropped():
    points = TRUTH.rvs(4000, random_state=1) + 40 * np.exp(-np.arange(4000) / 100)[:, None]
    report = checked(model(), reference=Chain.from_arrays(points, NAMES))
    assert report.verdict.passed
    assert any("burn-in" in note for note in report.notes)


def test_weights_count_and_columns_are_matched_by_name():
    points = TRUTH.rvs(6000, random_state=2) + np.array([0, 0.5, 0])
    weights = np.exp(TRUTH.logpdf(points) - TRUTH.logpdf(points - [0, 0.5, 0]))
    columns, names = np.c_[points[:, ::-1], points[:, 0] ** 2], ["c", "b", "a", "derived"]
    assert checked(model(), reference=Chain.from_arrays(columns, names, weights)).verdict.passed
    assert "Means" in failed(checked(model(), reference=Chain.from_arrays(columns, names)))


@pytest.mark.parametrize(
    "evidence",
    [{"reference": chain(3)}, {"reference": chain(60)}, {"likelihood": target(), "max_calls": 200}],
)
def test_too_little_evidence_does_not_pass(evidence):
    verdict = checked(model(), **evidence).verdict
    assert (verdict.outcome, verdict.exit_status) == ("inconclusive", 4)


def test_a_short_chain_does_not_spoil_the_likelihoods_verdict():
    assert checked(model(), target(), chain(60)).verdict.passed


def autoregressive(rng, shape, rho):
    noise = rng.standard_normal((shape[0] + 200, shape[1]))
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=0)[200:]


def test_many_rows_that_are_worth_few_samples_neither_pass_nor_fail():
    points = autoregressive(np.random.default_rng(0), (6000, 3), 0.98)
    reference = Chain.from_arrays(points @ np.linalg.cholesky(COVARIANCE).T, NAMES)
    assert checked(model(), reference=reference).verdict.outcome == "inconclusive"


@pytest.mark.parametrize("statistic", [Means, Widths, Shares, Correlations])
@pytest.mark.parametrize("paired", [False, True])
def test_errors_match_the_scatter_of_repeated_comparisons(statistic, paired):
    rng, size = np.random.default_rng(0), 2 if statistic is Correlations else 1
    values, errors = [], []
    for _ in range(60):
        own = Sample(rng.standard_normal((3000, size)))
        other = Sample(autoregressive(rng, (3000, size), 0.8))
        if paired:
            other = Sample(own.points, rng.lognormal(0, 0.5, 3000))
        numbers = statistic(Pair(own, other, "xy"[:size]))
        if statistic is Shares:  # one of them, since the largest of several is biased
            numbers.columns, numbers.pair.thresholds = numbers.columns[:1], np.array([[-1.0]])
        check = judge("", "chain", numbers, MEAN)
        values.append(check.value)
        errors.append(check.error)
    assert np.std(values) / np.mean(errors) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("shape", [stats.lognorm(1), stats.t(3)])
@pytest.mark.parametrize("scale", [1, 0.7])
def test_heavy_tails_do_not_keep_independent_draws_from_a_verdict(shape, scale):
    own, other = (Sample(shape.rvs((n, 3), random_state=n)) for n in (10_000, 2000))
    pair = Pair(own.with_points(own.points * [1, scale, 1]), other, NAMES)
    found = {c.name: c.outcome for c in parameter_checks(model(), pair, [0, 1, 2], "chain")}
    assert found["Widths"] == ("pass" if scale == 1 else "fail")
    assert scale != 1 or set(found.values()) == {"pass"}


def test_a_heavy_tail_that_only_the_reference_has_counts_in_its_width():
    points = TRUTH.rvs(5000, random_state=0)
    points[::70, 1] += 40
    assert "Widths" in failed(checked(model(), reference=Chain.from_arrays(points, NAMES)))


def test_a_bin_that_varies_only_by_rounding_is_not_judged_on_that():
    uniform = np.random.default_rng(0).random((5000, 1))
    own, other = (Sample(1 + np.finfo(float).eps * (uniform < share)) for share in (0.48, 0.52))
    assert judge("", "prediction", Means(Pair(own, other, "x")), MEAN).outcome == "pass"


def test_the_thresholds_are_the_models_quantiles_when_its_draws_are_weighted():
    points = 3 * np.random.default_rng(0).standard_normal((20_000, 1))
    own = Sample(points, stats.norm.pdf(points[:, 0]) / stats.norm(0, 3).pdf(points[:, 0]))
    np.testing.assert_allclose(Pair(own, own, "x").thresholds[:, 0], range(-3, 4), atol=0.05)


@pytest.mark.parametrize(("width", "faults"), [(1e-3, set()), (5e-4, {"Widths of combinations"})])
def test_a_sum_that_is_far_better_known_than_its_parts_is_judged(width, faults):
    def factor(width):
        return np.array([[1, 0, 1], [0, 1, 1], [0, 0, width]])

    points = np.random.default_rng(0).standard_normal((3000, 3)) @ factor(1e-3)
    flow = model(covariance=factor(width).T @ factor(width))
    report = checked(flow, reference=Chain.from_arrays(points, NAMES))
    assert failed(report) - {"Means of combinations"} == faults
    assert report.verdict.passed == (not faults)


def test_small_correlations_that_add_up_fail_among_many_parameters():
    names, truth = [f"p{i}" for i in range(60)], 0.06 + 0.94 * np.eye(60)
    points = np.random.default_rng(0).multivariate_normal(np.zeros(60), truth, 1500)
    reference, options = Chain.from_arrays(points, names), {"parameters": ["p0"]}
    right, wrong = (Flow.from_gaussian(np.zeros(60), c, names) for c in (truth, np.eye(60)))
    assert checked(right, reference=reference, **options).verdict.passed
    assert failed(checked(wrong, reference=reference, **options)) == {"Widths of combinations"}


def test_the_likelihood_may_order_its_parameters_otherwise_and_have_a_gradient():
    scales = np.array([1, 3.0, 1])
    precision = np.linalg.inv(COVARIANCE * np.outer(scales, scales))[[1, 2, 0]][:, [1, 2, 0]]
    rotated = target(
        lambda x: -x @ precision @ x / 2,
        ["b", "c", "a"],
        gradient=lambda x: -precision @ x,
        vectorized=False,
    )
    report = checked(model(scale=3), rotated, max_calls=2000)
    assert report.verdict.passed
    assert all(profile.minimised for profile in report.profiles)


def test_scans_and_profiles_are_the_true_parabolas_and_reach_five_sigma():
    report = checked(model(covariance=UNCORRELATED), target(), parameters=["b"])
    (scan,), (profile,) = report.scans, report.profiles
    assert profile.minimised
    np.testing.assert_allclose(profile.likelihood, profile.values**2, atol=0.03)
    np.testing.assert_allclose(profile.flow, profile.values**2, atol=0.03)
    np.testing.assert_allclose(scan.likelihood, scan.values**2 * np.linalg.inv(COVARIANCE)[1, 1])
    assert min(*scan.flow[[0, -1]], *profile.flow[[0, -1]]) > 25


def test_each_side_of_a_curve_ends_at_its_own_five_sigma_or_bound():
    def path(values):  # ten times as wide above the best fit as below
        return None, (values / np.where(values > 0, 5, 0.5)) ** 2 / 2 - flow.log_prob([0])

    for upper, end in (None, 26.5), (7, 7):
        flow = Flow.from_gaussian([0], [[1]], ["a"], upper=upper)
        np.testing.assert_allclose(_values(flow, 0, 1.0, path)[[0, -1]], [-2.65, end])


def test_a_profile_does_not_stop_on_the_saddle_where_a_valley_forks():
    def cost(x):
        bend = x[:, 1] - x[:, 0] ** 2
        return (x[:, 0] ** 2 + bend**2) / 2, np.c_[x[:, 0] * (1 - 2 * bend), bend]

    flow = Flow.from_gaussian([0, 0], np.eye(2), ["a", "b"])
    banana = SimpleNamespace(
        mode=flow.mode, covariance=flow.covariance, model=flow.model, log_prob=lambda x: -cost(x)[0]
    )
    points, values = flow.sample(1000, seed=1), np.array([2.0, 4.0, 9.0])
    points[:, 1] += points[:, 0] ** 2
    costs = _profile(banana, cost, Sample(points), 1, values)[1]
    np.testing.assert_allclose(2 * costs, values - 0.25, atol=0.03)


@pytest.mark.parametrize(("stretch", "outcome"), [(1.0, "pass"), (0.7, "fail")])
def test_a_model_may_be_finite_on_a_wall_where_the_likelihood_is_zero(stretch, outcome):
    def chi2(x):
        return 2 * (stats.gamma(2).logpdf(1) - stats.gamma(2).logpdf(x))

    values = np.r_[np.linspace(0, 1, 13), np.linspace(2, 18, 12)]
    own = chi2(np.maximum(values, 0.01)) / np.where(values > 1, stretch**2, 1)
    assert own[0] < 9
    curve = Curve("rate", values, own, own, values[:, None], 1.0, chi2(values))
    assert curve_check([curve], []).outcome == outcome


def test_calls_stay_within_the_cap_and_the_bounds():
    seen = []

    def log_likelihood(x):
        seen.append(x)
        return TRUTH.logpdf(x)

    report = checked(model(), target(log_likelihood, lower=-6, vectorized=False), max_calls=700)
    assert report.calls == len(seen) <= 700
    assert np.min(seen) >= -6


def test_nan_counts_against_the_model_but_a_broken_likelihood_is_an_error():
    def with_hole(x):
        return np.where(x[..., 1] > 0.5, np.nan, TRUTH.logpdf(x))

    def broken(x):
        return TRUTH.logpdf(x) if not x.any() else 1 / 0

    assert "Means" in failed(checked(model(), target(with_hole)))
    with pytest.raises(TrainingError, match="ZeroDivisionError"):
        checked(model(), target(broken, vectorized=False), max_calls=300)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give a likelihood, a reference chain or both"),
        ({"likelihood": chain()}, "A chain goes in reference="),
        ({"likelihood": target(names=["a", "B", "c"])}, "lacks the model's 'b'; did you mean 'B'"),
        ({"likelihood": target(np.sum, [*NAMES, "d"])}, "model lacks the likelihood's 'd'"),
        ({"reference": chain(names=["a", "B", "c"])}, "no column for 'b'; did you mean 'B'"),
        ({"reference": target()}, "must be a chain, not a Target"),
        ({"reference": np.zeros((9, 3))}, "Chain.from_arrays"),
        ({"likelihood": target(), "max_calls": 10}, "max_calls must be at least 200"),
        ({"likelihood": target(), "min_ress": 50}, "min_ress must be a fraction"),
        ({"likelihood": target(), "parameters": ["d"]}, "unknown parameter 'd'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        checked(model(), **arguments)
