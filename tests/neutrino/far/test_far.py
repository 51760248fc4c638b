import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from nfconstraint import Flow, InputError
from nfconstraint.neutrino.far import (
    FarDetector,
    OscillationPoint,
    far_events,
    predict_far_flux,
    study_far_detector,
)
from nfconstraint.neutrino.near import DIALS, FluxParameters, NearDetector, Systematics
from nfconstraint.neutrino.simulation import (
    QuasiElastic,
    survival_probability,
    t2k_like_release,
)
from nfconstraint.neutrino.simulation.kinematics import elastic_energy
from nfconstraint.training import Target

RELEASE, TRUTH = t2k_like_release(), OscillationPoint(0.9, 2.6e-3)
SYSTEMATICS = Systematics(FluxParameters.from_release(RELEASE), DIALS)
NAMES = SYSTEMATICS.names
NEAR_NAMES = [name for name in NAMES if not name.startswith("sk_")]
EDGES = RELEASE.edges("sk", "anumode")[:7]


@pytest.fixture(scope="module")
def posterior():
    """All parameters after the near ones alone were measured, by the Kalman update."""
    rng, prior = np.random.default_rng(1), SYSTEMATICS.covariance
    seen = rng.normal(size=(30, len(NAMES))) * np.isin(NAMES, NEAR_NAMES)
    gain = prior @ seen.T @ np.linalg.inv(seen @ prior @ seen.T + 0.05**2 * np.eye(30))
    mean = 1 + gain @ seen @ rng.multivariate_normal(np.zeros(len(NAMES)), prior)
    return Flow.from_gaussian(mean, prior - gain @ seen @ prior, NAMES)


@pytest.fixture(scope="module")
def events():
    return far_events(20_000, seed=1)


@pytest.fixture(scope="module")
def far(events):
    return FarDetector(SYSTEMATICS, events, exposure=100_000)


def gaussian_target(flow):
    precision = np.linalg.inv(flow.covariance)

    def nll(x):
        return (x - flow.mode) @ precision @ (x - flow.mode) / 2, precision @ (x - flow.mode)

    return Target(nll=nll, gradient=True, names=flow.names, start=flow.mode)


def test_the_measured_energy_is_exact_for_a_nucleon_at_rest():
    events = QuasiElastic(fermi_momentum=0).generate(100, 1)
    assert_allclose(elastic_energy(events["p_mu"], np.cos(events["theta_mu"])), events["E_nu"])


def test_the_rates_are_those_of_oscillating_each_event(events, posterior):
    far = FarDetector(SYSTEMATICS, events, exposure=None, baseline=810)
    weights = SYSTEMATICS.weights(events, posterior.mode, "sk")
    survival = survival_probability(events["E_nu"], np.arcsin(0.9**0.5) / 2, 2.6e-3, 810)
    places, bins = (-events["pdg_nu"], events["E_reco"]), ([-20, 0, 20], far.edges)
    whole, left = (np.histogram2d(*places, bins, weights=weights * own)[0] for own in (1, survival))
    assert_allclose(far.rates(posterior.mode), whole)
    assert abs((far.rates(posterior.mode, TRUTH) - left) / whole).max() < 1e-4


