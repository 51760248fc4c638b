import numpy as np
import pytest
from scipy import optimize

from nfconstraint.neutrino.studies.comparison import SIGMAS, Fit, joint_fit
from nfconstraint.neutrino.studies.small_experiment import NOMINAL, TRUE_SIN2_2THETA13, Experiment


def test_the_exact_intervals_end_where_an_independent_profile_says():
    experiment = Experiment.simulated(seed=3)
    fit = joint_fit(experiment)

    def profile(angle):
        def chi2(x):
            return experiment.near_chi2(x) + experiment.far_chi2(angle, x)

        return optimize.minimize(chi2, NOMINAL, method="L-BFGS-B", bounds=[(0.5, 2)] * 8).fun

    lowest = profile(fit.best)
    for sigma, ends in zip(SIGMAS, fit.intervals, strict=True):
        assert [profile(end) - lowest for end in ends] == pytest.approx([sigma**2] * 2, abs=0.02)
    assert fit.delta_chi2[0] == pytest.approx(profile(fit.scan[0]) - lowest, abs=0.01)
    assert abs(fit.best - TRUE_SIN2_2THETA13) < 1.5 * np.ptp(fit.intervals[0])


def test_errors_are_in_the_exact_fits_sigma():
    exact = Fit(5, np.array([[3, 7], [1, 9]]), None, None)
    other = Fit(5, np.array([[3, 8], [-2, 9]]), None, None)
    assert other.error_against(exact) == 1.5
