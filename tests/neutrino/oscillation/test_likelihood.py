import pickle

import jax
import numpy as np
import pytest
from closed_form import TRUTH, LogNormal, survival
from iminuit import Minuit
from scipy import stats

from nfconstraint import InputError
from nfconstraint.arrays import namespace
from nfconstraint.neutrino.oscillation import (
    Component,
    Likelihood,
    Oscillation,
    pseudo_experiment,
    two_flavour,
)
from nfconstraint.neutrino.oscillation.scan import Scan
from nfconstraint.neutrino.simulation import Events

DENSITY, OSCILLATION = LogNormal(), two_flavour()
DATA, COUNT = pseudo_experiment(DENSITY, OSCILLATION, TRUTH, observed=150, seed=1)
SIGNAL = Component(DENSITY, COUNT, OSCILLATION)


def tilt(events, values):
    return (
        values[0] * events["E_nu"] ** values[1] * (1 + 0.1 * namespace(values).log(events["reco"]))
    )


def with_nuisances(**options):
    signal = Component(
        LogNormal(conditional=True), COUNT, OSCILLATION, reweight=tilt, nuisances=["norm", "tilt"]
    )
    return Likelihood(DATA, signal, Component(LogNormal(0.4), 20, None), **options)


POINT = TRUTH | {"norm": 1.1, "tilt": -0.2, "shift": 0.03}


@pytest.mark.parametrize("seed", range(4))
def test_it_is_equation_31(seed):
    theta, dm2 = np.random.default_rng(seed).uniform(0, [np.pi / 2, 6e-3])
    joint, total = DENSITY.brute_force(DATA["reco"], lambda e, _: survival(e, theta, dm2))
    shape = np.log(joint / total).sum()
    expected = stats.poisson.logpmf(len(DATA), COUNT * total) + shape
    assert Likelihood(DATA, SIGNAL)(theta, dm2) == pytest.approx(-2 * expected, abs=2e-3)
    found = Likelihood(DATA, SIGNAL, shape_only=True).log_likelihood({"theta": theta, "dm2": dm2})
    assert found == pytest.approx(shape, abs=1e-3)


def test_nodes_are_added_where_the_phase_turns_quickly():
    # At 0.1 GeV and 1300 km the phase turns by 25 radians over one σ of an event's energy.
    density, reco = LogNormal(0.5, 0.25, 0.25), np.geomspace(0.1, 2, 25)
    likelihood = Likelihood({"reco": reco}, Component(density, 1, two_flavour(1300)))
    for dm2 in (2.5e-3, 4.1e-3, 6e-3):
        exact, total = density.brute_force(reco, lambda e, _, m=dm2: survival(e, 0.78, m, 1300))
        point = {"theta": 0.78, "dm2": dm2}
        np.testing.assert_allclose(likelihood.intensity(point), exact, rtol=2e-4)
        assert likelihood.expected(point) == pytest.approx(total, rel=1e-4)


def test_backgrounds_add_with_their_own_oscillations_and_supports():
    low, high = LogNormal(0.3, support=(0.02, 0.5)), LogNormal(1.5, support=(0.4, 50))
    leak = Oscillation(lambda energy, theta: np.sin(theta) ** 2 / (1 + energy), {"theta": (0, 1)})
    reco = np.array([0.3, 0.6, 10.0])
    parts = SIGNAL, Component(low, 30, None), Component(high, 7, leak)
    likelihood = Likelihood({"reco": reco}, *parts)
    a = DENSITY.brute_force(reco, lambda e, _: COUNT * survival(e, **TRUTH))
    b = low.brute_force(reco, lambda e, _: 30)
    c = high.brute_force(reco, lambda e, _: 7 * np.sin(TRUTH["theta"]) ** 2 / (1 + e))
    exact = a[0] * [1, 1, 0] + b[0] * [1, 0, 0] + c[0] * [0, 1, 1]
    np.testing.assert_allclose(likelihood.intensity(TRUTH), exact, rtol=5e-5)
    assert likelihood.expected(TRUTH) == pytest.approx(a[1] + b[1] + c[1], rel=1e-6)
    assert likelihood.limits["theta"] == (0, 1)


@pytest.mark.parametrize("options", [{}, {"reweight": lambda _, v: v[0], "nuisances": ["size"]}])
def test_a_background_that_covers_no_event_only_adds_to_the_count(options):
    remote = Component(LogNormal(30, support=(20, 50)), 3, None, **options)
    found = Likelihood(DATA, SIGNAL, remote).log_likelihood(TRUTH | {"size": 1})
    assert found == pytest.approx(Likelihood(DATA, SIGNAL).log_likelihood(TRUTH) - 3)


