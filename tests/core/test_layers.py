"""The contract that every layer keeps."""

from typing import get_args

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from models import random_weights
from scipy.special import softmax

from nfconstraint import FormatError
from nfconstraint.layers import (
    Affine,
    AffineCoupling,
    AnyLayer,
    Asinh,
    Autoregressive,
    Bend,
    Coupling,
    Linear,
    Logit,
    Shear,
    Spline,
    Triangular,
)
from nfconstraint.layers.activation import Activation
from nfconstraint.layers.affine_coupling import Hidden

FUNCTIONS = get_args(Activation.model_fields["function"].annotation)
EVERY_ACTIVATION = tuple(
    Hidden(units=3, activation=Activation(function=f, leak=0.1)) for f in FUNCTIONS
)

# For each type, cases of (dimension, layer). The first is in two dimensions, for quadrature.
CASES = {
    Affine: [(2, Affine()), (1, Affine())],
    AffineCoupling: [
        (2, AffineCoupling(moved=(0,), given=(1,), hidden=(Hidden(units=3),), max_log_scale=2.0)),
        (5, AffineCoupling(moved=(4, 1), given=(2, 0), hidden=EVERY_ACTIVATION)),
    ],
    Asinh: [(2, Asinh(moved=(1,))), (5, Asinh(moved=(4, 1, 2)))],
    Autoregressive: [
        (2, Autoregressive(size=2, bends=2, degrees=(0, 0, 0))),
        (5, Autoregressive(size=4, bends=3, degrees=(1, 1, 2, 3))),
        (1, Autoregressive(size=1, bends=1, degrees=(0,))),
    ],
    Bend: [(2, Bend(size=2)), (5, Bend(size=3))],
    Coupling: [(2, Coupling(start=1, units=3)), (5, Coupling(start=2, units=4))],
    Linear: [(2, Linear(moved=(1, 0))), (5, Linear(moved=(4, 1, 2)))],
    Logit: [(2, Logit(moved=(1, 0))), (5, Logit(moved=(4, 1, 2)))],
    Shear: [(2, Shear(start=0, units=3, rank=1)), (5, Shear(start=1, units=4, rank=2))],
    Spline: [
        (2, Spline(moved=(1, 0), bins=4, degrees=(1, 1, 1), blocks=1)),
        (
            6,
            Spline(
                moved=(4, 1, 2, 5), given=(3, 0), bins=9, degrees=(0, 1, 1, 3), blocks=2, gated=True
            ),
        ),
        (4, Spline(moved=(2, 3), given=(0,), bins=2, degrees=(0, 0), blocks=0)),
    ],
    Triangular: [(2, Triangular(start=0)), (5, Triangular(start=2))],
}
TYPES = get_args(get_args(AnyLayer)[0])


class Case:
    def __init__(self, dimension, layer):
        rng = np.random.default_rng(dimension)
        self.layer, self.dimension = layer, dimension
        self.stored = random_weights(layer, dimension, rng)
        self.weights = self.stored | layer.derived(self.stored)
        self.points = rng.normal(size=(40, dimension)) * np.geomspace(0.1, 30, 40)[:, None]
        self.on_torch = {name: torch.tensor(w) for name, w in self.weights.items()}


@pytest.fixture(
    params=[case for cases in CASES.values() for case in cases],
    ids=lambda case: f"{case[1].type}-{case[0]}",
)
def case(request):
    return Case(*request.param)


def test_every_layer_has_cases():
    assert {type(layer) for cases in CASES.values() for _, layer in cases} == set(TYPES)


def test_inverse(case):
    case.layer.check(case.stored)
    y, _ = case.layer.forward(case.weights, case.points)
    assert not np.allclose(y, case.points)
    np.testing.assert_allclose(case.layer.inverse(case.weights, y), case.points, atol=1e-10)


def test_log_determinant_and_separability_against_autodiff(case):
    def summed(x):
        return case.layer.forward(case.on_torch, x)[0].sum(axis=0)

    jacobian = torch.autograd.functional.jacobian(summed, torch.tensor(case.points))
    jacobian = jacobian.numpy().transpose(1, 0, 2)
    sign, expected = np.linalg.slogdet(jacobian)
    assert (sign == (sign[0] if isinstance(case.layer, Linear) else 1)).all()
    np.testing.assert_allclose(
        expected, case.layer.forward(case.weights, case.points)[1], atol=1e-10
    )
    off_diagonal = jacobian * (1 - np.eye(case.dimension))
    assert not off_diagonal[:, : case.layer.separable(case.dimension)].any()


@pytest.mark.parametrize("layer_type", TYPES)
def test_normalisation(layer_type):
    case = Case(*CASES[layer_type][0])
    u, step = np.linspace(-5, 5, 401, retstep=True)
    grid = np.stack(np.meshgrid(u, u), axis=-1).reshape(-1, 2)
    y, log_determinant = case.layer.forward(case.weights, np.sinh(grid))
    density = np.exp(log_determinant - (y * y).sum(axis=1) / 2) / (2 * np.pi)
    tolerance = 1e-8 if case.layer.smooth else 2e-4  # a kink spoils the trapezoid rule
    assert density @ np.cosh(grid).prod(axis=1) * step**2 == pytest.approx(1, abs=tolerance)


