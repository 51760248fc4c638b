"""The contract that every layer keeps."""

from typing import get_args

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from models import random_weights

from nfconstraint import FormatError
from nfconstraint.layers import (
    Affine,
    AnyLayer,
    Autoregressive,
    Bend,
    Coupling,
    Shear,
    Triangular,
)

# For each type, cases of (dimension, layer). The first is in two dimensions, for quadrature.
CASES = {
    Affine: [(2, Affine()), (1, Affine())],
    Autoregressive: [
        (2, Autoregressive(size=2, bends=2, degrees=(0, 0, 0))),
        (5, Autoregressive(size=4, bends=3, degrees=(1, 1, 2, 3))),
        (1, Autoregressive(size=1, bends=1, degrees=(0,))),
    ],
    Bend: [(2, Bend(size=2)), (5, Bend(size=3))],
    Coupling: [(2, Coupling(start=1, units=3)), (5, Coupling(start=2, units=4))],
    Shear: [(2, Shear(start=0, units=3, rank=1)), (5, Shear(start=1, units=4, rank=2))],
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
    assert (sign == 1).all()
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
    assert density @ np.cosh(grid).prod(axis=1) * step**2 == pytest.approx(1, abs=1e-8)


def test_same_values_on_numpy_torch_and_jax(case):
    def both_ways(weights, x):
        return (*case.layer.forward(weights, x), case.layer.inverse(weights, x))

    with jax.enable_x64():
        on_jax = jax.jit(both_ways)(jax.tree.map(jnp.asarray, case.weights), case.points)
    for results in (on_jax, both_ways(case.on_torch, torch.tensor(case.points))):
        for found, expected in zip(results, both_ways(case.weights, case.points), strict=True):
            np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-11, atol=1e-11)


def test_gradients_are_finite_at_special_points_and_far_out(case):
    axes = np.vstack([np.eye(case.dimension), np.ones(case.dimension)])
    points = [size * axes for size in (0, 1e-300, 1e3, -1e3, 1e12, -1e12, 1e60, -1e60)]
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
        (Autoregressive, "hidden", 1.0, "depends on a later one"),
        (Autoregressive, "output", 1.0, "depends on a later one"),
        (Autoregressive, "bend_width", 0.0, "width is not positive"),
        (Bend, "strength", -1.0, "between -1 and 1"),
        (Bend, "width", 0.0, "width is not positive"),
        (Shear, "hidden", 1.0, "see its own directions"),
        (Triangular, "matrix", 1.0, "not upper triangular"),
        (Triangular, "matrix", 0.0, "diagonal is not positive"),
    ],
)
def test_weights_that_break_the_contract_are_refused(layer_type, name, value, message):
    case = Case(*CASES[layer_type][0])
    with pytest.raises(FormatError, match=message):
        case.layer.check(case.stored | {name: np.full_like(case.stored[name], value)})
