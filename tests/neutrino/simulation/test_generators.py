import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import constants, integrate, stats

from nfconstraint import InputError
from nfconstraint.neutrino.simulation import (
    CCQE_NUMU,
    MUON_AND_ENERGY,
    REWEIGHTING,
    Flux,
    QuasiElastic,
    generate_interactions,
    read_events,
    survival_probability,
)
from nfconstraint.neutrino.simulation.hadrons import leave_nucleus
from nfconstraint.neutrino.simulation.interactions import CHANNELS
from nfconstraint.neutrino.simulation.kinematics import MUON, NUCLEON, invariant_mass

FREE = {"binding_energy": 0, "fermi_momentum": 0}


def line(energy):
    return Flux([energy - 1e-7, energy + 1e-7], [1])


def textbook(q2, energy, sign, m=MUON, big=NUCLEON):
    """dσ/dQ² in 1e-38 cm² per GeV², in Llewellyn Smith's own form with A, B and C."""
    tau, electric = q2 / (4 * big**2), 1 / (1 + q2 / 0.843**2) ** 2
    f1, f2 = electric * (1 + 4.7059 * tau) / (1 + tau), electric * 3.7059 / (1 + tau)
    fa = 1.2723 / (1 + q2 / 1.03**2) ** 2
    fp = 2 * big**2 * fa / (0.13957**2 + q2)
    a = (1 + tau) * fa**2 - (1 - tau) * f1**2 + tau * (1 - tau) * f2**2 + 4 * tau * f1 * f2
    a -= m**2 / (4 * big**2) * ((f1 + f2) ** 2 + (fa + 2 * fp) ** 2 - 4 * (1 + tau) * fp**2)
    b, c = 4 * tau * fa * (f1 + f2), (fa**2 + f1**2 + tau * f2**2) / 4
    s_u = (4 * big * energy - q2 - m**2) / big**2
    strength = (1.16638e-5 * 0.9737 * 0.197327e-13) ** 2 * 1e38
    terms = a * (m**2 + q2) / big**2 + sign * b * s_u + c * s_u**2
    return strength * big**2 / (8 * np.pi * energy**2) * terms


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("energy", [0.25, 0.6, 5])
def test_free_nucleons_follow_the_textbook_cross_section(energy, sign):
    generator = QuasiElastic(line(energy), antineutrino=sign < 0, **FREE)
    events = generator.generate(30_000, 1, ["Q2", "q0"])
    assert_allclose(events["Q2"], 2 * NUCLEON * events["q0"], atol=1e-9)
    s = NUCLEON**2 + 2 * NUCLEON * energy
    e_mu = (s + MUON**2 - NUCLEON**2) / (2 * s**0.5)
    ends = (s - NUCLEON**2) / s**0.5 * (e_mu + np.array([-1, 1]) * (e_mu**2 - MUON**2) ** 0.5)
    grid = np.linspace(*(ends - MUON**2), 20_000)
    below = integrate.cumulative_trapezoid(textbook(grid, energy, sign), grid, initial=0)
    assert generator.rate == pytest.approx(below[-1], rel=1e-4)
    assert stats.kstest(events["Q2"], lambda q2: np.interp(q2, grid, below / below[-1]))[1] > 1e-3


def test_a_bound_nucleon_leaves_on_its_mass_shell_and_pays_its_binding():
    generator = QuasiElastic(line(2), binding_energy=0.03)
    energy, lepton, nucleon, *_ = next(generator.vertices(10_000, np.random.default_rng(1)))
    assert_allclose(invariant_mass(lepton), MUON, rtol=1e-9)
    assert_allclose(invariant_mass(nucleon), NUCLEON, rtol=1e-9)
    assert_allclose(lepton[0] + nucleon[0], energy + NUCLEON - 0.03)
    initial = (lepton + nucleon)[1:] - np.outer([0, 0, 1], energy)
    assert (initial**2).sum(axis=0).mean() == pytest.approx(0.6 * 0.22**2, rel=0.04)
    # Head-on collisions are the more frequent, by 1 - pz/M.
    assert initial[2].mean() == pytest.approx(-(0.22**2) / 5 / NUCLEON, abs=0.005)


@pytest.mark.parametrize("antineutrino", [False, True])
@pytest.mark.parametrize("axial_mass", [0.3, 1.03, 3])
@pytest.mark.parametrize("top", [0.3, 30])
def test_no_trial_outweighs_the_ceiling_of_the_rejection(antineutrino, axial_mass, top):
    flux = Flux([0, top], [1])
    generator = QuasiElastic(flux, axial_mass=axial_mass, antineutrino=antineutrino)
    _, weights = generator._trials(np.random.default_rng(0).random((5, 50_000)))
    assert 0 <= weights.min() < weights.max() < generator._ceiling()


def test_a_seed_fixes_the_events_and_fewer_are_the_start_of_more():
    generator = QuasiElastic()
    few, many = (generator.generate(n, 3).array(MUON_AND_ENERGY) for n in (100, 20_000))
    assert_array_equal(few, many[:100])
    assert len(np.unique(many[:, 2])) == 20_000
    assert 0.2 <= many[:, 2].min() < many[:, 2].max() <= 3


def mean(events, weights=1):
    return np.average(events.array(MUON_AND_ENERGY), 0, events.each_weight * weights)


