import pickle

import jax
import numpy as np
import pytest
from models import KINDS, gaussian_flow, random_flow
from scipy import stats

from nfconstraint import InputError
from nfconstraint.adapters.auxiliary import expected_auxiliary
from nfconstraint.adapters.evaluator import evaluator, tilted_log_prob

MEAN, COVARIANCE = np.array([1.0, -2.0]), np.array([[0.04, 0.03], [0.03, 0.09]])


def differences(function, x, step=1e-5):
    return np.array([function(x + h) - function(x - h) for h in step * np.eye(len(x))]) / (2 * step)


def tilted(flow, auxiliary):
    return lambda x: tilted_log_prob(flow.model.density, x[None], auxiliary[None])[0]


@pytest.mark.parametrize("kind", KINDS)
def test_observed_data_give_the_plain_density(kind):
    flow = random_flow(kind)
    x = flow.sample(20, seed=1)
    assert tilted_log_prob(flow.model.density, x, 0 * x) == pytest.approx(flow.log_prob(x))


def test_a_gaussian_moves_to_the_true_values_even_on_its_bound():
    flow = gaussian_flow(MEAN, COVARIANCE, lower=[1.1, None])
    x = flow.sample(10, seed=1)
    for truth in (flow.mode, np.array([1.4, -2.5])):
        auxiliary = np.tile(expected_auxiliary(flow, truth), (10, 1))
        found = tilted_log_prob(flow.model.density, x, auxiliary)
        moved = stats.multivariate_normal(truth, COVARIANCE).logpdf(x)
        assert found == pytest.approx(moved - flow.model.architecture.log_mass)


@pytest.mark.parametrize("kind", ["walls", "mixture", "periodic"])
def test_expected_data_make_the_true_values_a_peak(kind):
    flow = random_flow(kind)
    truths = flow.sample(12, seed=2)
    if kind == "walls":
        truths[0, -2:] = flow.lower[-2:]
    else:  # from peak to peak, through the valley between them
        truths[:, -1] = np.linspace(-3.1, 3.1, len(truths))
    for truth in truths:
        auxiliary = expected_auxiliary(flow, truth)
        function = tilted(flow, auxiliary)
        assert abs(differences(function, truth)).max() < 1e-6
        assert all(function(truth + h) < function(truth) for h in 0.01 * np.eye(5))


@pytest.mark.parametrize("kind", ["mixture", "periodic"])
def test_the_mode_expects_the_observed_data(kind):
    flow = random_flow(kind)
    assert abs(expected_auxiliary(flow, flow.mode)).max() < 1e-6


def test_compiled_derivatives_match_differences_and_leave_the_precision_alone():
    flow = random_flow("mixture")
    compiled, before = evaluator(flow), jax.config.jax_enable_x64
    x, auxiliary = flow.sample(1, seed=3)[0], np.linspace(-1, 1, 5)
    function = tilted(flow, auxiliary)
    chi2, gradient = compiled.chi2_and_gradient(x, auxiliary)
    assert compiled.value(x) == pytest.approx(flow.log_prob(x), rel=1e-13)
    assert chi2 == pytest.approx(-2 * function(x), rel=1e-13)
    assert gradient / -2 == pytest.approx(differences(function, x), abs=1e-7)
    expected = differences(lambda y: compiled.chi2_and_gradient(y, auxiliary)[1] / -2, x)
    assert compiled.hessian(x, auxiliary) == pytest.approx(expected, abs=1e-7)
    assert jax.config.jax_enable_x64 == before


def test_the_evaluator_is_shared_and_can_be_pickled():
    flow = gaussian_flow(MEAN, COVARIANCE)
    assert evaluator(flow) is evaluator(flow.model.density)
    value = evaluator(flow).value(MEAN)
    assert pickle.loads(pickle.dumps(evaluator(flow))).value(MEAN) == value


@pytest.mark.parametrize("truth", [np.full(5, np.inf), np.zeros((2, 5)), np.zeros(4)])
def test_bad_true_values_are_refused(truth):
    with pytest.raises(InputError, match="true values"):
        expected_auxiliary(random_flow("walls"), truth)
