import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from iminuit import Minuit
from scipy import optimize, stats

from nfconstraint.errors import InputError
from nfconstraint.neutrino.near import (
    DIALS,
    Binning,
    Detector,
    FluxParameters,
    NearDetector,
    Systematics,
)
from nfconstraint.neutrino.near.barlow_beeston import barlow_beeston
from nfconstraint.neutrino.simulation import (
    generate_interactions,
    read_t2k_flux,
    t2k_like_release,
)


def plain_nll(near, x):
    """The paper's equations 3 to 7, event by event."""
    events, flux = near.simulation, near.systematics.flux
    bins, size = near.binning.index(events), len(near.data)
    weights = events.each_weight * x[flux.index(events)]
    for dial, value in zip(near.systematics.dials, x[len(flux.names) :], strict=True):
        k = np.clip(events[dial.column], dial.low, dial.high)
        t = 2 * ((k - dial.low) / (dial.high - dial.low) - 0.5)
        weights *= jnp.maximum(1 + dial.alpha * t * (value**dial.power - 1), 0)
    mu, n = jax.ops.segment_sum(weights, bins, size), near.data
    variance = np.bincount(bins, events.each_weight**2) / np.bincount(bins, events.each_weight) ** 2
    b = mu * variance - 1
    beta = (-b + jnp.sqrt(b**2 + 4 * n * variance)) / 2
    stat = beta * mu - n + n * jnp.log(n / (beta * mu)) + (beta - 1) ** 2 / (2 * variance)
    return stat.sum() + (x - 1) @ np.linalg.inv(near.systematics.covariance) @ (x - 1) / 2


def prior_throws(near, count):
    return np.random.default_rng(0).multivariate_normal(
        near.systematics.nominal, near.systematics.covariance, count
    )


def test_value_gradient_and_hessian_are_those_of_the_plain_sum_and_autodiff(near):
    points, (best_fit, covariance) = prior_throws(near, 11), near.fit()
    with jax.enable_x64():
        plain = jax.jit(jax.value_and_grad(lambda x: plain_nll(near, x)))
        values, gradients = map(np.array, zip(*map(plain, points), strict=True))
        slope, curved = map(
            np.array, jax.jvp(lambda x: plain(x)[1], (best_fit,), (covariance[-1],))
        )
    np.testing.assert_allclose(near.nll(points), values, rtol=1e-11)
    found = near.nll_and_gradient(points)
    np.testing.assert_allclose(found[0], values, rtol=1e-11)
    np.testing.assert_allclose(found[1], gradients, rtol=1e-8, atol=1e-8)
    assert near.nll(points[3]) == pytest.approx(values[3], rel=1e-11)
    np.testing.assert_allclose(near.nll_and_gradient(points[3])[1], gradients[3], atol=1e-7)
    assert slope @ covariance @ slope < 1e-8
    np.testing.assert_allclose(curved, np.eye(110)[-1], atol=1e-5)


@pytest.mark.parametrize("count", [0, 1, 40, 5000])
@pytest.mark.parametrize(("rate", "variance"), [(0.3, 0.5), (50, 0.01), (50, 0.2), (4000, 1e-4)])
def test_barlow_beeston_is_the_profile_over_the_scale(count, rate, variance):
    def cost(scale):
        saturated = stats.poisson.logpmf(count, count) - stats.poisson.logpmf(count, scale * rate)
        return saturated + (scale - 1) ** 2 / (2 * variance)

    least = optimize.minimize_scalar(cost, bounds=(0, 200), options={"xatol": 1e-12}).fun
    rates = rate * np.array([1 - 1e-6, 1, 1 + 1e-6])
    values, slopes = barlow_beeston(rates, np.array(float(count)), np.array(variance))
    assert values[1] == pytest.approx(least, abs=1e-6)
    assert slopes[1] == pytest.approx((values[2] - values[0]) / (2e-6 * rate), rel=1e-4, abs=1e-6)


def test_independent_pseudo_data_fit_with_a_chi2_near_the_number_of_bins(near):
    bins = len(near.data)
    assert len(near.names) == 110
    assert abs(2 * near.nll(near.systematics.nominal) - bins) < 4 * np.sqrt(2 * bins)


def test_outside_the_bounds_there_is_no_likelihood(near):
    points = np.ones((4, 110))
    points[0, -1], points[2, 0], points[3, -1] = 1.51, -0.1, 1.5
    assert np.isinf(near.nll(points)).tolist() == [True, False, True, False]
    assert np.isinf(near.nll_and_gradient(points)[0]).tolist() == [True, False, True, False]
    assert near.nll(np.zeros(110) + near.systematics.lower) == np.inf


def test_the_target_survives_pickling(near):
    target = pickle.loads(pickle.dumps(near.target()))
    np.testing.assert_array_equal(target.best_fit, near.fit()[0])
    assert target.names[-10:] == tuple(dial.name for dial in DIALS)


def test_data_that_push_a_dial_to_its_bound_are_fitted_as_by_minuit(near):
    events = near.simulation
    flux = FluxParameters.in_energy_bins(events, 2)
    systematics = Systematics(flux, DIALS)
    truth = np.ones(14)
    truth[[-1, -4]] = 1.45, 1.2
    narrow = [*DIALS[:6], type(DIALS[6])(**vars(DIALS[6]) | {"upper": 1.01}), *DIALS[7:]]
    data = events.with_weights(systematics.weights(events, truth))
    own = NearDetector(events, data, Systematics(flux, narrow), Binning.for_events(events, 100))
    minuit = Minuit(own.nll, np.ones(14))
    minuit.errordef, minuit.tol = 0.5, 1e-4
    minuit.limits = np.c_[own.systematics.lower, own.systematics.upper]
    best_fit, covariance = own.fit()
    assert best_fit[-4] == pytest.approx(1.01, abs=1e-12)
    assert abs((minuit.migrad().values - best_fit) / np.sqrt(np.diag(covariance))).max() < 0.02


