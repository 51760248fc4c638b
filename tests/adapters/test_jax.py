import subprocess
import sys
from functools import cache

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from models import KINDS, gaussian_flow, random_flow
from scipy import stats

from nfconstraint import Flow, InputError
from nfconstraint.adapters.jax import from_base, log_prob, log_prob_base, sampler, to_base

MEAN, COVARIANCE = np.array([1.0, -2.0]), np.array([[0.04, 0.03], [0.03, 0.09]])


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


@cache
def gaussian(lower=None):
    return gaussian_flow(MEAN, COVARIANCE, ["b", "a[0]"], lower=[lower, None])


@pytest.mark.parametrize("kind", KINDS)
def test_values_equal_numpy_inside_and_outside_the_bounds(kind):
    flow = random_flow(kind)
    x = 3 * flow.sample(60, seed=1)
    x[0], x[1] = np.inf, 1e200
    found = jax.jit(jax.vmap(log_prob(flow)))(x)
    assert np.array(found) == pytest.approx(flow.log_prob(x), rel=1e-10)


def test_derivatives_of_arrays_and_dicts_match_the_closed_form():
    density, x, precision = (
        log_prob(gaussian()),
        jnp.array([1.1, -1.5]),
        np.linalg.inv(COVARIANCE),
    )
    by_name = {"theta": 5.0, "a[0]": x[1], "b": x[0]}
    assert jax.jit(density)(by_name) == pytest.approx(
        stats.multivariate_normal(MEAN, COVARIANCE).logpdf(x)
    )
    gradient = jax.jit(jax.grad(density))(by_name)
    assert [gradient[name] for name in ("b", "a[0]")] == pytest.approx(precision @ (MEAN - x))
    assert gradient["theta"] == 0
    assert np.array(jax.hessian(density)(x)) == pytest.approx(-precision)
    assert jax.hessian(density)(by_name)["a[0]"]["b"] == pytest.approx(-precision[0, 1])
    columns = {"b": jnp.array([1.1, 0.9]), "a[0]": jnp.array([-1.5, -2.0])}
    expected = gaussian().log_prob(columns)
    assert np.array(jax.vmap(density)(columns)) == pytest.approx(expected)
    assert np.array(density(columns)) == pytest.approx(expected)
    assert density(jnp.ones((3, 4, 2))).shape == (3, 4)
    assert density([1, -2]) == pytest.approx(gaussian().log_prob(MEAN))


def test_gradients_are_exact_on_a_wall_and_zero_beyond_it():
    flow = random_flow("walls")
    x = np.tile(flow.mode, (5, 1))
    x[:, -1] = flow.lower[-1] - np.array([0, 1e-12, 1e6, 1e300, np.inf])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(log_prob(flow))))(x)
    assert (values[1:] == -np.inf).all()
    assert (gradients[1:] == 0).all()
    slope = (flow.log_prob(x[0] + [0, 0, 0, 0, 1e-7]) - flow.log_prob(x[0])) / 1e-7
    assert gradients[0, -1] == pytest.approx(slope, rel=1e-4)


def test_nan_is_not_hidden():
    for function in (log_prob, log_prob_base):
        assert jnp.isnan(function(gaussian(0.9))(jnp.array([jnp.nan, 0.0])))


def test_float32_is_refused_unless_asked_for():
    flow, key = gaussian(0.9), jax.random.key(0)
    with pytest.raises(InputError, match="the point is float32"):
        log_prob(flow)({"b": jnp.float32(1), "a[0]": 1.0})
    with jax.enable_x64(False):
        for make in (log_prob, from_base, to_base, log_prob_base):
            with pytest.raises(InputError, match=r'update\("jax_enable_x64", True\)'):
                jax.jit(make(flow))(MEAN)
        with pytest.raises(InputError, match="jax_enable_x64"):
            sampler(flow)(key)
        value, throws = log_prob(flow, float32=True)(MEAN), sampler(flow, float32=True)(key, 50)
    assert value.dtype == throws.dtype == jnp.float32
    assert value == pytest.approx(flow.log_prob(MEAN), rel=1e-5)
    assert (throws[:, 0] >= 0.9).all()


