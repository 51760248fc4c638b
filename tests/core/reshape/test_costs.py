"""What a refit is trained on, against quadrature and brute force, for every kind of model."""

import numpy as np
import pytest
from models import KINDS, random_flow
from scipy import optimize, special, stats

from nfconstraint import Flow
from nfconstraint.reshape.estimate import pilots
from nfconstraint.reshape.integral import marginal_cost
from nfconstraint.reshape.part import split
from nfconstraint.reshape.restrict import restrict
from nfconstraint.reshape.sections import profile_cost


def grid_over(flow, position, count):
    """Gauss-Legendre nodes and log-weights over all of one parameter's mass."""
    throws = flow.sample(4000, seed=0)[:, position]
    low = max(throws.min() - 3 * throws.std(), flow.lower[position])
    high = min(throws.max() + 3 * throws.std(), flow.upper[position])
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return low + (nodes + 1) * (high - low) / 2, np.log(weights * (high - low) / 2)


def on_grid(flow, kept, values, count=90):
    """The points and log-weights of a grid over the two parameters that are not kept."""
    dropped = [i for i in range(len(flow.names)) if i not in kept]
    (first, w1), (second, w2) = (grid_over(flow, i, count) for i in dropped)
    points = np.empty((len(values), count, count, len(flow.names)))
    points[..., kept] = values[:, None, None]
    points[..., dropped[0]], points[..., dropped[1]] = first[:, None], second
    return points.reshape(len(values), count**2, -1), (w1[:, None] + w2).ravel(), dropped


def integral_of(flow, kept, cut=()):
    parts = [restrict(part, [*kept, *cut]) for part in split(flow.model)]
    return marginal_cost(flow.model, parts, kept)


def differences(cost, points, step):
    steps = step * np.eye(points.shape[1])
    return (cost(points[:, None] + steps)[0] - cost(points[:, None] - steps)[0]) / (2 * step)


@pytest.mark.parametrize(
    ("kind", "kept"),
    [*((kind, [1, 2]) for kind in KINDS), ("walls", [0, 1]), ("periodic", [3, 0])],
)
def test_the_marginal_cost_matches_quadrature(kind, kept):
    flow = random_flow(kind, 4)
    estimate = integral_of(flow, kept, cut=[0] if kind == "cut" else [])
    values = pilots(flow.model, kept, seed=5)[::3]
    points, log_weights, _ = on_grid(flow, kept, values)
    exact = np.array([special.logsumexp(flow.log_prob(p) + log_weights) for p in points])
    found, gradients = estimate.cost(values)
    assert 2 * np.std(found + exact) < min(0.05, 3 * estimate.error + 0.003)
    assert abs(np.mean(found + exact) + flow.model.architecture.log_mass) < 0.05
    slopes = differences(estimate.cost, values, 0.05)
    assert np.std(gradients - slopes) < 0.05 * np.std(slopes)


@pytest.mark.parametrize("kind", KINDS)
def test_the_profile_cost_matches_a_grid_search(kind):
    flow, kept = random_flow(kind, 4), [1, 2]
    estimate = profile_cost(flow.model, kept)
    values = pilots(flow.model, kept, seed=5)[::6]
    points, _, dropped = on_grid(flow, kept, values, count=40)
    bounds = optimize.Bounds(*np.array(flow.model.parameters.limits)[:, dropped])

    def lowest(grid):
        point = grid[np.argmax(flow.log_prob(grid))]

        def cost(free):
            point[dropped] = free
            return -flow.log_prob(point)

        return optimize.minimize(cost, point[dropped], bounds=bounds, tol=1e-12).fun

    found, gradients = estimate.cost(values)
    np.testing.assert_allclose(found, [lowest(grid) for grid in points], atol=1e-6)
    np.testing.assert_allclose(gradients, differences(estimate.cost, values, 1e-3), atol=1e-3)
    assert estimate.error < 1e-6


def test_a_shear_in_many_dimensions_is_integrated_through_its_units():
    flow, kept = random_flow("sheared", 24, 3), [0, 22]
    (part,) = split(flow.model)
    assert len(restrict(part, kept).order) == 1 + 3 + 6  # kept, non-linear, the shear's units
    estimate, throws = integral_of(flow, kept), flow.sample(200_000, seed=1)[:, kept]
    edges = np.quantile(throws, np.linspace(0.02, 0.98, 9), axis=0).T
    nodes, weights = np.polynomial.legendre.leggauss(3)
    x, y = (e[:-1, None] + np.diff(e)[:, None] * (nodes + 1) / 2 for e in edges)
    cells = np.stack(np.broadcast_arrays(x[:, None, :, None], y[None, :, None, :]), axis=-1)
    expected = np.exp(-estimate.cost(cells)[0]) @ weights @ weights * np.outer(*np.diff(edges))
    counts = np.histogram2d(*throws.T, edges)[0]
    expected *= counts.sum() / expected.sum()
    assert stats.chisquare(counts.ravel(), expected.ravel()).pvalue > 1e-3


def test_bounds_in_the_bulk_of_a_gaussian():
    covariance = 0.3 * np.eye(3) + 0.7
    flow = Flow.from_gaussian(np.zeros(3), covariance, list("abc"), lower={"b": 0, "c": 0.5})
    values = np.linspace(-1.5, 4, 12)[:, None]
    points, log_weights, _ = on_grid(flow, [0], values)
    exact = np.array([special.logsumexp(flow.log_prob(p) + log_weights) for p in points])
    assert 2 * np.std(integral_of(flow, [0], cut=[1, 2]).cost(values)[0] + exact) < 0.05


def test_layers_with_no_closed_form_are_integrated_and_can_be_reordered(no_refit):
    flow, kept = random_flow("splines"), [1, 2, 4]
    with pytest.raises(no_refit) as caught:
        flow.marginal([flow.names[i] for i in kept])
    estimate, values = caught.value.args[0], flow.sample(6, seed=5)[:, kept]
    points, log_weights, _ = on_grid(flow, kept, values)
    exact = np.array([special.logsumexp(flow.log_prob(p) + log_weights) for p in points])
    assert 2 * np.std(estimate.cost(values)[0] + exact) < 0.1
    throws = flow.sample(5, seed=1)
    assert flow.marginal(flow.names[::-1]).log_prob(throws[:, ::-1]) == pytest.approx(
        flow.log_prob(throws)
    )