def test_a_releases_far_parameters_follow_the_near_ones_through_the_prior():
    release = t2k_like_release()
    near = NearDetector.simulated(10_000, seed=2, release=release)
    assert near.names[:100] == tuple(release.names)
    events = near.simulation.select("pdg_nu == -14")
    for detector in ("nd280", "sk"):
        bins = np.digitize(events["E_nu"], release.edges(detector, "anumode")) - 1
        found = [near.names[i] for i in near.systematics.flux.index(events, detector)]
        assert found == [f"{detector}_anumode_numub_{i}" for i in bins]
    shift, prior = near.fit()[0][:100] - 1, release.covariance
    regressed = prior[50:, :50] @ np.linalg.solve(prior[:50, :50], shift[:50])
    np.testing.assert_allclose(shift[50:], regressed, atol=1e-5)


def test_weighted_events_give_counts_with_the_simulations_expectation():
    events = generate_interactions(60_000, 3)
    weights = 1e-42 * np.where(events["E_nu"] < 0.7, 0.3, 1.0)
    near = NearDetector.from_events(events.with_weights(weights), seed=1)
    bins = len(near.data)
    np.testing.assert_array_equal(near.data, near.data.round())
    assert near.data.sum() > 5000
    assert abs(2 * near.nll(near.systematics.nominal) - bins) < 4 * np.sqrt(2 * bins)
    assert not any("anumode" in name for name in near.names)


def test_the_dials_are_those_that_the_columns_support():
    events = generate_interactions(4000, 3)
    fewer = events.only(
        ["E_nu", "p_mu", "theta_mu", "pdg_lepton", "p_miss", "p_pion_1", "cos_pion_1"]
    )
    own, whole = NearDetector.from_events(fewer), NearDetector.from_events(events)
    kept = [dial.name for dial in own.systematics.dials]
    assert kept == ["Enu", "q0", "q3", "W", "pmiss", "Q2"]
    for name in ("pdg_nu", "cos_reco", "q0", "q3", "W", "Q2"):
        np.testing.assert_allclose(own.simulation[name], whole.simulation[name], atol=1e-9)


@pytest.mark.parametrize("name", ["q0", "Q2", "W", "E_miss", "p_miss", "fsi_loss", "p_pion_1"])
def test_a_column_in_mev_among_others_in_gev_is_refused(name):
    events = generate_interactions(1000, 3)
    with pytest.raises(InputError, match=f"'{name}' .* seems to be in MeV"):
        NearDetector.from_events(events.with_columns(**{name: 1000 * events[name]}))


@pytest.mark.parametrize("branch", ["Enu_true", "ELep", "CosLep", "PDGLep"])
def test_a_missing_branch_is_named(branch):
    tree = {"Enu_true": [1.0], "ELep": [0.5], "CosLep": [0.9], "PDGLep": [13], "flagCC0pi": [1]}
    del tree[branch]
    with pytest.raises(InputError, match=f"follows from '{branch}'"):
        NearDetector.from_events(tree)


def test_data_that_are_not_measured_like_the_simulation_are_refused(near):
    events = near.simulation
    antineutrinos = events["pdg_nu"] < 0
    for data, message in [
        (events.with_columns(p_reco=1000 * events["p_reco"]), "'p_reco' .* in MeV"),
        (events.with_columns(cos_reco=np.arccos(events["cos_reco"])), "between -1 and 1"),
        (events.with_columns(sample=events["sample"] + 1), "in sample 0"),
        (events.with_weights(np.where(antineutrinos, 0.4, 1)), "in sample 3, .* each beam mode"),
    ]:
        with pytest.raises(InputError, match=message):
            NearDetector(events, data)
    with pytest.raises(InputError, match="samples that the simulation lacks"):
        NearDetector(events.select(~antineutrinos), events)


@pytest.mark.parametrize("release", [None, t2k_like_release()])
def test_too_few_selected_events_are_refused(release):
    events = generate_interactions(1000, 1)
    with pytest.raises(InputError, match="only 0 simulated events pass"):
        NearDetector.from_events(events.select("cos_theta_mu < 0"), release=release)


def test_a_bin_without_simulation_is_refused(near):
    neutrinos = Detector().observe(generate_interactions(5000, 1), 1)
    with pytest.raises(InputError, match="hold no simulated event"):
        NearDetector(neutrinos, neutrinos, binning=near.binning)


@pytest.mark.parametrize("scale", [1e-42, 0.5, 2])
def test_a_simulation_of_another_exposure_is_refused(near, scale):
    events = near.simulation
    with pytest.raises(InputError, match="to the data's exposure"):
        NearDetector(events.with_weights(scale * events.each_weight), events)


def test_real_events_with_the_real_covariance(shared):
    release = read_t2k_flux(shared / "data/t2k_flux")
    near = NearDetector.from_events(shared / "data/events/NuWro_FlatTree_2024.root", 1, release)
    assert near.names[100:] == ("Enu", "q0", "q3", "W", "Q2")
    assert sorted(near.binning.grids) == list(range(6))
    bins = len(near.data)
    assert abs(2 * near.nll(near.fit()[0]) - bins) < 4 * np.sqrt(2 * bins)