def test_the_likelihood_is_poisson_and_its_gradient_is_right(far, posterior):
    counts = far.pseudo_data(TRUTH, 1)
    likelihood = far.target(counts, posterior).likelihood
    points = np.column_stack([[0.9, 0.8], [2.6e-3, 2.4e-3], posterior.sample(2, 1)])
    expected = [far.rates(own[2:], OscillationPoint(*own[:2])) for own in points]
    direct = stats.poisson.logpmf(counts, expected).sum(axis=(1, 2))
    assert_allclose(np.diff(likelihood(points).log_likelihood), np.diff(direct))

    linked = far.target(counts, posterior.marginal(NEAR_NAMES))
    point = linked.start[0] * 1.01
    steps = 1e-6 * np.diag(point)
    above, below = (linked.likelihood(point + own).log_likelihood for own in (steps, -steps))
    gradient = linked.likelihood(point[None], gradients=True).gradient[0]
    assert_allclose(gradient * point, (above - below) / 2e-6, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("kept", [NAMES, NEAR_NAMES, RELEASE.parameters("sk")])
def test_the_far_flux_is_the_joint_posteriors_whichever_side_the_flow_has(posterior, kept):
    found = predict_far_flux(posterior.marginal(kept), RELEASE, EDGES, "anumode", seed=1)
    exact = posterior.marginal(RELEASE.parameters("sk", "anumode")[:6])
    nominal = RELEASE.flux("sk", "anumode").integrals(EDGES)
    sigma = np.sqrt(np.diag(exact.covariance))
    assert_allclose(found.best_fit, nominal * exact.mode, rtol=1e-9)
    assert_allclose(found.std, nominal * sigma, rtol=0.03)
    assert_allclose(found.band()[1], nominal * (exact.mode + sigma), rtol=2e-3)
    assert_allclose(found.correlation, exact.covariance / np.outer(sigma, sigma), atol=0.04)


def test_the_oscillated_flux_follows_the_probability_inside_each_bin():
    found = predict_far_flux(RELEASE.prior(), RELEASE, [0.3, 0.55, 2], oscillation=TRUTH, count=2)
    energy = np.linspace(0.3, 2, 170_001)[:-1] + 5e-6
    left = RELEASE.flux("sk", "numode")(energy) * TRUTH.survival(energy, 295)
    assert_allclose(
        found.best_fit, np.histogram(energy, [0.3, 0.55, 2], weights=left)[0] * 1e-5, 1e-4
    )


def test_a_flow_of_near_parameters_alone_gives_the_same_fit_and_finds_the_truth(far, posterior):
    counts, near_only = far.rates(posterior.mode, TRUTH), posterior.marginal(NEAR_NAMES)
    whole, linked = (far.fit(counts, gaussian_target(own), own) for own in (posterior, near_only))
    for name, truth in vars(TRUTH).items():
        exact = whole.fits[name]["joint"]
        assert exact.best == pytest.approx(truth, abs=1e-3 * exact.sigma)
        assert abs(linked.fits[name]["flow"].errors_against(exact)).max() < 2e-3
    assert whole.widening("dm2") > 0.3
    bands = [far.predict(own, TRUTH, 4000, seed=1) for own in (posterior, near_only)]
    assert_allclose(bands[1].best_fit, counts)
    assert_allclose(bands[1].std, bands[0].std, rtol=0.08)


def test_a_flow_that_cannot_say_what_is_asked_is_refused(far, posterior):
    for flow, message in [
        (posterior.rename({"Enu": "enu"}), "no parameter 'Enu'; did you mean 'enu'"),
        (posterior.marginal(NEAR_NAMES[1:]), "no longer has 'nd280_numode_numu_0'"),
    ]:
        with pytest.raises(InputError, match=message):
            far.predict(flow)
    with pytest.raises(InputError, match="no parameter 'nd280_numode_numu_0'"):
        predict_far_flux(Flow.from_gaussian([1], [[1]], ["flux_0"]), RELEASE, EDGES)
    with pytest.raises(InputError, match="says nothing of nue"):
        predict_far_flux(posterior, RELEASE, EDGES, "numode", "nue", TRUTH)


def test_bad_settings_and_counts_are_refused(far, events, posterior):
    for make, message in [
        (lambda: OscillationPoint(0.9, 2.5), "must be in eV²"),
        (lambda: FarDetector(SYSTEMATICS, events, edges=[300, 600]), "not MeV"),
        (lambda: FarDetector(SYSTEMATICS, events.with_columns(W=1e3 * events["W"])), "in MeV"),
        (lambda: FarDetector(SYSTEMATICS, events, exposure=0), "positive"),
        (lambda: far.target(np.ones(far.shape).T, posterior), "must have shape"),
        (lambda: far.target(np.zeros(far.shape), posterior), "not all 0"),
    ]:
        with pytest.raises(InputError, match=message):
            make()


def test_the_study_gives_numbers_and_figures_and_fails_without_systematics():
    near = NearDetector.simulated(20_000, seed=1)
    flow = Flow.from_gaussian(*near.fit(), near.names)
    study = study_far_detector(near, flow, interactions=20_000, throws=500)
    numbers, comparison = json.loads(json.dumps(study.numbers)), study.comparison
    for name, truth in numbers["truth"].items():
        fits = comparison.fits[name]
        assert abs(fits["joint"].best - truth) < 3 * fits["joint"].sigma
        assert_allclose(fits["flow"].intervals, fits["gaussian"].intervals, rtol=1e-5)
        assert numbers["fits"][name]["widening"] > 0.3
    assert comparison.worst("statistics") > 0.5
    assert (study.rates["oscillated"].median < study.rates["unoscillated"].median).all()
    assert [len(figure.axes) for figure in study.figures().values()] == [4, 4, 4]
