"""Slanted edges, stray values and overrun periods, none of which may pass without a word."""

import numpy as np
import pytest
from reading import draws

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
    "Cauchy": NORMAL[:, :2] / NORMAL[:, 2:],
}


def notes(points, **options):
    names = [f"x{i}" for i in range(points.shape[1])]
    return " ".join(survey(Chain.from_arrays(points, names, **options)).notes)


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
    assert "smooths" not in notes(SKEWED[shape])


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
