import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reading import draws, whole

from nfconstraint import InputError
from nfconstraint.training.readers import read_chain

COLUMNS = ["weight", "xsec_0", "xsec_1", "t[1]", "t[2]", "t1", "log_prior"]
TABLE = abs(draws(size=7))


@pytest.fixture(autouse=True)
def table(small_pieces_in_an_empty_folder):
    np.savetxt("t.txt", TABLE, header=" ".join(COLUMNS))


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ({}, [1, 2, 3, 4, 5]),
        ({"pick": "*"}, [1, 2, 3, 4, 5]),
        ({"pick": ["t1", "xsec_?"]}, [5, 1, 2]),
        ({"pick": ["t[1]"]}, [3]),
        ({"pick": ["t"]}, [3, 4]),
        ({"pick": ["t1, log_*"]}, [5, 6]),
        ({"pick": ["t*"], "drop": ["t[*]"]}, [5]),
    ],
)
def test_picking_and_dropping(options, columns):
    chain = read_chain("t.txt", **options)
    assert list(chain.names) == [COLUMNS[i] for i in columns]
    assert list(chain.dropped) == [COLUMNS[i] for i in range(1, 6) if i not in columns]
    assert_array_equal(np.column_stack(whole(chain)[:2]), TABLE[:, [*columns, 0]])


@pytest.mark.parametrize("option", ["pick", "drop"])
def test_a_column_loses_its_role_when_named(option):
    assert (whole(read_chain("t.txt", **{option: ["weight"]}))[1] == 1).all()


def test_renaming_and_bounds_by_old_or_new_name():
    chain = read_chain(
        "t.txt",
        rename={"xsec_*": "dial *", "t": "θ"},
        bounds={"xsec_*": (0, 9), "dial 1": (None, 8)},
        periodic=["dial 0"],
    )
    assert chain.names == ("dial 0", "dial 1", "θ[1]", "θ[2]", "t1")
    assert chain.parameters.lower[:3].tolist() == [0, 0, -np.inf]
    assert chain.parameters.upper[:3].tolist() == [9, 8, np.inf]
    assert chain.parameters.periodic == ("dial 0",)


def test_several_files_are_matched_by_name_and_read_once_each():
    np.savetxt("u.txt", TABLE[:40, ::-1], header=" ".join(COLUMNS[::-1]))
    chain = read_chain(["t.txt", "u.txt", "./t.txt"], burn_in=0.25)
    assert [(run.rows, run.burn_in) for run in chain.runs] == [(60, 15), (40, 10)]
    assert_array_equal(whole(chain)[0], np.vstack([TABLE, TABLE[:40]])[:, 1:6])
    for kept, message in [(slice(0, 5), "only one has 't1'"), (slice(1, 7), "of weights")]:
        np.savetxt("u.txt", TABLE[:, kept], header=" ".join(COLUMNS[kept]))
        with pytest.raises(InputError, match=message):
            read_chain(["t.txt", "u.txt"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pick": ["xsec0"]}, "did you mean 'xsec_0'"),
        ({"drop": ["*"]}, "no parameter of t.txt is left"),
        ({"rename": {"xsec_*": "x"}}, "duplicate parameter names"),
        ({"bounds": {"t1": (2, 1)}}, "lower bound is not below the upper for 't1'"),
        ({"periodic": ["t1"]}, "need both bounds"),
        ({"weight": "wieght"}, "did you mean 'weight'"),
        ({"nll": "t1", "chi2": "t1"}, "only one of"),
        ({"burn_in": 60}, "leaves none of the 60 rows"),
        ({"burn_in": -1}, "the burn-in, unless it is a fraction below 1, must be at least 0"),
        ({"central": 1}, "--central does not apply to a chain"),
    ],
)
def test_a_choice_that_cannot_be_met_is_named(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_chain("t.txt", **options)