def test_a_weight_counts_as_so_many_events():
    repeats = np.arange(len(DATA)) % 3
    weighted = Likelihood(DATA.with_weights(repeats), SIGNAL)
    repeated = Likelihood(DATA.select(np.repeat(np.arange(len(DATA)), repeats)), SIGNAL)
    assert weighted(0.7, 2e-3) == pytest.approx(repeated(0.7, 2e-3), abs=1e-9)


def test_reweighting_and_a_conditional_density_multiply():
    def factor(energy, reco):
        weight = tilt({"E_nu": energy, "reco": reco}, np.array([1.1, -0.2]))
        return COUNT * 1.06 * weight * survival(energy, **TRUTH)

    signal = DENSITY.brute_force(DATA["reco"], factor, shift=0.03)
    background = LogNormal(0.4).brute_force(DATA["reco"], lambda e, _: 20)
    likelihood = with_nuisances()
    np.testing.assert_allclose(likelihood.intensity(POINT), signal[0] + background[0], rtol=1e-4)
    assert likelihood.expected(POINT) == pytest.approx(signal[1] + background[1], rel=5e-4)


@pytest.mark.parametrize("shape_only", [False, True])
def test_a_grid_has_the_values_of_single_points(shape_only):
    likelihood = with_nuisances(shape_only=shape_only)
    axes = {"theta": np.linspace(0, 1.5, 30), "dm2": np.linspace(0, 6e-3, 23)}
    found = Scan(likelihood, axes)(POINT)
    for i, j in np.random.default_rng(0).integers(0, found.shape, (12, 2)):
        point = POINT | {"theta": axes["theta"][i], "dm2": axes["dm2"][j]}
        assert found[i, j] == pytest.approx(likelihood.log_likelihood(point), abs=1e-3)


def test_the_density_is_evaluated_once_for_each_event():
    density = LogNormal()
    likelihood = Likelihood(DATA, Component(density, COUNT, OSCILLATION))
    Scan(likelihood, {"theta": np.linspace(0, 1, 9), "dm2": np.linspace(0, 5e-3, 9)})({})
    Minuit(likelihood, **TRUTH).migrad()
    assert density.rows_evaluated == len(DATA)


def test_jax_gives_the_value_and_the_slopes_of_numpy():
    likelihood = with_nuisances()
    with jax.enable_x64():
        value, gradient = jax.jit(jax.value_and_grad(likelihood.jax))(POINT)
        assert likelihood.jax(POINT | {"dm2": 7e-3}) == -np.inf
    assert float(value) == pytest.approx(likelihood.log_likelihood(POINT), abs=1e-8)
    for name, at in POINT.items():
        low, high = (likelihood.log_likelihood(POINT | {name: at * s}) for s in (0.99999, 1.00001))
        assert float(gradient[name]) == pytest.approx((high - low) / (2e-5 * at), rel=1e-5)
    with jax.enable_x64(False), pytest.raises(InputError, match="jax_enable_x64"):
        likelihood.jax(POINT)


def test_minuit_finds_one_minimum_with_and_without_the_gradient():
    plain = Likelihood(DATA, SIGNAL)
    fits = [
        Minuit(cost, **TRUTH).migrad() for cost in (plain, Likelihood(DATA, SIGNAL, gradient=True))
    ]
    assert [fit.ngrad > 0 for fit in fits] == [False, True]
    np.testing.assert_allclose(fits[0].values, fits[1].values, atol=0.03 * fits[0].errors["theta"])
    with jax.enable_x64():
        hessian = np.array(jax.hessian(plain.jax)(np.array(fits[0].values)))
    np.testing.assert_allclose(fits[0].errors, np.sqrt(np.diag(np.linalg.inv(-hessian))), rtol=0.03)
    assert pickle.loads(pickle.dumps(plain))(0.7, 2e-3) == plain(0.7, 2e-3)


def test_a_probability_from_a_table_with_kinks_plugs_in():
    knots = np.geomspace(0.05, 10, 60)

    def tabulated(energy, theta):
        return np.interp(energy, knots, survival(knots, theta, 2.5e-3))

    oscillation = Oscillation(tabulated, {"theta": (0.5, 0.7)})
    likelihood = Likelihood(DATA, Component(DENSITY, 1, oscillation))
    exact = DENSITY.brute_force(DATA["reco"], lambda e, _: tabulated(e, 0.6))[0]
    np.testing.assert_allclose(likelihood.intensity({"theta": 0.6}), exact, rtol=2e-3)