def test_even_events_have_the_random_ones_means_and_far_less_noise():
    generator, count = QuasiElastic(), 2**17
    random = generator.generate(count, 1)
    error = random.array(MUON_AND_ENERGY).std(axis=0) / count**0.5
    even = np.array([mean(generator.weighted(count, seed)) for seed in range(4)])
    assert (abs(even - mean(random)) < 4 * error).all()
    assert (even.std(axis=0) < error / 10).all()


def test_reweighting_gives_the_rate_and_shape_of_another_axial_mass():
    nominal, other = QuasiElastic(), QuasiElastic(axial_mass=1.3)
    events = nominal.weighted(2**16, 1, (*MUON_AND_ENERGY, *REWEIGHTING))
    weights = nominal.axial_weights(events, [1.03, 1.3])
    assert_allclose(events.weights @ weights, [1, other.rate / nominal.rate], rtol=1e-3)
    assert_allclose(mean(events, weights[:, 1]), mean(other.weighted(2**16, 2)), rtol=1e-3)

    def rate(mass):
        return events.weights @ nominal.axial_weights(events, mass)

    with jax.enable_x64():
        assert jax.grad(rate)(1.1) == pytest.approx((rate(1.101) - rate(1.099)) / 0.002, rel=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: QuasiElastic(binding_energy=27), "binding_energy must be from 0 to 0.1 GeV"),
        (lambda: QuasiElastic(energy_range=(200, 3000)), "no flux from 200"),
        (lambda: QuasiElastic(line(0.05)).generate(1), "below the threshold"),
        (lambda: QuasiElastic(line(0.05)).weighted(8), "below the threshold"),
        (lambda: generate_interactions(8, flux=line(0.05)), "below the threshold"),
        (lambda: QuasiElastic().generate(1, names=["E_miss"]), "no column 'E_miss'"),
        (lambda: QuasiElastic().axial_weights(QuasiElastic().generate(1), 1.1), "REWEIGHTING"),
    ],
)
def test_settings_that_give_no_events_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize("channel", CHANNELS, ids=lambda channel: str(channel.mode))
def test_every_channel_conserves_four_momentum_with_particles_on_shell(channel):
    rng = np.random.default_rng(1)
    vertices = next(channel.vertices(2000, Flux([1, 8], [1]), False, rng))
    born, final = leave_nucleus(vertices, channel.products, 13, rng)
    total = [born.sum(row, slice(None)) for row in born.vector]
    assert_allclose(total, vertices.lepton + vertices.hadrons, atol=1e-9)
    for particles in (born, final):
        masses = invariant_mass(particles.vector)
        assert_allclose(masses[particles.pdg > 2000], NUCLEON, rtol=1e-6)
        assert_allclose(masses[np.isin(particles.pdg, (111, 211))], 0.1395704, rtol=1e-6)
    assert (final.sum(final.vector[0], slice(None)) < total[0] + 1e-9).all()


def test_interactions_have_the_hadrons_that_their_channel_implies():
    neutrinos, antineutrinos = (generate_interactions(20_000, 1, None, own) for own in (0, 1))
    assert_array_equal(generate_interactions(20_000, 1)["W"], neutrinos["W"])
    clean = neutrinos.select("mode == 1 and fsi_loss < 1e-9")
    assert_allclose(clean["E_miss"] + clean["p_miss"] ** 2 / (22 * NUCLEON), 0.027, atol=1e-7)
    assert (clean["p_proton"] > 0).all()
    assert not neutrinos.select("mode < 3")["E_pions"].any()
    assert np.median(neutrinos.select("mode == 11")["W"]) == pytest.approx(1.232, abs=0.05)
    assert (neutrinos["p_pion_1"] >= neutrinos["p_pion_2"]).all()
    quasi_elastic = antineutrinos.select("mode == -1")
    assert not quasi_elastic["p_proton"].any()
    assert 1 / 7 < np.mean(quasi_elastic["p_miss"] < 1e-9) < 0.25  # hydrogen, never blocked
    assert set(antineutrinos["pdg_lepton"]) == {-13, -14}


def test_the_generators_resemble_nuwro(shared):
    nuwro = read_events(shared / "data/events/NuWro_numu_x_numu_FlatTree_Beam.root")
    nuwro = nuwro.select("0.5 < E_nu < 0.7")
    ours = generate_interactions(30_000, 1).select("0.5 < E_nu < 0.7")
    shares = [np.histogram(own["mode"], [1, 2, 3, 30, 60])[0] / len(own) for own in (ours, nuwro)]
    assert_allclose(*shares, atol=0.04)
    elastic = QuasiElastic(energy_range=(0.5, 0.7)).generate(20_000, 1)
    for name in ("p_mu", "theta_mu"):
        assert stats.ks_2samp(elastic[name], nuwro.select(CCQE_NUMU)[name]).statistic < 0.06


def test_survival_is_that_of_two_mixed_mass_states_on_numpy_and_jax():
    energy, theta, dm2, baseline = np.linspace(0.2, 3, 9), 0.6, 2.5e-3, 810
    phase = dm2 * baseline * 1e3 / (2 * energy * 1e9 * constants.hbar * constants.c / constants.e)
    expected = abs(np.cos(theta) ** 2 + np.sin(theta) ** 2 * np.exp(1j * phase)) ** 2
    assert_allclose(survival_probability(list(energy), theta, dm2, baseline), expected, atol=1e-6)
    with jax.enable_x64():
        traced = jax.jit(lambda t, d: survival_probability(energy, t, d, baseline))(theta, dm2)
    assert_allclose(traced, expected, atol=1e-6)
