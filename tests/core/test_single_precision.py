import numpy as np
import pytest
from scipy import stats

from nfconstraint import Flow
from nfconstraint.single_precision import BasePoints, quickest_map


def correlated(correlation, mean=(0, 0), sigma=(1, 1)):
    matrix = np.array([[1, correlation], [correlation, 1]]) * np.outer(sigma, sigma)
    return Flow.from_gaussian(mean, matrix, ["a", "b"])


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
def test_base_points_are_independent_unit_gaussians(bits):
    points = BasePoints(500_000, 4, np.random.Generator(bits(1))).double
    assert stats.kstest(points.ravel(), "norm").pvalue > 1e-3
    assert stats.kstest((points**2).sum(axis=1), "chi2", (4,)).pvalue > 1e-3
    assert abs(np.corrcoef(np.hstack([points, points**2]).T) - np.eye(8)).max() < 0.007
    assert stats.binomtest(int((abs(points) > 4).sum()), points.size, 6.334e-5).pvalue > 1e-3


@pytest.mark.parametrize(
    "flow",
    [
        correlated(0.5),
        correlated(0.5, mean=(1e9, -3e-30), sigma=(1, 1e-32)),
        correlated(1 - 1e-6),
        correlated(1 - 1e-13),
    ],
)
def test_rounding_is_far_below_the_width_of_the_tightest_direction(flow):
    density, points = flow.model.density, BasePoints(20_000, 2, np.random.default_rng(2))
    throws = quickest_map(density)(points)
    assert throws.dtype == np.float64
    assert abs(density.to_base(throws) - points.double).max() < 2e-3


def test_no_two_throws_share_a_value():
    throws = correlated(0.5).sample(300_000, seed=3)
    assert len(np.unique(throws)) == throws.size
