"""The mathematics of whole models, of every kind."""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from models import KINDS, gaussian_flow, random_flow
from scipy import stats

from nfconstraint.architecture import Architecture
from nfconstraint.density import Density

every_kind = pytest.mark.parametrize("kind", KINDS)
EDGES = np.array([-1e3, -300, -100, -30, -10, -5, -3, -2, -1, -0.5, 0])
EDGES = np.concatenate([EDGES, -EDGES[-2::-1]])


@cache
def quadrature(kind):
    """A model of two parameters, the edges of a grid of cells, and the mass in each cell."""
    flow = random_flow(kind, 2, 2 if kind == "walls" else 1)
    edges = [np.unique(np.clip(EDGES, *ends)) for ends in zip(flow.lower, flow.upper, strict=True)]
    nodes, weights = np.polynomial.legendre.leggauss(16)
    x, y = ((e[:-1, None] + np.diff(e)[:, None] * (nodes + 1) / 2).ravel() for e in edges)
    density = np.exp(flow.log_prob(np.stack(np.meshgrid(x, y, indexing="ij"), -1).reshape(-1, 2)))
    widths = [np.outer(np.diff(e), weights / 2) for e in edges]
    cells = density.reshape(len(widths[0]), 16, len(widths[1]), 16)
    return flow, edges, np.einsum("aibj,ai,bj->ab", cells, *widths)


def wide_points(flow):
    spread = np.geomspace(0.1, 10, 40)[:, None] * (flow.sample(40, seed=1) - flow.mode)
    return np.clip(flow.mode + spread, *flow.model.parameters.limits)


def on_torch(flow):
    return flow.model.density.converted(torch.tensor)


@every_kind
def test_normalisation(kind):
    flow, _, mass = quadrature(kind)
    # The mass beyond a cut is counted from throws, and so has a binomial error.
    lost = -np.expm1(flow.model.architecture.log_mass)
    error = np.sqrt(lost / 2**17)
    assert (lost > 10 * error) == (kind == "cut")
    assert mass.sum() == pytest.approx(1, abs=1e-6 + 4 * error)


@every_kind
def test_throws_follow_the_density(kind):
    flow, edges, mass = quadrature(kind)
    count = 200_000
    observed = np.histogram2d(*flow.sample(count, seed=3).T, bins=edges)[0]
    assert observed.sum() == count
    expected = count * mass / mass.sum()
    cells = np.where(expected > 10, np.arange(1, mass.size + 1).reshape(mass.shape), 0).ravel()
    observed, expected = (np.bincount(cells, array.ravel()) for array in (observed, expected))
    assert stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue > 1e-3


@every_kind
def test_base_space_round_trip(kind):
    flow = random_flow(kind)
    density, x = flow.model.density, flow.sample(500, seed=1)
    np.testing.assert_allclose(density.from_base(density.to_base(x)), x, atol=1e-9)


@pytest.mark.parametrize("kind", ["plain", "sheared", "walls", "cut"])
def test_density_is_the_unit_gaussian_carried_by_the_sampler(kind):
    flow = random_flow(kind)
    z = np.random.default_rng(0).normal(size=(20, 5)) * 1.5
    density = on_torch(flow)
    jacobian = torch.autograd.functional.jacobian(
        lambda z: density.from_base(z).sum(axis=0), torch.tensor(z)
    )
    expected = stats.norm.logpdf(z).sum(axis=1) - np.linalg.slogdet(jacobian.permute(1, 0, 2))[1]
    found = flow.model.density.log_prob(flow.model.density.from_base(z))
    np.testing.assert_allclose(found + flow.model.architecture.log_mass, expected, atol=1e-8)


@every_kind
def test_same_values_on_numpy_torch_and_jax(kind):
    flow = random_flow(kind)
    density = flow.model.density
    arrays = wide_points(flow), flow.sample(40, 2), np.random.default_rng(0).normal(size=(40, 5))

    def everything(density, wide, x, z):
        return density.log_prob(wide), density.to_base(x), density.from_base(z)

    with jax.enable_x64():
        on_jax = jax.jit(lambda *a: everything(density.converted(jnp.asarray), *a))(*arrays)
    for results in (on_jax, everything(on_torch(flow), *map(torch.tensor, arrays))):
        for found, expected in zip(results, everything(density, *arrays), strict=True):
            np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-10, atol=1e-10)


@every_kind
def test_gradients_are_finite_on_the_bounds_beyond_them_and_far_out(kind):
    flow = random_flow(kind)
    axes = np.vstack([np.eye(5), np.ones(5)])
    far = np.vstack([size * axes for size in (0, 30, -30, 1e3, -1e3, 1e6, -1e6)])
    points = np.vstack([far, np.clip(far, flow.lower, flow.upper)])
    for function in (on_torch(flow).log_prob, on_torch(flow).from_base):
        x = torch.tensor(points, requires_grad=True)
        values = function(x)
        assert values.isfinite().all()
        assert torch.autograd.grad(values.sum(), x)[0].isfinite().all()


