import numpy as np
import pytest
from iminuit import Minuit
from numpy.testing import assert_allclose

from nfconstraint import Flow, InputError
from nfconstraint.errors import NFConstraintError
from nfconstraint.neutrino.comparison import fit_three_ways
from nfconstraint.neutrino.comparison.figures import plot_fits
from nfconstraint.neutrino.studies import small_experiment as small
from nfconstraint.training import Target

SIGMAS = np.array([[-1, 1], [-2, 2]])
NEAR = Target(chi2=lambda x: ((x[0] - 1) / 0.4) ** 2 + x[1] ** 2, names=["a", "b"], start=[1, 0])
# Not the near likelihood, and in another order, so that the three ways can be told apart.
FLOW = Flow.from_gaussian([0, 1.1], np.diag([1, 0.4**2]), ["b", "a"])


def far(**bounds):
    return Target(
        chi2=lambda x: ((x[1] + x[0] - 3) / 0.3) ** 2, names=["a", "mu"], start=[1, 1.5], **bounds
    )


def test_a_linear_problem_gives_its_closed_form_each_way():
    fitted = Target(
        chi2=NEAR.likelihood.function,
        names=NEAR.names,
        best_fit=[0.8, 0],
        covariance=np.diag([0.4**2, 1]),
    )
    found = fit_three_ways(far(), fitted, FLOW, "mu")
    expected = {"joint": (2, 0.5), "flow": (1.9, 0.5), "gaussian": (2.2, 0.5)}
    for way, (best, sigma) in (expected | {"statistics": (2.2, 0.3)}).items():
        assert_allclose(found.fits["mu"][way].intervals, best + sigma * SIGMAS, atol=1e-4)
    assert_allclose(found.errors("mu", "flow"), -0.2, atol=1e-3)
    assert found.worst("statistics") == pytest.approx(1.2, abs=1e-3)
    assert found.widening("mu") == pytest.approx(2 / 3, abs=1e-3)
    assert found.rows("mu")[2] == ["Flow", "1.900", "1.400 to 2.400", "0.900 to 2.900", "0.200σ"]
    assert plot_fits(found).axes[0].get_title().endswith("67%")


@pytest.mark.parametrize("upper", [1.0, 2.0, 2.7])
def test_an_interval_stops_at_the_measured_parameters_bound(upper):
    target = Target(
        chi2=far().likelihood.function, names=["a", "mu"], start=[1, 0], upper={"mu": upper}
    )
    fit = fit_three_ways(target, NEAR, FLOW, "mu").fits["mu"]["joint"]
    lower = 2 - np.hypot(max(2 - upper, 0), [0.5, 1])
    assert_allclose(fit.intervals, np.transpose([lower, np.minimum([2.5, 3], upper)]), atol=1e-3)


def test_a_nuisance_parameter_stops_at_its_bound():
    fit = fit_three_ways(far(lower={"a": 1}), NEAR, FLOW, "mu").fits["mu"]["joint"]
    assert_allclose(fit.intervals, [[1.5, 2.3], [1, 2.6]], atol=2e-3)


def test_a_curved_valley_gives_the_intervals_of_minos():
    experiment = small.Experiment.simulated(seed=3)
    near = Minuit(experiment.near_chi2, small.NOMINAL).migrad().hesse()
    flow = Flow.from_gaussian(near.values, near.covariance, small.NAMES)
    found = fit_three_ways(experiment.far_target(), experiment.near_target(), flow, small.ANGLE)
    fit = found.fits[small.ANGLE]["joint"]

    def joint(x):
        return experiment.far_chi2(x[0], x[1:]) + experiment.near_chi2(x[1:])

    minuit = Minuit(joint, [0.1, *small.NOMINAL])
    minuit.tol, minuit.limits = 1e-3, (0, 3)
    for sigma, ends in zip((1, 2), fit.intervals, strict=True):
        error = minuit.migrad().minos("x0", cl=sigma).merrors["x0"]
        expected = minuit.values[0] + np.array([error.lower, error.upper])
        assert_allclose(ends, expected, atol=0.01 * fit.sigma)
    assert found.worst("gaussian") > 0.5


def test_what_cannot_be_fitted_is_refused():
    with pytest.raises(InputError, match="far detector's own 'mu'"):
        fit_three_ways(far(), NEAR, FLOW, "a")
    with pytest.raises(InputError, match=r"only one of .* 'b', 'c'"):
        fit_three_ways(far(), NEAR, FLOW.rename({"b": "c"}), "mu")
    with pytest.raises(InputError, match="shares no parameter"):
        fit_three_ways(Target(chi2=sum, names=["A", "mu"], start=[1, 1]), NEAR, FLOW, "mu")
    with pytest.raises(InputError, match="does not constrain 'B'"):
        fit_three_ways(Target(chi2=sum, names=["a", "B", "mu"], start=[1] * 3), NEAR, FLOW, "mu")
    flat = Target(chi2=lambda x: (x[0] - 1) ** 2, names=["a", "mu"], start=[1, 1])
    with pytest.raises(NFConstraintError, match="do not constrain mu"):
        fit_three_ways(flat, NEAR, FLOW, "mu")
