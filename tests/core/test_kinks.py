"""Errors that are measured over one σ, against closed forms."""

import numpy as np
import pytest

from nfconstraint.kinks import mean_hessian, profiled_covariance

OPEN = (np.full(3, -np.inf), np.full(3, np.inf))


@pytest.mark.parametrize("seed", range(4))
def test_a_parabola_is_found_from_a_wrong_guess_in_any_units(seed):
    rng = np.random.default_rng(seed)
    units, factor = 10.0 ** rng.integers(-8, 8, 3), np.eye(3) + 0.3 * rng.normal(size=(3, 3))
    white, centre = np.linalg.inv(factor) / units, rng.normal(size=3) * units
    covariance = factor @ factor.T * np.outer(units, units)

    def evaluate(x):
        z = white @ (x - centre)
        return z @ z / 2, z @ white

    found = mean_hessian(evaluate, centre + units, np.diag(units**2))
    np.testing.assert_allclose(found, white.T @ white, rtol=1e-9)
    np.testing.assert_allclose(profiled_covariance(evaluate, centre, covariance, OPEN), covariance)
    errors = np.diag(profiled_covariance(evaluate, centre, 1.5 * covariance, OPEN)) ** 0.5
    np.testing.assert_allclose(errors, np.diag(covariance) ** 0.5, rtol=0.01)


def test_errors_follow_a_kink_and_a_curved_valley_and_stay_within_limits():
    lower, upper = np.array([-np.inf, -np.inf, -0.5]), OPEN[1]

    def evaluate(x):
        assert (x >= lower).all()
        valley = x[1] - 0.4 * x[0] ** 2
        value = (x[0] ** 2 + valley**2 + x[2] ** 2 + abs(x[2])) / 2
        return value, np.array([x[0] * (1 - 0.8 * valley), valley, x[2] + np.sign(x[2]) / 2])

    errors = np.diag(profiled_covariance(evaluate, np.zeros(3), np.eye(3), (lower, upper))) ** 0.5
    np.testing.assert_allclose(errors, [1, 1, (5**0.5 - 1) / 2], rtol=0.01)
