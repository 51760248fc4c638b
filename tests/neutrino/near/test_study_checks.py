"""The study's checks must see a model that is wrong by a little more than their goals."""

import numpy as np
import pytest

from nfconstraint.neutrino.studies.near_detector import checks
from nfconstraint.neutrino.studies.near_detector.spectra import MAX_ENERGY, spectra
from nfconstraint.parameters import Parameters
from nfconstraint.report import MarkovChain
from nfconstraint.report.predictions import Bands
from nfconstraint.report.sample import Sample


def bands(rng, count, shift=0.0, stretch=1.0):
    chain, flow = rng.normal(0, 0.005, (2, count, 2))
    flow[:, 1] = shift + stretch * flow[:, 1]
    return Bands(None, None, None, Sample(1 + flow), Sample(1 + chain), Sample(1 + 2 * chain))


@pytest.mark.parametrize(
    ("shift", "stretch", "outcomes"),
    [(0, 1, [True, True]), (0, 0.98, [False, True]), (-0.001, 1, [True, False])],
)
def test_widths_and_medians(shift, stretch, outcomes):
    rng = np.random.default_rng(1)
    both = [bands(rng, 250_000), bands(rng, 250_000, shift, stretch)]
    found = checks.widths(both), checks.medians(both)
    assert [check.passed for check in found] == outcomes
    assert [check.goal for check in found] == [0.01, 0.0005]
    assert found[0].gaussian == pytest.approx(2 / 3)


@pytest.mark.parametrize("check", [checks.widths, checks.medians])
def test_the_stated_errors_are_the_scatter_between_runs(check):
    rng = np.random.default_rng(2)
    found = [check([bands(rng, 2000)]) for _ in range(100)]
    # The mean square of the larger of two unit Gaussians' sizes is 1 + 2/π.
    assert np.mean([(c.value / c.error) ** 2 for c in found]) == pytest.approx(1.64, rel=0.3)


@pytest.mark.parametrize(
    ("shift", "stretch", "passes"), [(0, 1, True), (0.2, 1, False), (0, 1.2, False)]
)
def test_a_walk_that_finds_something_else(shift, stretch, passes):
    rng, parameters = np.random.default_rng(3), Parameters(["a", "b"])
    walk, chain = (
        MarkovChain(parameters, points, rng.normal(size=(4, 1000)), "", 1.0, 4000, failures=0)
        for points in (
            rng.normal([0, shift], [1, stretch], (4, 1000, 2)),
            rng.normal(size=(4, 1000, 2)),
        )
    )
    assert checks.walk(walk, chain).passed == passes


def test_the_spectra_are_reweighted_events_per_gev(near):
    point = np.random.default_rng(4).normal(1, 0.05, 110)
    for spectrum, neutrino in zip(spectra(near), (14, -14), strict=True):
        events = near.simulation.select(f"pdg_nu == {neutrino} and E_nu < {MAX_ENERGY}")
        weights = near.systematics.weights(events, point)
        expected = np.histogram(events["E_nu"], spectrum.edges, weights=weights)[0]
        np.testing.assert_allclose(spectrum.function(point) * np.diff(spectrum.edges), expected)
