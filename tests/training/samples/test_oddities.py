"""Oddities of a chain, none of which may pass without a word."""

import numpy as np
import pytest
from reading import draws
from scipy import signal

from nfconstraint import InputError
from nfconstraint.training.chain import Chain
from nfconstraint.training.samples import survey

NORMAL = draws(4000, 4)
MIXED = NORMAL @ (np.eye(4) + 0.7)
WIDE = draws(4000, 14)
SKEWED = {
    "bounds": abs(NORMAL),
    "a bound among correlations": MIXED[MIXED[:, 0] > 0],
    "log-normal": np.exp(MIXED / 2),
    "funnel": np.c_[NORMAL[:, 0], NORMAL[:, 1:] * np.exp(NORMAL[:, :1])],
    "few": NORMAL[:21, :2],
    "Cauchy": NORMAL[:, :2] / NORMAL[:, 2:],
}


def surveyed(points, **options):
    return survey(Chain.from_arrays(points, [f"x{i}" for i in range(points.shape[-1])], **options))


def notes(points, **options):
    return " ".join(surveyed(points, **options).notes)


@pytest.mark.parametrize(
    ("points", "names"),
    [
        (NORMAL[2 * NORMAL[:, 0] - NORMAL[:, 1] > -1] * [1e-3, 50, 1, 1], "'x0', 'x1'."),
        (MIXED[MIXED @ [1, 1, 0, -1] < 0.3], "'x0', 'x1', 'x3'."),
        (WIDE[WIDE[:, 3] + 2 * WIDE[:, 13] < 1], "'x3', 'x13'."),
    ],
    ids=["any slope and units", "three parameters", "among many"],
)
def test_a_flat_edge_is_reported(points, names):
    assert f"not bounds: one across {names}" in notes(points)


@pytest.mark.parametrize("shape", SKEWED)
def test_skew_and_heavy_tails_are_neither_edges_nor_strays(shape):
    found = notes(SKEWED[shape])
    assert not any(word in found for word in ("smooths", "functions", "walkers"))


@pytest.mark.parametrize("rows", [[299], range(200, 300, 10)], ids=["a total", "missing values"])
def test_a_stray_value_is_refused_unless_it_has_no_weight_to_speak_of(rows):
    points, weights = NORMAL[:300].copy(), np.ones(300)
    points[rows, 1], weights[rows] = -999, 1e-9
    with pytest.raises(InputError, match=f"sample {rows[0] + 1}: 'x1' is -999"):
        notes(points)
    assert not notes(points, weights=weights)


def test_degrees_within_a_period_in_radians_are_noted():
    options = {"lower": {"x0": -np.pi}, "upper": {"x0": np.pi}, "periodic": ["x0"]}
    assert "wider than their period: 'x0'" in notes(20 * NORMAL[:300], **options)
    assert not notes(0.3 * NORMAL[:300], **options)


@pytest.mark.parametrize(
    "function",
    [np.hypot, np.arctan2, np.maximum, lambda a, _: np.sin(a) ** 2, lambda a, _: abs(a)],
    ids=["radius", "angle", "larger", "sin²", "magnitude"],
)
def test_a_function_that_is_no_polynomial_is_dropped_but_not_a_parameter_near_it(function):
    column = function(NORMAL[:, 0], NORMAL[:, 2])
    exact = np.c_[NORMAL[:, :3], column].round(5)
    assert surveyed(exact).parameters.names == ("x0", "x1", "x2")
    near = np.c_[NORMAL[:, :3], column + 0.02 * (1 + abs(column)) * NORMAL[:, 3]]
    assert len(surveyed(near).parameters) == 4


def test_a_parameter_that_is_narrow_in_each_mode_is_kept():
    side = np.sign(NORMAL[:, 2:3])
    assert len(surveyed(side * [5, 1] + NORMAL[:, :2] * [1, 1e-5]).parameters) == 2


def test_clipped_samples_are_refused_but_not_rounded_ones():
    assert "'x0' are exactly -1," in surveyed(np.maximum(NORMAL[:400], [-1, -9, -9, -9])).complaint
    assert not surveyed(np.floor(4 * abs(NORMAL[:400])) / 4).complaint


@pytest.mark.parametrize("memory", [0.9, 0.99999])
def test_a_flattened_ensemble_is_judged_like_its_walkers(memory):
    noise = draws(500 * 24, 3).reshape(500, 24, 3)
    noise[1:] *= np.sqrt(1 - memory**2)
    steps = signal.lfilter([1], [1, -memory], noise, axis=0)
    flat, apart = surveyed(steps.reshape(-1, 3)), surveyed(steps.swapaxes(0, 1))
    assert "from 24 walkers in turn" in " ".join(flat.notes)
    assert bool(flat.complaint) == bool(apart.complaint) == (memory > 0.99)
    assert flat.effective_samples == pytest.approx(apart.effective_samples, rel=0.3)