def test_same_values_on_numpy_torch_and_jax(case):
    def both_ways(weights, x):
        return (*case.layer.forward(weights, x), case.layer.inverse(weights, x))

    with jax.enable_x64():
        on_jax = jax.jit(both_ways)(jax.tree.map(jnp.asarray, case.weights), case.points)
        mixed = jax.jit(lambda x: both_ways(case.weights, x))(case.points)
    for results in (on_jax, mixed, both_ways(case.on_torch, torch.tensor(case.points))):
        for found, expected in zip(results, both_ways(case.weights, case.points), strict=True):
            np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-11, atol=1e-11)


def test_gradients_are_finite_at_special_points_and_far_out(case):
    axes = np.vstack([np.eye(case.dimension), np.ones(case.dimension)])
    sizes = [0, 1e-300, 3, 4, 1e3, 1e12, 1e60]  # 3 and 4 are the splines' tail bounds
    if getattr(case.layer, "max_log_scale", 0) is None:
        sizes = sizes[:-2]  # the exponential of an unbounded scale has to overflow
    points = [sign * size * axes for size in sizes for sign in (1, -1)]
    if "centre" in case.weights:
        points.append(np.resize(case.weights["centre"], (1, case.dimension)))
    x = torch.tensor(np.vstack(points), requires_grad=True)
    weights = {name: w.requires_grad_() for name, w in case.on_torch.items()}
    y, log_determinant = case.layer.forward(weights, x)
    total = y.sum() + log_determinant.sum() + case.layer.inverse(weights, x).sum()
    assert total.isfinite()
    for gradient in torch.autograd.grad(total, [x, *weights.values()]):
        assert gradient.isfinite().all()


@pytest.mark.parametrize(
    ("layer_type", "name", "value", "message"),
    [
        (Affine, "scale", 0.0, "scale is not positive"),
        (Asinh, "width", 0.0, "width is not positive"),
        (Autoregressive, "hidden", 1.0, "depends on a later one"),
        (Autoregressive, "output", 1.0, "depends on a later one"),
        (Autoregressive, "bend_width", 0.0, "width is not positive"),
        (Bend, "strength", -1.0, "between -1 and 1"),
        (Bend, "width", 0.0, "width is not positive"),
        (Linear, "lower", 1.0, "not lower triangular"),
        (Linear, "upper", 1.0, "not upper triangular"),
        (Linear, "upper", 0.0, "singular"),
        (Logit, "upper", -9.0, "interval is empty"),
        (Logit, "width", 0.0, "width is not positive"),
        (Spline, "input", 1.0, "depends on a later one"),
        (Spline, "output", 1.0, "depends on a later one"),
        (Spline, "tail_bound", 0.0, "tail bound is not positive"),
        (Shear, "hidden", 1.0, "see its own directions"),
        (Triangular, "matrix", 1.0, "not upper triangular"),
        (Triangular, "matrix", 0.0, "diagonal is not positive"),
    ],
)
def test_weights_that_break_the_contract_are_refused(layer_type, name, value, message):
    case = Case(*CASES[layer_type][0])
    with pytest.raises(FormatError, match=message):
        case.layer.check(case.stored | {name: np.full_like(case.stored[name], value)})


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Linear(moved=(0, 3)), "past the last one"),
        (AffineCoupling(moved=(0,), given=(0,), hidden=()), "twice"),
        (Spline(moved=(0, 1), bins=2, degrees=(1, 0), blocks=0), "out of order"),
        (Spline(moved=(0, 1), bins=2, degrees=(2,), blocks=0), "past its last coordinate"),
        (Spline(moved=(0,), bins=2, degrees=(0,), blocks=1, gated=True), "given no coordinate"),
    ],
)
def test_settings_that_break_the_contract_are_refused(layer, message):
    with pytest.raises(FormatError, match=message):
        layer.shapes(3)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_activations_and_their_slopes_against_torch(function):
    x = torch.tensor([-800, -3, -1e-9, 0, 1e-9, 0.5, 800], dtype=torch.float64, requires_grad=True)
    found, expected = Activation(function=function)(x), getattr(torch.nn.functional, function)(x)
    torch.testing.assert_close(found, expected, rtol=1e-14, atol=1e-15)
    slopes = [torch.autograd.grad(y.sum(), x) for y in (found, expected)]
    torch.testing.assert_close(*slopes, rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize("seed", range(5))
def test_a_steep_spline_inverts_on_its_knots_and_bounds(seed):
    layer = Spline(moved=(0,), bins=6, degrees=(0,), blocks=0)
    weights = {name: np.zeros(shape) for name, shape in layer.shapes(1).items()}
    controls = 6 * np.random.default_rng(seed).normal(size=17)
    weights |= {"output_bias": controls, "tail_bound": np.array([3.0])}
    x_knots, y_knots = (
        -3 + 6 * np.cumsum(np.r_[0, 1e-3 + 0.994 * softmax(logits)])[:, None]
        for logits in (controls[:6], controls[6:12])
    )
    np.testing.assert_allclose(layer.forward(weights, x_knots)[0], y_knots, atol=1e-11)
    for y in (y_knots, np.nextafter(y_knots, 9), np.nextafter(y_knots, -9)):
        np.testing.assert_allclose(layer.inverse(weights, y), x_knots, atol=1e-9)
    edges = np.array([[-3.0], [3.0], [-3.5], [1e9]])
    y, log_slope = layer.forward(weights, edges)
    np.testing.assert_allclose(y, edges)
    np.testing.assert_allclose(log_slope, 0, atol=1e-6)