@every_kind
def test_mode_and_covariance_against_autodiff(kind):
    flow = random_flow(kind)
    density, mode = on_torch(flow), torch.tensor(flow.mode)

    def cost(x):
        return -density.log_prob(x[None])[0]

    slope = torch.autograd.functional.jacobian(cost, mode).numpy()
    at_lower, at_upper = flow.mode == flow.lower, flow.mode == flow.upper
    np.testing.assert_allclose(slope[~(at_lower | at_upper)], 0, atol=1e-7)
    assert (slope[at_lower] > 0).all()
    assert (slope[at_upper] < 0).all()
    assert flow.log_prob(flow.sample(20_000, seed=1)).max() < flow.log_prob(flow.mode)
    hessian = torch.autograd.functional.hessian(cost, mode).numpy()
    np.testing.assert_allclose(flow.covariance @ hessian, np.eye(5), atol=1e-6)


def test_a_gaussian_of_very_different_scales():
    sigma = np.array([1e-8, 1.0, 1e8])
    correlation = np.array([[1, 0.9, -0.3], [0.9, 1, 0], [-0.3, 0, 1]])
    flow = gaussian_flow(3 * sigma, correlation * np.outer(sigma, sigma))
    np.testing.assert_allclose(flow.mode / sigma, 3, atol=1e-9)
    np.testing.assert_allclose(flow.covariance / np.outer(sigma, sigma), correlation, atol=1e-8)
    x = flow.sample(100, seed=1)
    expected = stats.multivariate_normal([3] * 3, correlation).logpdf(x / sigma)
    np.testing.assert_allclose(flow.log_prob(x), expected - np.log(sigma).sum(), atol=1e-11)


def test_an_angle_is_periodic_and_smooth_across_its_seam():
    flow = random_flow("periodic")
    x, turn = flow.sample(200, seed=1), 2 * np.pi * np.eye(5)[-1]
    assert x[:, -1].min() < -3 < 3 < x[:, -1].max() <= np.pi
    for turns in (-7, 1, 100):
        np.testing.assert_allclose(flow.log_prob(x + turns * turn), flow.log_prob(x), atol=1e-10)
    ends = np.repeat([np.pi - 1e-9, -np.pi + 1e-9], len(x))
    sides = torch.tensor(np.c_[np.tile(x[:, :-1], (2, 1)), ends], requires_grad=True)
    values = on_torch(flow).log_prob(sides)
    for both in (values.detach(), torch.autograd.grad(values.sum(), sides)[0]):
        np.testing.assert_allclose(both[: len(x)], both[len(x) :], atol=1e-6)
    # Where the images end, at the component's walls, the step is the little density left there.
    below, above = (flow.log_prob(np.c_[x[:, :-1], [2.8 + h] * len(x)]) for h in (-1e-9, 1e-9))
    assert abs(np.exp(below) - np.exp(above)).max() < 1e-6 * np.exp(flow.log_prob(flow.mode))


def test_a_wall_far_up_the_tail_leaves_an_exponential():
    model = random_flow("walls", 2, 2).model
    weights = {name: 0 * w for name, w in model.weights.items()}
    weights |= {k: w + 1 for k, w in weights.items() if k.endswith((".scale", "width"))}
    weights["0.0.centre"][0] = -100.6
    density = replace(model, weights=weights).density
    x = density.from_base(np.random.default_rng(0).normal(size=(5000, 2)))
    first, second = stats.truncnorm(-1, 1.5), stats.truncnorm(100, np.inf, loc=-100.6)
    assert stats.kstest(x[:, 1], second.cdf).pvalue > 1e-3
    expected = first.logpdf(x[:, 0]) + second.logpdf(x[:, 1])
    np.testing.assert_allclose(density.log_prob(x), expected, atol=1e-9)


def test_every_base_point_belongs_to_a_component_of_a_mixture():
    model = gaussian_flow([100.0], [[1.0]]).model
    architecture = Architecture(components=model.architecture.components * 4)
    weights = {f"{c}{k[1:]}": w for c in range(4) for k, w in model.weights.items() if k[0] == "0"}
    rng = np.random.default_rng(0)
    for _ in range(30):  # beside a negligible share, the others' sum often rounds to above 1
        shares = {"log_shares": np.r_[rng.normal(size=3), -60]}
        density = Density.invertible(model.parameters, architecture, weights | shares)
        assert (abs(density.from_base(np.linspace(-50, 50, 201)[:, None]) - 100) < 50).all()
