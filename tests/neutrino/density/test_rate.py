"""The rate's dependence on nuisance parameters, from each way of simulating it."""

import numpy as np
import pytest
from toy_events import toy_events

from nfconstraint import InputError
from nfconstraint.neutrino.density import vary
from nfconstraint.neutrino.density.rate import fit_rate, relative_rate

PROBES = np.array([[0, 0], [0.15, 0], [-0.15, 0.1], [0.1, -0.15]])


def rate(offsets):
    return (1 + offsets[..., 0]) ** 3 * (1 + offsets[..., 1] + offsets[..., 0] * offsets[..., 1])


@pytest.mark.parametrize("size", [1, 2])
def test_values_thrown_for_each_event(size):
    rng, used = np.random.default_rng(1), np.arange(2) < size
    # Rounding makes events share points, the more so near the centre. That is not their rate.
    offsets = rng.normal(0, 0.1, (100_000, 2)).round(5) * used
    terms = fit_rate(offsets[:, used], rate(offsets) * rng.gamma(25, size=100_000))
    found = relative_rate(terms, PROBES[:, used])
    np.testing.assert_allclose(found, rate(PROBES * used), rtol=0.01)


def test_samples_simulated_one_parameter_at_a_time():
    points = np.array([[0, 0], [0.2, 0], [-0.2, 0], [0, 0.2], [0, -0.2]])
    counts = np.round(2000 * rate(points)).astype(int)
    terms = fit_rate(np.repeat(points, counts, axis=0), np.ones(counts.sum()))
    np.testing.assert_allclose(relative_rate(terms, points), rate(points), rtol=1e-3)
    assert relative_rate(terms, PROBES[1]) == pytest.approx(rate(PROBES[1]), rel=0.003)


def test_samples_of_unequal_exposure_are_refused():
    rng = np.random.default_rng(2)
    offsets = np.repeat(rng.normal(0, 0.1, (60, 2)), rng.choice([500, 1000], 60), axis=0)
    with pytest.raises(InputError, match="same exposure"):
        fit_rate(offsets, np.ones(len(offsets)))


def test_reweighting_is_free_of_the_noise_of_the_weights():
    rng = np.random.default_rng(3)
    events = toy_events(3000, seed=1).with_weights(rng.lognormal(size=3000))
    throws = rng.normal(0, 0.1, (300, 2))
    varied = vary(events, lambda _, throw: rate(throw), throws, ["a", "b"], copies=2)
    assert len(varied) == 6000
    assert varied.total == pytest.approx(events.total * rate(throws).mean())
    terms = fit_rate(varied.array(["a", "b"]), varied.weights)
    np.testing.assert_allclose(relative_rate(terms, PROBES), rate(PROBES), rtol=1e-3)


@pytest.mark.parametrize(
    ("factors", "names", "throws", "message"),
    [
        (np.ones(3), ["a"], 10, "reweight gave shape"),
        (-1.0, ["a"], 10, "negative"),
        (1.0, ["p_mu"], 10, "already have a column"),
        (1.0, ["a"], 500, "at least 10 events"),
    ],
)
def test_bad_reweighting_is_refused(factors, names, throws, message):
    with pytest.raises(InputError, match=message):
        vary(toy_events(1000, seed=1), lambda *_: factors, np.arange(throws)[:, None], names)
