"""Everything that happens before the first gradient step."""

import math

import numpy as np
import pytest

from nfconstraint import InputError, TrainingError
from nfconstraint.training import Target
from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.search.blocks import nonlinear_block
from nfconstraint.training.search.peaks import all_peaks, first_peak
from nfconstraint.training.search.survey import Survey


def find(nll, start, budget=50_000, **options):
    size = np.shape(start)[-1]
    target = Target(nll=nll, names=[f"p{i}" for i in range(size)], start=start, **options)
    workers, rng = Workers(target.likelihood, 0, budget, lambda _: None), np.random.default_rng(1)
    peak = first_peak(target, workers, rng)
    nonlinear = nonlinear_block(workers, peak, None, rng)
    return all_peaks(target, workers, peak, nonlinear, rng), nonlinear, workers.calls


class Gaussian:
    """Correlated, in units from 1e-4 to 1e3, with a large constant."""

    def __init__(self, seed, size=6):
        rng = np.random.default_rng(seed)
        self.factor = 10 ** rng.uniform(-4, 3, (size, 1)) * (
            np.eye(size) + rng.normal(size=(size, 1)) / 2 * rng.normal(size=size) / 2
        )
        self.covariance = self.factor @ self.factor.T
        self.sigma = np.sqrt(np.diag(self.covariance))
        self.mean = self.sigma * rng.normal(0, 30, size)
        self.start = self.mean + 5 * self.sigma * rng.normal(size=size)

    def nll(self, x):
        return 1234.5 + 0.5 * np.sum(np.linalg.solve(self.factor, x - self.mean) ** 2)

    def gradient(self, x):
        return np.linalg.solve(self.factor.T, np.linalg.solve(self.factor, x - self.mean))

    def assert_found(self, peak, tolerance=0.05):
        assert abs((peak.point - self.mean) / self.sigma).max() < 2 * tolerance
        error = (peak.covariance - self.covariance) / np.outer(self.sigma, self.sigma)
        assert abs(error).max() < tolerance


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("route", ["values", "gradient", "float32"])
def test_finds_a_gaussian_in_any_units(seed, route):
    truth = Gaussian(seed)
    nll = (lambda x: np.float32(truth.nll(x))) if route == "float32" else truth.nll
    gradient = truth.gradient if route == "gradient" else None
    (peak,), _, _ = find(nll, truth.start, gradient=gradient)
    truth.assert_found(peak, 0.2 if route == "float32" else 0.05)


def test_a_right_fit_result_is_kept_and_saves_calls():
    truth = Gaussian(0, size=30)
    (peak,), _, calls = find(
        truth.nll, truth.mean, best_fit=truth.mean, covariance=truth.covariance
    )
    np.testing.assert_array_equal(peak.point, truth.mean)
    assert calls < 30**2 / 4


@pytest.mark.parametrize("fault", ["position", "factor", "diagonal"])
def test_a_wrong_fit_result_is_repaired(fault):
    truth = Gaussian(1)
    best_fit = truth.mean + (fault == "position") * truth.sigma
    covariance = {"factor": 2 * truth.covariance, "diagonal": np.diag(truth.sigma**2)}
    given = covariance.get(fault, truth.covariance)
    (peak,), _, _ = find(truth.nll, best_fit, best_fit=best_fit, covariance=given)
    truth.assert_found(peak)


@pytest.mark.parametrize("covariance", [None, np.diag([1e-10, 1.0, 1.0])])
def test_a_wall_with_no_curvature_and_a_flat_range_get_useful_widths(covariance):
    (peak,), _, _ = find(
        lambda x: 50 * x[0] + 0.5 * x[2] ** 2,
        [0.3 if covariance is None else 0.0, 0.2, 0.0],
        lower=[0, -1, None],
        upper=[None, 1, None],
        covariance=covariance,
    )
    assert peak.point[0] == 0
    np.testing.assert_allclose(peak.sigma, [1 / 50, 2 / math.sqrt(12), 1], rtol=0.45)


def two_peaks(x):
    near, far = -0.5 * ((x[0] + 4) / 0.5) ** 2, -1 - 0.5 * ((x[0] - 3) / 0.8) ** 2
    return 0.5 * (x[1] - x[0]) ** 2 - np.logaddexp(near, far)


@pytest.mark.parametrize("start", [[-3, 0], [3, 0], [[3, 0], [-3, 0], [-5, 1]]])
def test_separate_peaks_are_found_once_each(start):
    peaks, _, _ = find(two_peaks, start)
    np.testing.assert_allclose([peak.point for peak in peaks], [[-4, -4], [3, 3]], atol=0.1)


def test_a_mirror_image_is_found_however_far():
    peaks, _, _ = find(lambda x: 0.5 * ((x[0] ** 2 - 1) / 0.002) ** 2 + 0.5 * x[1] ** 2, [0.99, 0])
    np.testing.assert_allclose(sorted(peak.point[0] for peak in peaks), [-1, 1], atol=1e-3)


