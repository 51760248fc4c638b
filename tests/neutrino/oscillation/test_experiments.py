import numpy as np
import pytest
from closed_form import TRUTH, LogNormal, survival
from scipy import stats

from nfconstraint import InputError
from nfconstraint.neutrino.oscillation import (
    Asimov,
    Component,
    HistogramDensity,
    Likelihood,
    pseudo_experiment,
    two_flavour,
)
from nfconstraint.neutrino.simulation import Events, QuasiElastic

DENSITY, OSCILLATION = LogNormal(), two_flavour()
SURVIVING = DENSITY.brute_force([1.0], lambda e, _: survival(e, **TRUTH))[1]


def even(seed, count=2**14):
    return DENSITY.from_scores(stats.norm.ppf(stats.qmc.Sobol(2, seed=seed).random(count)))


@pytest.fixture(scope="module")
def asimov():
    return Asimov(map(even, range(8)), OSCILLATION, TRUTH, observables=["reco"], rows=2000)


def test_the_number_of_survivors_is_poisson():
    sizes = [
        len(pseudo_experiment(DENSITY, two_flavour(1), TRUTH, count=50, seed=seed)[0])
        for seed in range(300)
    ]
    assert np.mean(sizes) == pytest.approx(50, abs=1.3)
    assert np.var(sizes) == pytest.approx(50, abs=13)


def test_a_rare_background_may_give_no_event():
    data, _ = pseudo_experiment(QuasiElastic(), OSCILLATION, TRUTH, count=1e-9, seed=1)
    assert (len(data), data.names) == (0, ("p_mu", "theta_mu", "E_nu"))


@pytest.mark.parametrize("size", [{"observed": 3000}, {"count": 10_000}, {}])
def test_survivors_of_a_weighted_table_follow_the_oscillated_spectrum(size):
    energy = np.geomspace(0.15, 3, 40_000)
    weights = stats.norm.pdf(np.log(energy), DENSITY.mean, DENSITY.width)
    table = Events({"E_nu": energy}, weights)
    data, count = pseudo_experiment(table, OSCILLATION, TRUTH, seed=1, **size)
    cumulative = np.cumsum(weights * survival(energy, **TRUTH))
    test = stats.kstest(data["E_nu"], lambda e: np.interp(e, energy, cumulative / cumulative[-1]))
    assert test.pvalue > 0.01
    assert data.weights is None
    for expected in (count * SURVIVING, size.get("observed", len(data))):
        assert len(data) == pytest.approx(expected, abs=4 * np.sqrt(expected))


def test_the_true_density_has_no_bias(asimov):
    bias = asimov.bias(DENSITY)
    assert asimov.data(1000).total == pytest.approx(1000 * SURVIVING, rel=2e-4)
    for name, most in {"theta": 1e-4, "dm2": 3e-7}.items():
        assert abs(bias.values[name]) < 4 * bias.errors[name] < 4 * most


def test_an_error_in_the_energy_scale_shows_in_dm2(asimov):
    class Stretched(LogNormal):
        def given(self, x):
            return super().given(x * 1.01)

    # Its spectrum in reco is right, and every energy is 1% high.
    bias = asimov.bias(Stretched(peak=0.65 * 1.01))
    assert bias.values["dm2"] == pytest.approx(0.01 * TRUTH["dm2"], rel=0.02)


def test_a_conditional_density_is_held_at_the_given_nuisances(asimov):
    conditional = LogNormal(conditional=True)
    bias = asimov.bias(conditional, {"shift": 0.01})
    assert bias.values["dm2"] == pytest.approx(0.01 * TRUTH["dm2"], rel=0.03)
    assert abs(bias.values["theta"]) < 2e-4
    with pytest.raises(InputError, match="give nuisances="):
        asimov.bias(conditional)


def test_the_error_of_a_bias_is_its_scatter_between_samples():
    options = {"observables": ["reco"], "rows": 60}
    biases = [
        Asimov(DENSITY.sample(8000, seed), OSCILLATION, TRUTH, seed=seed, **options).bias(DENSITY)
        for seed in range(40)
    ]
    for name in TRUTH:
        pulls = [bias.values[name] / bias.errors[name] for bias in biases]
        assert abs(np.mean(pulls)) < 0.5
        assert 0.7 < np.std(pulls) < 1.45


def test_the_histograms_bias_falls_as_its_bins_shrink(asimov):
    simulation = even(99, 2**19)
    coarse, fine = (
        asimov.bias(HistogramDensity(simulation, "reco", bins=bins, energy_bins=2 * bins))
        for bins in (10, 150)
    )
    for name, most in {"theta": 3e-4, "dm2": 2e-6}.items():
        assert abs(fine.values[name]) < most < abs(coarse.values[name]) / 2


def test_a_histogram_is_a_normalised_density_in_each_observable():
    rng, events = np.random.default_rng(0), even(1, 2**18)
    simulation = events.with_columns(other=(other := rng.random(len(events)))).with_weights(other)
    histogram = HistogramDensity(simulation, ["other", "reco"], bins=[12, 30])
    data = {"reco": np.linspace(0.45, 0.95, 9), "other": np.linspace(0.5, 0.9, 9)}
    found = Likelihood(data, Component(histogram, 1, None)).intensity({})
    exact = DENSITY.brute_force(data["reco"], lambda e, _: 1)[0] * 2 * data["other"]
    np.testing.assert_allclose(found, exact, rtol=0.15)
    with pytest.raises(InputError, match="far outside the histogram"):
        Likelihood({"reco": [600.0], "other": [0.5]}, Component(histogram, 1, None))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pseudo_experiment(DENSITY, OSCILLATION, TRUTH), "either observed= or count="),
        (lambda: pseudo_experiment(DENSITY, OSCILLATION, {"theta": 1}, count=9), "true values"),
        (lambda: pseudo_experiment(even(0), OSCILLATION, TRUTH | {"dm2": 2.4}), "Check the unit"),
        (lambda: pseudo_experiment(DENSITY, OSCILLATION, TRUTH, observed=1e12), "takes up to"),
        (lambda: Asimov([even(0)], OSCILLATION, TRUTH, observables=["reco"]), "4 or more"),
        (lambda: HistogramDensity(even(0), ["reco"], bins=10**7), "at most 50,000,000 cells"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


def test_no_bias_is_claimed_at_maximal_mixing():
    asimov = Asimov(
        even(0), OSCILLATION, TRUTH | {"theta": np.pi / 4}, observables=["reco"], rows=9
    )
    with pytest.raises(InputError, match="on a boundary"):
        asimov.bias(DENSITY)
