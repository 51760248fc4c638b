"""What happens in a trained flow's tails, where no validation has been."""

import numpy as np
import pytest
from models import random_flow
from scipy import stats

from nfconstraint import Flow, InputError, Prior
from nfconstraint.architecture import Architecture, Component
from nfconstraint.layers import Affine, Coupling
from nfconstraint.model import Model
from nfconstraint.parameters import Parameters
from nfconstraint.reshape import refit


def banana(size=2, upper=None):
    """Unit Gaussians in x, in y - x² / 2 to a good approximation, and in any others."""
    layer = Coupling(start=1, units=1)
    weights = {f"0.1.{name}": np.zeros(shape) for name, shape in layer.shapes(size).items()}
    weights["0.1.curve_slope"][0], weights["0.1.output"][1, 0] = 0.01, 1e4
    weights["0.1.output_bias"][0] = -1e4
    weights |= {"log_shares": [0.0], "0.0.centre": np.zeros(size), "0.0.scale": np.ones(size)}
    plan = Component(order=tuple(range(size)), layers=(Affine(), layer))
    parameters = Parameters(["x", "y", *(f"z{i}" for i in range(size - 2))], upper=upper)
    model = Model(parameters, Architecture(components=(plan,)), weights, [0] * size, np.eye(size))
    return Flow(model).with_prior(Prior(["x"], [0], [[4]]))


@pytest.fixture
def accepted(monkeypatch):
    """The exception with which an operation now ends once it has passed every earlier check."""

    def stop(*_):
        raise NotImplementedError

    monkeypatch.setattr(refit, "_trained", stop)
    return NotImplementedError


def measurement(x):
    return Flow.from_gaussian([x], [[0.01]], ["x"]).with_prior(Prior(["x"], [0], [[4]]))


@pytest.mark.parametrize(
    "move",
    [
        lambda x: banana().condition({"x": x}),
        lambda x: banana().replace_prior(Prior(["x"], [x], [[0.01]])),
        lambda x: banana().combine(measurement(x)),
        lambda x: measurement(x).combine(banana()),
    ],
)
def test_a_result_far_outside_what_was_trained_is_refused(move, accepted):
    with pytest.raises(accepted):
        move(5.0)
    with pytest.raises(InputError, match=r"most of all in 'x'.*only extrapolates"):
        move(-7.0)


def test_many_parameters_may_be_fixed_at_a_throw_but_none_of_them_far_out(accepted):
    flow = banana(80)
    throw = dict(zip(flow.names[2:], flow.sample(1, seed=1)[0, 2:], strict=True))
    assert stats.chi2.sf(sum(value**2 for value in throw.values()), 1) < 1e-12
    with pytest.raises(accepted):
        flow.condition(throw)
    with pytest.raises(InputError, match="most of all in 'z3'"):
        flow.condition(dict.fromkeys(throw, 0.0) | {"z3": 10})


@pytest.mark.parametrize(("kind", "value"), [("mixture", -3), ("mixture", 3), ("periodic", 15.4)])
def test_either_mode_and_any_turn_of_an_angle_may_be_fixed(kind, value, accepted):
    with pytest.raises(accepted):
        random_flow(kind, 4).condition({"p3": value})


def test_a_gaussian_is_exact_however_far_out():
    flow = Flow.from_gaussian([0, 0], [[1, 0.5], [0.5, 1]], ["x", "y"])
    assert flow.condition({"x": 30}).mode == pytest.approx([15])


def test_a_bound_on_an_uncorrelated_parameter_can_still_cut_off_a_marginals_tail(no_refit):
    # y < 7 removes under a thousandth of the mass, but nearly all of it beyond x = 4.
    with pytest.raises(no_refit) as caught:
        banana(upper={"y": 7}).marginal("x")
    x = np.array([0, 3, 4, 4.5])
    found = caught.value.args[0].cost(x[:, None])[0]
    expected = x**2 / 2 - stats.norm.logcdf(7 - x**2 / 2)
    assert found - found[0] == pytest.approx(expected, abs=0.05)
    out_of_reach = banana(upper={"y": 60}).marginal("x")
    assert out_of_reach.log_prob([4]) == pytest.approx(stats.norm.logpdf(4))