def test_the_search_survives_a_function_that_raises_far_out():
    (peak,), _, _ = find(lambda x: 400 * (x[0] - math.log(x[0])), [1.02])
    assert peak.point[0] == pytest.approx(1, abs=0.005)


def test_the_nonlinear_block_holds_the_causes_and_not_their_followers():
    follow = np.random.default_rng(0).normal(0, 0.3, (2, 38))

    def nll(x):
        causes = x[[7, 30]]
        pulls = np.delete(x, [7, 30]) - (causes + 0.3 * causes**2) @ follow
        return 0.5 * causes @ causes + 0.5 * pulls @ pulls

    _, nonlinear, _ = find(nll, np.zeros(40))
    assert sorted(nonlinear) == [7, 30]


def test_a_funnel_puts_its_scale_first():
    _, order, _ = find(
        lambda x: 0.5 * x[0] ** 2 * np.exp(-x[1]) + 0.5 * x[1] + 0.5 * x[1] ** 2, [1, 1]
    )
    assert order == [1, 0]


@pytest.mark.parametrize(
    ("nll", "message"),
    [
        (lambda x: -x @ x, "unbounded"),
        (lambda x: x[0] ** 2 + x[1], "unbounded"),
        (lambda x: x[0] ** 2 + x[1] ** 3, "unbounded"),
        (lambda x: x[0] ** 2 + 0.5 * x[1] ** 2 - 0.005 * x[1] ** 4, "unbounded"),
        (lambda x: x[0] ** 2, "does not constrain 'p1'"),
        (lambda x: (x[0] + x[1]) ** 2, "does not constrain a combination of 'p0', 'p1'"),
    ],
)
def test_likelihoods_without_a_finite_integral(nll, message):
    with pytest.raises(TrainingError, match=message):
        find(nll, [0.5, -0.5])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_start_without_a_likelihood(value):
    with pytest.raises(InputError, match="at the start, p0=1"):
        find(lambda x: value, [1.0])


@pytest.mark.parametrize(
    "wrong", [lambda x: -x, lambda x: 2 * x, lambda x: x[::-1], lambda x: x * np.nan]
)
def test_a_gradient_of_something_else(wrong):
    with pytest.raises(InputError, match="gradient does not match"):
        find(lambda x: 0.5 * x @ x, [1.0, -2.0], gradient=wrong)


def test_too_small_a_budget():
    with pytest.raises(TrainingError, match="max_calls=1000 is too few for 60 parameters"):
        find(lambda x: x @ x, np.ones(60), budget=1000)


def test_skew_alone_needs_neither_a_wall_nor_the_block():
    """90 gamma variables, of which the first is still likely at zero, and a curved pair."""
    counts = np.r_[0.5, np.full(89, 8.0)]

    def both(x):
        rates, (a, b) = x[:90], x[90:]
        pull = (b - a**2 / 2) / 0.5
        slopes = np.r_[counts - counts / rates, a - 2 * pull * a, 2 * pull]
        return counts @ (rates - np.log(rates)) + (a**2 + pull**2) / 2, slopes

    lower = [1e-10] * 90 + [None] * 2
    (peak,), nonlinear, _ = find(both, np.full(92, 0.8), gradient=True, lower=lower)
    assert sorted(peak.fading) == list(range(1, 90))
    assert 90 in nonlinear
    assert not set(nonlinear) & set(range(1, 90))


def survey_with_gradients(nll, size=40):
    """The gradient comes from a complex step, which is exact."""
    target = Target(
        nll=nll,
        gradient=lambda x: nll(x + 1e-20j * np.eye(size)).imag / 1e-20,
        names=[f"p{i}" for i in range(size)],
        start=np.full(size, 0.1),
    )
    workers = Workers(target.likelihood, 0, 50_000, lambda _: None)
    return Survey.make(target, workers, np.random.default_rng(1))


def squares(x):
    return (x**2).sum(axis=-1) / 2


@pytest.mark.parametrize(
    ("nll", "needed"),
    [
        (squares, []),
        (lambda x: squares(x) + (x[..., 9] - x[..., 4] ** 2) ** 2, [4]),
        # No scan of one parameter shows the next three.
        (lambda x: squares(x) + 0.3 * np.tanh(x[..., 3] * x[..., 5] * x[..., 8]), [3, 5, 8]),
        (lambda x: 35 * np.log(1 + squares(x) / 15), range(40)),
        (lambda x: squares(x) + (x[..., 6] / 4) ** 8, [6]),
    ],
    ids=["gaussian", "valley", "product", "student", "short tails"],
)
def test_gradients_leave_only_gaussian_parameters_out_of_a_small_block(nll, needed):
    assert sorted(survey_with_gradients(nll).nonlinear) == list(needed)


def test_a_peak_is_found_along_a_parameter_that_needs_no_block():
    found = survey_with_gradients(lambda x: squares(x) - np.log(1 + np.exp(12 * x[..., 33] - 73)))
    assert [round(peak.point[33]) for peak in found.peaks] == [0, 12]
    assert len(found.nonlinear) == 40
