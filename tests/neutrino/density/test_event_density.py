"""A trained density against the closed form, and its parts against the whole flow."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import page_reader
import pytest
from scipy import special
from toy_events import energy_given, log_density, toy_events

from nfconstraint import Flow, FormatError, InputError, NFConstraint
from nfconstraint.adapters import onnx
from nfconstraint.neutrino.density import as_density, goodness_of_fit, load_density
from nfconstraint.neutrino.density.plots import plot_latent, plot_training
from nfconstraint.neutrino.density.record import as_metadata
from nfconstraint.neutrino.simulation import survival_probability

UNSEEN = toy_events(4000, seed=10)
MUONS = UNSEEN.array(["p_mu", "theta_mu"])[:200]
SCORES = np.linspace(-5, 5, 81)
SHARES = special.softmax(-(SCORES**2) / 2)


def survival(energy):
    return survival_probability(energy, 0.75, 2.5e-3)


def test_weighted_events_give_the_true_density(density):
    assert abs(np.mean(log_density(UNSEEN) - density.log_prob(UNSEEN))) < 0.01
    assert goodness_of_fit(density, UNSEEN).passed
    assert not goodness_of_fit(density, toy_events(4000, seed=10, scale=0.15)).passed
    assert "noise" not in str(goodness_of_fit(density, toy_events(50_000, seed=10, scale=0.15)))
    assert density.flow.provenance["passed"]
    assert density.total == pytest.approx(120_000, rel=0.01)
    assert density.rate() == 1


def test_a_missing_observable_is_derived_as_it_is_in_training(density):
    cosines = UNSEEN.only(["p_mu", "E_nu"]).with_columns(cos_theta_mu=np.cos(UNSEEN["theta_mu"]))
    np.testing.assert_allclose(density.latent(cosines), density.latent(UNSEEN), atol=1e-8)
    assert goodness_of_fit(density, cosines) == goodness_of_fit(density, UNSEEN)


def test_the_energy_given_the_muon(density):
    found = density.given(MUONS).energies(SCORES) @ SHARES
    assert np.sqrt(np.mean((found / energy_given(*MUONS.T).mean() - 1) ** 2)) < 0.01


def test_the_parts_make_up_the_flow(density):
    given, energies = density.given(MUONS), UNSEEN["E_nu"][:200, None]
    whole = density.flow.log_prob(np.c_[MUONS, energies]) + density.flow.model.architecture.log_mass
    np.testing.assert_allclose(given.log_marginal + given.log_prob(energies)[:, 0], whole)
    np.testing.assert_allclose(given.energies(given.scores(energies)), energies)
    np.testing.assert_allclose(density.latent(UNSEEN)[:200, 2:], given.scores(energies))


def test_the_marginal_is_the_integral_over_the_energy(density):
    transfer = np.geomspace(1e-3, 5, 4000)
    for muon in MUONS[:3]:
        values = np.exp(density.flow.log_prob(np.c_[np.tile(muon, (4000, 1)), muon[0] + transfer]))
        expected = np.exp(density.given(muon[None]).log_marginal[0])
        assert np.trapezoid(values, transfer) == pytest.approx(expected, rel=1e-3)


def test_the_spectrum_agrees_with_throws_and_converges(density):
    def mean(points):
        energies, weights = density.spectrum(points=points)
        return weights @ survival(energies)

    thrown = survival(density.sample(50_000, seed=1)["E_nu"])
    assert mean(2**13) == pytest.approx(thrown.mean(), abs=4 * thrown.std() / 50_000**0.5)
    assert mean(2**13) == pytest.approx(mean(2**11), abs=3e-4)
    with pytest.raises(InputError, match="power of two"):
        density.spectrum(points=1000)


def test_bounds(density):
    thrown = density.sample(20_000, seed=2)
    assert density.flow.model.parameters.contains(thrown.array(density.flow.names)).all()
    outside = [[-0.1, 1, 0.6], [0.4, -0.1, 0.6], [0.4, 3.2, 0.6], [0.4, 1, -0.1]]
    assert np.isneginf(density.flow.log_prob(outside)).all()
    assert np.isfinite(density.flow.log_prob([[0.8, 0, 0.85], [0.2, np.pi, 0.9]])).all()
    assert (density.given(MUONS).energies([-40, 40]) > 0).all()


def test_an_angle_on_its_bound_is_covered_if_the_smallest_simulated_one_is(density):
    momenta = np.geomspace(*density.simulated_range["p_mu"], 200)
    smallest, zero = (
        density.covers(np.c_[momenta, np.full(200, angle)])
        for angle in (density.simulated_range["theta_mu"][0], 0)
    )
    assert smallest.any()
    assert (zero == smallest).all()


def test_no_drawn_energy_is_zero(density):
    class Extreme(np.random.Generator):
        def standard_normal(self, shape):
            return 6 * super().standard_normal(shape)

    assert density.sample(2000, Extreme(np.random.PCG64(1)))["E_nu"].min() > 0


def test_one_file_holds_it_all(conditional, tmp_path):
    conditional.save(path := tmp_path / "density.nfm")
    loaded, point = load_density(path), {"scale": 0.1, "norm": 0.8}
    assert (loaded.nuisances, loaded.observables) == (("scale", "norm"), ("p_mu", "theta_mu"))
    assert loaded.rate(point) == conditional.rate(point)
    assert (loaded.log_prob(UNSEEN, point) == conditional.log_prob(UNSEEN, point)).all()
    document, tensors = page_reader.read(path)
    for probe in document["probes"]:
        found = page_reader.log_prob(document, tensors, probe["point"])
        assert found == pytest.approx(probe["log_prob"], abs=1e-8)


def test_other_files_are_refused(density, tmp_path):
    constraint = Flow.from_gaussian([0, 0, 0], np.eye(3), density.flow.names)
    constraint.save(path := tmp_path / "constraint.nfm")
    with pytest.raises(FormatError, match=r"constraint\.nfm: it is a constraint"):
        load_density(path)
    described = as_metadata(density.description, constraint.model)
    with pytest.raises(FormatError, match="layers are not those"):
        as_density(constraint.with_metadata(described))
    notes = density.flow.metadata["event_density"]
    for change, message in [({"total": -1}, "damaged"), ({"nominal": [1, 2]}, "does not fit")]:
        with pytest.raises(FormatError, match=message):
            as_density(density.flow.with_metadata({"event_density": notes | change}))


def test_a_description_holds_only_for_the_flow_that_it_was_made_with(
    density, conditional, tmp_path
):
    renamed = density.flow.rename({"p_mu": "p"}).with_metadata({"author": "someone"})
    assert as_density(renamed).simulated_range["p"] == density.simulated_range["p_mu"]
    with pytest.raises(FormatError, match="reshaped"):
        as_density(density.flow.marginal(["theta_mu", "p_mu", "E_nu"]))

    conditional.save(path := tmp_path / "density.nfm")
    head, key, tail = path.read_bytes().partition(b"coefficient")
    place = tail.index(b".") + 1
    digit = b"2" if tail[place:].startswith(b"1") else b"1"
    path.write_bytes(head + key + tail[:place] + digit + tail[place + 1 :])
    with pytest.raises(FormatError, match="rate or support changed"):
        load_density(path)


def test_the_flow_serves_the_adapters(density, tmp_path):
    points, constraint = UNSEEN.array(density.flow.names)[:5], NFConstraint(density.flow)
    expected = density.flow.log_prob(points)
    costs = [constraint(*point) for point in points]
    np.testing.assert_allclose(np.diff(costs), -2 * np.diff(expected))
    onnx.export(density.flow, path := tmp_path / "density.onnx")
    session = onnxruntime.InferenceSession(path)
    found = session.run(None, {session.get_inputs()[0].name: points})[0]
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("muon", "message"),
    [((40.0, 0.3), "1 of 201 events is outside .* p_mu = 40,"), ((0.08, 0.005), "nothing near")],
)
def test_data_outside_the_support_are_named(density, muon, message):
    density.check(toy_events(40_000, seed=11).only(["p_mu", "theta_mu"]))
    rows = np.vstack([MUONS, muon])
    assert density.covers(rows).tolist() == [True] * 200 + [False]
    with pytest.raises(InputError, match=message):
        density.check({"p_mu": rows[:, 0], "theta_mu": rows[:, 1]})


def test_events_that_a_background_covers_keep_their_place_in_the_message(density):
    data = {"p_mu": [40, MUONS[0, 0], 45], "theta_mu": [0.3, MUONS[0, 1], 0.3]}
    density.check(data, excused=np.array([True, False, True]))
    with pytest.raises(InputError, match=r"1 of 3 events is .* event 3 has p_mu = 45"):
        density.check(data, excused=np.array([True, False, False]))


def test_the_figures(density):
    training, validation = plot_training(density).axes[0].lines
    assert training.get_xdata()[-1] == pytest.approx(1000, abs=100)
    assert validation.get_ydata()[-1] > validation.get_ydata()[0]
    assert validation.get_ydata()[-1] == pytest.approx(log_density(UNSEEN).mean(), abs=0.15)
    assert len(plot_latent(density, UNSEEN).axes) == 6


@pytest.mark.parametrize("scale", [-0.15, 0.15])
def test_the_density_follows_its_nuisance_parameters(conditional, scale):
    events, point = toy_events(4000, seed=12, scale=scale), [scale, 1.1]
    assert np.mean(log_density(events, scale) - log_density(events)) > 0.07
    assert abs(np.mean(log_density(events, scale) - conditional.log_prob(events, point))) < 0.02
    assert conditional.rate(point) == pytest.approx(1.1, abs=0.015)
    thrown = conditional.sample(4000, seed=1, nuisance=point)
    assert abs(np.mean(log_density(thrown, scale) - conditional.log_prob(thrown, point))) < 0.04


def test_derivatives_in_the_nuisance_parameters(conditional):
    def prediction(point):
        given = conditional.given(MUONS[:20], point)
        energies, weights = conditional.spectrum(point, points=64)
        total = conditional.rate(point) * (weights @ survival(energies))
        return total + (given.log_marginal + survival(given.energies(SCORES)) @ SHARES).mean()

    point, steps = np.array([0.05, 0.9]), 1e-6 * np.eye(2)
    with jax.enable_x64():
        value, gradient = jax.jit(jax.value_and_grad(prediction))(jnp.asarray(point))
    expected = [(prediction(point + h) - prediction(point - h)) / 2e-6 for h in steps]
    assert float(value) == pytest.approx(prediction(point), rel=1e-10)
    np.testing.assert_allclose(gradient, expected, rtol=1e-4)


def test_wrong_nuisance_values_are_refused(density, conditional):
    with pytest.raises(InputError, match="no nuisance parameters"):
        density.rate([1.0])
    with pytest.raises(InputError, match=r"no value .* for 'norm'"):
        conditional.rate({"scale": 0})
    with pytest.raises(InputError, match="expected 2"):
        conditional.rate(jnp.ones(1))
