import numpy as np
import pytest

from nfconstraint.errors import InputError
from nfconstraint.neutrino.near import DIALS, Dial, FluxParameters, Histogram, Systematics

STEEP = Dial("steep", "Q2", alpha=2.0, power=3, low=0, high=0.5)


def summed(systematics, events, bins, count, x):
    return np.bincount(bins + 1, systematics.weights(events, x), count + 1)[1:]


@pytest.mark.parametrize("dials", [DIALS, (), (STEEP, *DIALS[:2])], ids=["ten", "none", "floored"])
@pytest.mark.parametrize("count", [3, 2000], ids=["polynomial", "loop"])
@pytest.mark.parametrize("spread", [0.03, 0.5])
def test_rates_and_derivatives_are_those_of_the_event_weights(near, dials, count, spread):
    rng = np.random.default_rng(count)
    events = near.simulation.with_weights(rng.exponential(size=len(near.simulation)))
    systematics = Systematics(FluxParameters.in_energy_bins(events, 4), dials)
    bins = rng.integers(-1, count - 1, len(events))  # the last bin is empty
    histogram = Histogram(systematics, events, bins, count)
    points = rng.uniform(1 - spread, 1 + spread, (130, len(systematics.names)))
    rates = histogram.rates(points)
    for row in (0, 127, 129):
        expected = summed(systematics, events, bins, count, points[row])
        np.testing.assert_allclose(rates[row], expected, rtol=1e-11)
    same, jacobian = histogram.jacobian(points[0])
    np.testing.assert_allclose(same, rates[0], rtol=1e-11)
    step = 1e-8 * rng.normal(size=points.shape[1])
    ahead, behind = (summed(systematics, events, bins, count, points[0] + s) for s in (step, -step))
    np.testing.assert_allclose(1e8 * jacobian @ step, 5e7 * (ahead - behind), rtol=1e-4, atol=1e-3)


def test_a_dials_weight_is_linear_in_its_range_flat_outside_and_never_negative():
    dial = Dial("d", "k", alpha=0.3, power=3, low=1, high=3)
    change = 0.3 * (1.2**3 - 1)
    expected = 1 + change * np.array([-1, -1, 0, 0.5, 1, 1])
    np.testing.assert_allclose(dial.weight([-5, 1, 2, 2.5, 3, 9], 1.2), expected)
    assert dial.weight(1, 2.0) == 0


@pytest.mark.parametrize(
    "fault", [{"power": 0.5}, {"high": 0}, {"sigma": 0}, {"lower": 1.1}, {"alpha": np.nan}]
)
def test_a_senseless_dial_is_refused(fault):
    with pytest.raises(InputError, match="the dial 'steep' needs"):
        Dial(**vars(STEEP) | fault)


def test_bins_that_do_not_fit_the_events_are_refused(near):
    events, size = near.simulation, len(near.simulation)
    for bins in (np.zeros(3, int), np.zeros(size), np.full(size, 2), np.full(size, -2)):
        with pytest.raises(InputError, match="bins"):
            Histogram(near.systematics, events, bins, 2)


def test_events_that_no_flux_parameter_covers_are_refused(near):
    flux = FluxParameters.in_energy_bins(near.simulation.select("pdg_nu == 14"))
    with pytest.raises(InputError, match="pdg_nu = -14"):
        flux.index(near.simulation)
