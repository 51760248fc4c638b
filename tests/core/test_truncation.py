"""The truncated Gaussian against SciPy's, in the bulk and where its mass underflows."""

import jax
import numpy as np
import pytest
import torch
from scipy import special, stats

from nfconstraint import truncation

NEAR = [(-1, 2), (-40, 0.5), (-3, 40), (0.3, 0.301), (8, 9), (20.001, 60), (-22, -20.001)]
DEEP = [(37, 77), (38.5, 39), (45, 85), (-340, -300)]
Z = np.linspace(-4, 4, 9)
LOW, HIGH = np.repeat(np.array(NEAR + DEEP, float), len(Z), axis=0).T
BASE = np.resize(Z, len(LOW))


def on_jax(function, *arrays):
    with jax.enable_x64():
        return np.asarray(jax.jit(function)(*arrays))


LIBRARIES = {
    "numpy": lambda function, *arrays: function(*arrays),
    "torch": lambda function, *arrays: function(*map(torch.tensor, arrays)).numpy(),
    "jax": on_jax,
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_against_scipy(library):
    run, reference = LIBRARIES[library], stats.truncnorm(LOW, HIGH)
    t = reference.ppf(special.ndtr(BASE))
    log_mass = stats.norm.logpdf(t) - reference.logpdf(t)
    np.testing.assert_allclose(run(truncation.log_mass, LOW, HIGH), log_mass, 1e-13, 1e-11)
    np.testing.assert_allclose(run(truncation.confine, BASE, LOW, HIGH), t, rtol=0, atol=1e-10)
    released = run(truncation.release, t, LOW, HIGH)
    np.testing.assert_allclose(special.ndtr(released), reference.cdf(t), rtol=0, atol=1e-10)


def test_confine_rises_and_stays_between_the_ends():
    rng = np.random.default_rng(0)
    low = rng.normal(size=300) * 10 ** rng.uniform(-2, 3, 300)
    high = low + 10 ** rng.uniform(-9, 2, 300)
    t = truncation.confine(np.linspace(-60, 60, 121)[:, None], low, high)
    assert ((t >= low) & (t <= high)).all()
    assert (np.diff(t, axis=0) > -1e-11).all()


def test_gradients_are_finite_at_the_ends_and_far_out():
    def total(z, low, high):
        at_ends = truncation.release(low, low, high) + truncation.release(high, low, high)
        return (truncation.log_mass(low, high) + truncation.confine(z, low, high) + at_ends).sum()

    arrays = np.r_[BASE * 12, 0, 0], np.r_[LOW, 1e6, -1e6], np.r_[HIGH, 1e6 + 40, -1e6 + 40]
    assert np.isfinite(on_jax(jax.grad(total, (0, 1, 2)), *arrays)).all()
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    assert torch.stack(torch.autograd.grad(total(*tensors), tensors)).isfinite().all()
