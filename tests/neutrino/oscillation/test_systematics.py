import numpy as np
import pytest
from closed_form import TRUTH, LogNormal
from iminuit.cost import NormalConstraint
from scipy import special

from nfconstraint import Flow, InputError, NFConstraint, NFConstraintError
from nfconstraint.neutrino.oscillation import (
    Component,
    Likelihood,
    Posterior,
    posterior,
    profile_fit,
    pseudo_experiment,
    two_flavour,
)
from nfconstraint.neutrino.oscillation.scan import Scan

DENSITY, OSCILLATION = LogNormal(), two_flavour()
DATA, COUNT = pseudo_experiment(DENSITY, OSCILLATION, TRUTH, observed=150, seed=2)
FIRST, SIGMA = {"theta": (0, np.pi / 4)}, 0.02
# The far detector does not use the second parameter.
FLOW = Flow.from_gaussian([0, 1], [[SIGMA**2, 0.005], [0.005, 0.25]], ["shift", "near_only"])


def as_shifted(events, values):
    """The conditional density over the nominal one."""
    energy, reco = np.log(events["E_nu"]), np.log(events["reco"])

    def chi2(true):
        return ((true - DENSITY.mean) / DENSITY.width) ** 2 + (
            (reco - true) / DENSITY.smearing
        ) ** 2

    return (1 + 2 * values[0]) * np.exp((chi2(energy) - chi2(energy - values[0])) / 2)


REWEIGHTED = Likelihood(
    DATA, Component(DENSITY, COUNT, OSCILLATION, reweight=as_shifted, nuisances=["shift"])
)
CONDITIONAL = Likelihood(DATA, Component(LogNormal(conditional=True), COUNT, OSCILLATION))
PLAIN = NormalConstraint("shift", 0.0, SIGMA)
WAYS = {
    "reweighted": (REWEIGHTED, FLOW, None),
    "conditional": (CONDITIONAL, FLOW, None),
    "joint": (CONDITIONAL, PLAIN, {"shift": 0.0}),
}


@pytest.fixture(scope="module")
def cube():
    """The log-posterior on a grid in all three parameters, the nuisance first."""
    axes = {"theta": np.linspace(0.5, np.pi / 4, 90), "dm2": np.linspace(1.9e-3, 3.1e-3, 120)}
    scan = Scan(CONDITIONAL, axes)
    shifts = np.linspace(-0.1, 0.1, 81)
    return axes, np.array([scan({"shift": s}) - (s / SIGMA) ** 2 / 2 for s in shifts])


@pytest.mark.parametrize("way", WAYS)
def test_marginalising_is_the_sum_over_a_grid_in_the_nuisance(way, cube):
    likelihood, constraint, start = WAYS[way]
    found = posterior(likelihood, within=FIRST, constraint=constraint, start=start)
    exact = Posterior(cube[0], special.logsumexp(cube[1], axis=0))
    for name in exact.names:
        sigma = np.ptp(exact.interval(name, 0.68)) / 2
        for level in (0.68, 0.95):
            assert found.interval(name, level) == pytest.approx(
                exact.interval(name, level), abs=0.08 * sigma
            )
    alone = posterior(likelihood, within=FIRST, fixed={"shift": 0.0})
    assert np.ptp(exact.interval("dm2")) > 1.15 * np.ptp(alone.interval("dm2"))


@pytest.mark.parametrize("way", WAYS)
def test_profiling_is_the_maximum_over_that_grid(way, cube):
    likelihood, constraint, start = WAYS[way]
    fit = profile_fit(likelihood, constraint, start=start, within=FIRST).minos("dm2")
    splittings, profile = cube[0]["dm2"], cube[1].max(axis=(0, 1))
    signed = np.sqrt(2 * (profile.max() - profile)) * np.sign(np.arange(120) - profile.argmax())
    ends = fit.values["dm2"] + np.array([fit.merrors["dm2"].lower, fit.merrors["dm2"].upper])
    assert np.interp(ends, splittings, signed) == pytest.approx([-1, 1], abs=0.03)


def test_a_constrained_oscillation_parameter_is_integrated_out_like_a_prior():
    likelihood = Likelihood(DATA, Component(DENSITY, COUNT, OSCILLATION))
    reactor = NormalConstraint("theta", 0.66, 0.01)
    found = posterior(likelihood, constraint=reactor, start={"theta": 0.66})
    exact = posterior(likelihood, prior=lambda theta, dm2: np.exp(-((theta - 0.66) ** 2) / 2e-4))
    assert found.names == ("dm2",)
    assert found.interval("dm2") == pytest.approx(exact.interval("dm2"), rel=1e-3)


def test_a_periodic_nuisance_is_integrated_over_one_period():
    def wave(_, values):
        return 1 + 0.1 * np.cos(values[0])

    likelihood = Likelihood(
        DATA, Component(DENSITY, COUNT, OSCILLATION, reweight=wave, nuisances=["phase"])
    )
    likelihood.limits["phase"] = (-np.pi, np.pi)
    flow = Flow.from_gaussian([2.5], [[1]], ["phase"], -np.pi, np.pi, periodic=["phase"])
    found = posterior(likelihood, constraint=flow, fixed={"dm2": TRUTH["dm2"]}, within=FIRST)
    scan, phases = Scan(likelihood, found.axes), np.linspace(-np.pi, np.pi, 24, endpoint=False)
    terms = [scan(TRUTH | {"phase": own}) + flow.log_prob([own]) for own in phases]
    exact = Posterior(found.axes, special.logsumexp(terms, axis=0)).interval("theta", 0.68)
    assert found.interval("theta", 0.68) == pytest.approx(exact, abs=0.04 * np.ptp(exact))

    turned = Flow.from_gaussian([2.8], [[1]], ["phase"], 0, 2 * np.pi, periodic=["phase"])
    both = NFConstraint(flow) + NFConstraint(turned)
    with pytest.raises(InputError, match="'phase' needs one range"):
        posterior(likelihood, constraint=both, fixed={"dm2": TRUTH["dm2"]}, within=FIRST)


def test_a_nuisance_left_free_or_misspelt_is_refused():
    with pytest.raises(InputError, match="nothing constrains the nuisances 'shift'"):
        posterior(CONDITIONAL)
    with pytest.raises(InputError, match="did you mean 'Shift'"):
        profile_fit(CONDITIONAL, FLOW.rename({"shift": "Shift"}))


def test_a_posterior_beyond_the_simulated_nuisances_is_refused():
    narrow = LogNormal(conditional=True)
    narrow.simulated_range = {"shift": (-0.03, 0.03)}
    likelihood = Likelihood(DATA, Component(narrow, COUNT, OSCILLATION))
    with pytest.raises(InputError, match="of the posterior of 'shift' lies outside"):
        posterior(likelihood, within=FIRST, constraint=PLAIN, start={"shift": 0.0})


def test_throws_that_do_not_settle_give_no_result():
    def cusped(shift):
        """Its curvature at the minimum says nothing of its width."""
        return (shift / SIGMA) ** 2 + np.log1p((shift / 0.001) ** 2)

    with pytest.raises(NFConstraintError, match="Raise max_throws"):
        posterior(CONDITIONAL, within=FIRST, constraint=cusped, start={"shift": 0.0}, max_throws=1)
