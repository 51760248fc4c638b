"""The places where onnxruntime's float64 needs help."""

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import onnxruntime
import pytest
import scipy.special

from nfconstraint import NFConstraintError
from nfconstraint.adapters.onnx.tracing import trace

TINY_TO_ONE = np.geomspace(1e-300, 1, 200)


def through_onnx(function, points):
    graph = trace(lambda x: {"y": function(x)}, "x", points.shape[1])
    return onnxruntime.InferenceSession(graph.serialise("test", {})).run(["y"], {"x": points})[0]


@pytest.mark.parametrize(
    ("function", "reference", "x", "tolerance"),
    [
        (jax.scipy.special.erfc, scipy.special.erfc, np.linspace(-40, 6.5, 2001), 2e-14),
        (jax.scipy.special.erfc, scipy.special.erfc, np.linspace(6, 26, 501), 3e-13),
        (jax.scipy.special.ndtri, scipy.special.ndtri, TINY_TO_ONE, 1e-14),
        (jnp.expm1, np.expm1, np.concatenate([TINY_TO_ONE, -1000 * TINY_TO_ONE]), 1e-14),
    ],
)
def test_special_functions_keep_their_digits_in_the_tails(function, reference, x, tolerance):
    found = through_onnx(function, x[:, None])[:, 0]
    np.testing.assert_allclose(found, reference(x), rtol=tolerance)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (1 + 1e-8) - 1,
        lambda x: -(x * 1e-60 + 1e-60),
        lambda x: (x / 3) @ np.array([[1.0, 2.0], [3.0, 5.0]]) * 0.1,
        lambda x: (x / 4) @ np.array([[0.1, 0.2], [0.3, 0.7]]) * 0.5 + x.sum(-1)[..., None] / 3,
    ],
)
def test_the_optimiser_does_not_round_constants_to_float32(function):
    points = np.array([[0.3, 0.7], [2.0, 3.0]])
    np.testing.assert_allclose(through_onnx(function, points), function(points), rtol=1e-14)


def test_the_gradient_of_slices_adds_only_where_they_overlap():
    def function(x):
        return jnp.sum(x[:3] ** 2) - jnp.sum(x[2:4] ** 3) + x[5] * x[0]

    points = np.random.default_rng(0).normal(size=(3, 7))
    a, b, c, d, _, f, g = points.T
    expected = np.transpose([2 * a + f, 2 * b, 2 * c - 3 * c**2, -3 * d**2, 0 * g, a, 0 * g])
    np.testing.assert_allclose(through_onnx(jax.grad(function), points), expected, rtol=1e-14)


def test_an_unknown_operation_is_named():
    with pytest.raises(NFConstraintError, match="cannot export the operation 'sin'"):
        through_onnx(jnp.sin, np.ones((1, 2)))