def test_the_users_functions_may_change_the_energies_that_they_get():
    def in_mev(energy, theta, dm2):
        energy *= 1000
        return survival(energy, theta, dm2, 295e3)

    def slope(events, values):
        events["E_nu"] -= 0.6
        return 1 + values[0] * events["E_nu"]

    oscillation = Oscillation(in_mev, OSCILLATION.ranges)
    assert oscillation(0.6, TRUTH) == pytest.approx(survival(0.6, **TRUTH))
    signal = Component(DENSITY, COUNT, oscillation, reweight=slope, nuisances=["slope"])
    likelihood = Likelihood(DATA, signal)
    for value in (0.1, 0.2):
        exact, _ = DENSITY.brute_force(
            DATA["reco"], lambda e, _, a=value: COUNT * (1 + a * (e - 0.6)) * survival(e, **TRUTH)
        )
        np.testing.assert_allclose(likelihood.intensity(TRUTH | {"slope": value}), exact, rtol=1e-4)


def test_three_flavours_from_a_library_become_two_without_the_small_terms():
    was_double = jax.config.jax_enable_x64
    import jaxnu

    jax.config.update("jax_enable_x64", was_double)  # which that import turns on

    @jax.jit
    def three_flavours(energy, theta, dm2, small):
        parameters = jaxnu.OscParams(
            0.58, 1e-6 + 0.15 * small, theta, 3.4, 1e-10 + 7e-5 * small, dm2
        )
        muon = {"flavor_in": jaxnu.Flavor.MU, "flavor_out": jaxnu.Flavor.MU}
        return jaxnu.probability_constant(parameters, energy, 295.0, density=2.6, **muon)

    ranges = {"theta": (0.5, 1.1), "dm2": (2e-3, 3e-3), "small": (0, 1)}
    with jax.enable_x64():
        three = Likelihood(DATA, Component(DENSITY, COUNT, Oscillation(three_flavours, ranges)))
        without, whole = (three.intensity(TRUTH | {"small": small}) for small in (0, 1))
    np.testing.assert_allclose(without, Likelihood(DATA, SIGNAL).intensity(TRUTH), rtol=1e-4)
    assert abs(whole / without - 1).max() > 0.05


def reweighted(function):
    return Likelihood(DATA, Component(DENSITY, 1, None, reweight=function, nuisances=["a"]))(1.0)


def oscillated(function):
    return Component(DENSITY, 1, Oscillation(function, {"a": (0, 1)}))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Likelihood(Events({"reco": []}), SIGNAL), "data set is empty"),
        (lambda: Likelihood({"p_mu": [0.5]}, SIGNAL), "no column 'reco'"),
        (lambda: Likelihood({"reco": [0.5, 600]}, SIGNAL), "outside the density's support"),
        (lambda: Likelihood(DATA, DENSITY), "each Component"),
        (lambda: Likelihood(DATA, SIGNAL)(0.7, 2.5), "dm2 = 2.5 is outside 0 to 0.006"),
        (lambda: Likelihood(DATA, SIGNAL).expected({"Theta": 1}), "'theta'; did you mean 'Theta'"),
        (lambda: with_nuisances().expected(POINT | {"shift": 0.3}), "range that was simulated"),
        (lambda: Component(DENSITY, 0, None), "positive number"),
        (lambda: Component(DENSITY, 1, survival), r"Oscillation\(function, ranges\)"),
        (lambda: Component(DENSITY, 1, None, reweight=tilt), "given together"),
        (lambda: Component(DENSITY, 1, two_flavour(295_000)), "turns too quickly"),
        (lambda: two_flavour(-1), "baseline must be a positive"),
        (lambda: Oscillation(survival, {"theta": (1, 0)}), "range of 'theta'"),
        (lambda: oscillated(lambda e, a: 100 * a + 0 * e), "between 0 and 1"),
        (lambda: oscillated(lambda e, a: np.nan * e), "is nan at"),
        (lambda: oscillated(lambda e, a: a), "one number for each"),
        (lambda: oscillated(lambda e, a: np.ones_like(e, np.float32)), "float32"),
        (lambda: reweighted(lambda events, values: events["Q2"]), "asks for 'Q2'"),
        (lambda: reweighted(lambda events, values: np.ones(3)), "one factor for each"),
        (lambda: reweighted(lambda events, values: np.nan * events["reco"]), "NaN"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