def test_importing_leaves_the_precision_alone():
    code = (
        "import jax, nfconstraint.adapters.jax, nfconstraint.adapters.iminuit;"
        "print(jax.numpy.zeros(1).dtype)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "float32"


@pytest.mark.parametrize("kind", ["walls", "mixture", "periodic"])
def test_throws_follow_the_flow_and_map_to_the_base_and_back(kind):
    flow = random_flow(kind)
    throws = np.array(sampler(flow)(jax.random.key(1), 4000))
    assert ((throws >= flow.lower) & (throws <= flow.upper)).all()
    assert stats.ks_2samp(throws, flow.sample(4000, seed=1)).pvalue.min() > 1e-3
    z = np.array(to_base(flow)(throws))
    assert flow.model.density.from_base(z) == pytest.approx(throws, abs=1e-8)


def test_throws_respect_a_bound_that_cuts_off_most_of_the_density():
    sample = sampler(gaussian(1.2))
    keys = jax.random.split(jax.random.key(2), 3000)
    true = stats.truncnorm(1, np.inf, 1, 0.2)
    for throws in (sample(keys[0], 3000), jax.jit(jax.vmap(sample))(keys)):
        assert throws.shape == (3000, 2)
        assert throws[:, 0].min() >= 1.2
        assert stats.kstest(np.array(throws[:, 0]), true.cdf).pvalue > 1e-3
    assert (sample(keys[0], 3000) == sample(keys[0], 3000)).all()
    assert sample(keys[0], 0).shape == (0, 2)


@pytest.mark.parametrize("kind", ["walls", "cut"])
def test_the_base_density_is_the_flow_after_a_change_of_variables(kind):
    flow = random_flow(kind)
    z = 2 * np.random.default_rng(0).normal(size=(40, 5))
    forward = flow.model.density.from_base
    x = forward(z)
    jacobians = np.stack([(forward(z + h) - forward(z - h)) / 2e-4 for h in 1e-4 * np.eye(5)], 1)
    expected = flow.log_prob(x) + np.linalg.slogdet(jacobians)[1]
    assert np.array(log_prob_base(flow)(z)) == pytest.approx(expected, abs=1e-4)
    assert np.isinf(expected).any() == (kind == "cut")
    assert np.array(from_base(flow)(z)) == pytest.approx(x)


def test_a_point_outside_the_bounds_has_no_base_point():
    assert jnp.isnan(to_base(gaussian(1.2))({"b": 1.0, "a[0]": 0.0})).all()


@pytest.mark.parametrize("space", ["parameters", "base"])
def test_nuts_recovers_the_moments_of_a_downstream_fit(space):
    flow = random_flow("plain") if space == "parameters" else gaussian(0.9)
    centre, width = flow.mode[-1] + 0.3, np.sqrt(flow.covariance[-1, -1])

    def log_likelihood(theta, x):
        return -0.5 * ((x[..., -1] - centre) / width) ** 2 - 0.5 * (theta - x[..., 0]) ** 2

    if space == "parameters":
        density, parameters, start = log_prob(flow), jnp.asarray, flow.mode
    else:
        density, parameters, start = log_prob_base(flow), from_base(flow), np.zeros(2)

    def posterior(point):
        return density(point[1:]) + log_likelihood(point[0], parameters(point[1:]))

    size = len(start) + 1
    nuts = blackjax.nuts(posterior, step_size=0.25, inverse_mass_matrix=jnp.ones(size))

    def step(state, key):
        state, _ = nuts.step(key, state)
        return state, state.position

    keys = jax.random.split(jax.random.key(0), 8000)
    _, chain = jax.lax.scan(step, nuts.init(jnp.r_[0.0, start]), keys)
    chain = np.c_[chain[:, 0], parameters(chain[:, 1:])]
    # Theta integrates out, so weighted throws give the rest, and theta is the first plus noise.
    throws = flow.sample(200_000, seed=1)
    weights = np.exp(log_likelihood(throws[:, 0], throws))
    mean = np.average(throws, axis=0, weights=weights)
    variance = np.average((throws - mean) ** 2, axis=0, weights=weights)
    mean, sigma = np.r_[mean[0], mean], np.sqrt(np.r_[variance[0] + 1, variance])
    assert (chain.mean(axis=0) - mean) / sigma == pytest.approx(0, abs=0.1)
    assert chain.std(axis=0) == pytest.approx(sigma, rel=0.07)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda f: log_prob(f)({"b": 1.0, "a[O]": 1.0}), r"misspelt as 'a\[O\]'"),
        (lambda f: log_prob(f)({"b": jnp.ones(2), "a[0]": jnp.ones(3)}), "differ in shape"),
        (lambda f: log_prob(f)(jnp.ones(4)), r"shape \(..., 2\)"),
        (lambda f: log_prob(f)(1.0), r"shape \(..., 2\)"),
        (lambda f: log_prob(f)(jnp.ones(2) * 1j), "real numbers"),
        (lambda f: log_prob(f)("b"), "array or a dict"),
        (lambda f: from_base(f)({"b": 1.0, "a[0]": 1.0}), "no names"),
        (lambda f: sampler(f)(jax.random.key(0), -1), "at least 0"),
        (
            lambda f: sampler(Flow.from_gaussian([0], [[1]], ["a"], lower=4)),
            "mass is inside its bounds",
        ),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt(gaussian())


def test_many_points_go_through_in_blocks_with_the_same_result():
    flow = random_flow("cut", dimension=3)
    points = flow.sample(8123, seed=1)
    density = log_prob(flow)
    np.testing.assert_allclose(density(points), flow.log_prob(points), rtol=1e-10, atol=1e-10)
    gradients = jax.grad(lambda x: density(x).sum())(points)
    np.testing.assert_allclose(gradients[-1], jax.grad(density)(points[-1]), rtol=1e-9)


def test_the_samplers_program_does_not_grow_with_the_non_linear_block():
    def operations(dimension):
        flow = random_flow(dimension=dimension + 2, nonlinear=dimension)
        return str(jax.make_jaxpr(from_base(flow))(flow.mode)).count(" = ")

    assert operations(40) < 1.1 * operations(4)
