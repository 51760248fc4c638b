import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nfconstraint import InputError
from nfconstraint.neutrino.simulation import Events, as_events, concatenate

P, MODE = np.array([0.3, 0.6, 1.2, 70.0]), np.array([1, -1, 2, 1])
EVENTS = Events({"p_mu": P, "mode": MODE}, weights=[1, 2, 3, 4])


@pytest.mark.parametrize(
    ("which", "rows"),
    [
        ("mode == 1", [0, 3]),
        ("abs(mode) == 1 && p_mu < 1", [0, 1]),
        ("mode == 1 & p_mu < 1", [0]),
        ("!(mode == 1) || p_mu > 60", [1, 2, 3]),
        ("!(mode == 1) * p_mu > 1", [2]),
        ("~(p_mu > 1) & ~(mode < 0)", [0]),
        ("mode != 1 and 0.5 < p_mu <= 0.6", [1]),
        ("p_mu > 60", [3]),
        ("p_mu ** 2 - 2 * p_mu > 1e9", []),
        (slice(1, 3), [1, 2]),
        ([3, 0], [3, 0]),
        ([], []),
        (P > 1, [2, 3]),
    ],
)
def test_a_selection_keeps_columns_and_weights_together(which, rows):
    chosen = EVENTS.select(which)
    assert_array_equal(chosen["p_mu"], P[rows])
    assert_array_equal(chosen.weights, np.array(rows) + 1)


@pytest.mark.parametrize(
    ("which", "message"),
    [
        ("mode = 1", "cannot read"),
        ("__import__('os').getcwd()", "cannot read"),
        ("p_mu ^ 2 > 1", "cannot read"),
        ("mode == 1 or 2", "on conditions"),
        ("mode & 2 != 0", "not on bits"),
        ("p_mu", "true or false"),
        ("Mode == 1", "did you mean 'mode'"),
        ("1 < 2", "uses no column"),
        ("(" * 600, "at most 500"),
        ([True, False], "cannot select from 4"),
    ],
)
def test_a_bad_selection_is_refused(which, message):
    with pytest.raises(InputError, match=message):
        EVENTS.select(which)


@settings(deadline=None, max_examples=30, derandomize=True)
@given(st.integers(0, 50), st.floats(0, 1), st.integers(0, 99))
def test_a_split_loses_and_repeats_nothing(count, share, seed):
    events = Events({"x": np.arange(count)}, weights=np.arange(count) * 2)
    first, second = events.split(share, seed)
    joined = concatenate([first, second])
    assert len(first) == round(share * count)
    assert sorted(joined["x"]) == list(range(count))
    assert_array_equal(joined.weights, 2 * joined["x"])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"p_mu": [300.0, 600.0]}, "seems to be in MeV"),
        ({"theta_mu": [20.0, 110.0]}, "seems to be in degrees"),
        ({"theta_mu": [1.0, 2.0, 4.0]}, "in degrees.* event 3"),
        ({"theta_mu": [0.9, -0.2]}, "not a cosine"),
        ({"E_nu": [0.0]}, "must be positive"),
        ({"x": [1, np.nan]}, "finite.* event 2"),
        ({"x": [1, 2], "weight": [1, -1]}, "weight cannot be negative"),
        ({"x": [1, 2], "y": [1]}, "1 values for 2 events"),
        ({"x": ["a"]}, "one real number"),
        ({"x": [[1], [1, 2]]}, "one real number"),
        ({"x": np.ma.array([1, 2], mask=[0, 1])}, "one real number"),
        (np.ones((3, 2)), "named columns"),
    ],
)
def test_values_that_cannot_be_right_are_refused(columns, message):
    with pytest.raises(InputError, match=message):
        Events(columns)


def test_a_table_shares_nothing_that_can_be_changed():
    values = P.copy()
    events = Events({"p_mu": values, "Weights": [1, 2, 3, 4]})
    values[:] = 0
    assert_array_equal(events["p_mu"], P)
    assert (events.names, events.total) == (("p_mu",), 10)
    with pytest.raises(ValueError, match="read-only"):
        events["p_mu"][0] = 1
    with pytest.raises(InputError, match="with_weights"):
        events.with_columns(Weights=P)


def test_unweighted_events_count_once_beside_weighted_ones():
    assert concatenate([EVENTS.with_weights(None), EVENTS]).total == 14
    with pytest.raises(InputError, match="only some of the tables have 'mode'"):
        concatenate([EVENTS, EVENTS.only(["p_mu"])])


def test_arrays_of_every_kind_give_the_same_events():
    import awkward
    import pyarrow

    names, rows = ["p_mu", "theta_mu"], np.array([[0.5, 1.0], [0.7, 2.0]])
    columns = {"PMu": rows[:, 0], "cos_theta_mu": np.cos(rows[:, 1])}
    structured = np.rec.fromarrays(list(columns.values()), names=list(columns))
    kinds = [columns, structured, pyarrow.table(columns), awkward.Array(columns), Events(columns)]
    for kind in [*kinds, rows, rows.tolist()]:
        assert as_events(kind, names).array(names) == pytest.approx(rows)
    with pytest.raises(InputError, match="one row each"):
        as_events(np.ones((2, 3)), names)
