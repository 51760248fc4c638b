"""Training on other columns, and what it refuses."""

import numpy as np
import pytest
from toy_events import toy_events

from nfconstraint import InputError
from nfconstraint.neutrino.density import fit_density, goodness_of_fit
from nfconstraint.neutrino.density.coordinates import support
from nfconstraint.neutrino.density.sample import Sample, split

EVENTS = toy_events(1000, seed=1)
DIAL = np.random.default_rng(0).normal(size=1000)


def test_other_observables_with_a_cut_and_events_on_a_bound():
    def simulate(count, seed):
        events, rng = toy_events(count, seed), np.random.default_rng(seed + 100)
        return events.with_columns(
            visible=events["E_nu"] * rng.normal(1, 0.1, count),
            cos=np.cos(events["theta_mu"]).round(3),
            balance=rng.normal(events["p_mu"], 0.1),
        ).select("visible > 0.5")

    events, names = simulate(30_000, 1), ["visible", "cos", "balance"]
    assert (events["cos"] == 1).any()
    lower = {"visible": 0.5, "cos": -1}
    density = fit_density(events, names, lower=lower, upper={"cos": 1}, steps=800, progress=False)
    density.check(unseen := simulate(3000, 2))
    assert goodness_of_fit(density, unseen).passed
    assert density.sample(5000, seed=1)["visible"].min() >= 0.5


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        (EVENTS.select(slice(0)), {}, "at least 200 events, but has 0"),
        (EVENTS.with_weights(np.r_[1e3, np.ones(999)]), {}, "are worth"),
        (EVENTS, {"observables": ["p_mu", "theta"]}, "no column 'theta'"),
        (EVENTS, {"observables": ["p_mu", "E_nu"]}, "duplicate"),
        (EVENTS, {"observables": []}, "1 to 32 observables"),
        (EVENTS, {"lower": {"p_mu": 0.3}}, "'p_mu' must lie from 0.3 to inf"),
        (EVENTS, {"lower": [0, 0, 0]}, "by name"),
        (EVENTS.with_columns(n=np.arange(1000) % 3), {"observables": "n"}, "has no density"),
        (EVENTS.with_columns(a=DIAL, b=2 * DIAL), {"observables": ["a", "b"]}, "'b' is fixed"),
        (EVENTS.with_columns(a=DIAL), {"nuisances": ["a"]}, "together"),
        (EVENTS.with_columns(a=DIAL), {"nuisances": ["a"], "nominal": [9]}, "outside"),
        (EVENTS.with_columns(a=0 * DIAL), {"nuisances": ["a"], "nominal": [0]}, "100%"),
    ],
)
def test_bad_input(events, options, message):
    with pytest.raises(InputError, match=message):
        fit_density(events, **options, progress=False)


def test_copies_of_an_event_are_never_on_both_sides_of_the_split():
    points = np.tile(EVENTS.array(EVENTS.names), (5, 1))
    fitted, apart, worth = split(Sample(np.c_[np.arange(5000), points], np.ones(5000)), 1, seed=1)
    assert not set(fitted.points[:, 1]) & set(apart.points[:, 1])
    assert worth == pytest.approx(len(fitted) / 5)
    assert len(apart) == pytest.approx(500, abs=150)


@pytest.mark.parametrize("seed", range(5))
def test_the_support_holds_a_larger_sample_and_follows_a_cut(seed):
    rng = np.random.default_rng(seed)
    for values in (rng.pareto(3, 200_000), rng.gamma(3, size=200_000), rng.uniform(1, 2, 200_000)):
        low, high = support(values[:2000], 0, np.inf)
        assert 0 <= low <= values.min() < values.max() <= high
    assert 0.85 < low < high < 2.3
