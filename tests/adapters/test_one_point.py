import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from models import STORED_KINDS, random_flow

from nfconstraint.adapters.one_point import compile_for_many_calls


@pytest.mark.parametrize("kind", STORED_KINDS)
def test_one_kernel_gives_the_value_and_gradient_that_torch_does(kind, capfd):
    flow = random_flow(kind)
    density = flow.model.density

    def both(x):
        return jnp.hstack(jax.value_and_grad(lambda x: density.log_prob(x[None])[0])(x))

    compiled = compile_for_many_calls(both)
    points = torch.tensor(flow.sample(5, seed=0), requires_grad=True)
    values = density.converted(torch.tensor).log_prob(points)
    expected = torch.column_stack([values, *torch.autograd.grad(values.sum(), points)])
    with jax.enable_x64():
        found = np.array([compiled(x) for x in points.detach().numpy()])
    np.testing.assert_allclose(found, expected.detach(), rtol=1e-10, atol=1e-10)
    assert not capfd.readouterr().err  # where XLA says that it refused the one kernel


def test_a_product_of_large_matrices_shares_the_kernel(capfd):
    left, right = np.random.default_rng(0).normal(size=(2, 80, 80))
    with jax.enable_x64():
        found = compile_for_many_calls(lambda x: jnp.exp(x @ right / 9).sum(axis=0))(left)
    np.testing.assert_allclose(found, np.exp(left @ right / 9).sum(axis=0), rtol=1e-12)
    assert not capfd.readouterr().err


def test_an_operation_that_cannot_share_a_kernel_still_runs():
    weights = np.array([3.0, 1.0, 2.0, 5.0])
    compiled = compile_for_many_calls(lambda x: jnp.fft.fft(x * weights).real)
    with jax.enable_x64():
        for x in np.eye(4):
            np.testing.assert_allclose(compiled(x), np.fft.fft(x * weights).real, atol=1e-14)
