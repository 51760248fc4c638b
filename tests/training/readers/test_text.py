import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reading import draws, whole

from nfconstraint import InputError
from nfconstraint.training.chain import Values
from nfconstraint.training.readers import read_chain

NAMES = ("flux 1", "Δm²", "θ")
POINTS = draws() * [1, 1e-7, 3000]
WEIGHTS = np.arange(60) % 4 + 1
HEADER = "weight,flux 1,Δm²,θ\n"
ROWS = [f"{w},{a!r},{b!r},{c!r}\n" for w, (a, b, c) in zip(WEIGHTS, POINTS.tolist(), strict=True)]
CLEAN = HEADER + "".join(ROWS)


def read(text, encoding="utf-8", **options):
    Path("t.csv").write_bytes(text.encode(encoding))
    return read_chain("t.csv", **options)


def each_line(change):
    return "".join(change(i, line) + "\n" for i, line in enumerate(CLEAN.splitlines()))


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned": CLEAN.replace(",", "   "),
    "spaces and quotes": CLEAN.replace(",", " ").replace("flux 1", '"flux 1"'),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, aligned": CLEAN.replace(",", "  ").replace(".", ","),
    "decimal commas in quotes": each_line(
        lambda _, line: '"' + line.replace(",", '","').replace(".", ",") + '"'
    ),
    "a no-break space in a name": CLEAN.replace("flux 1", "flux\u00a01"),
    "plus signs": HEADER + re.sub(r",(\d)", r",+\1", "".join(ROWS)),
    "header in a comment": "# made today\n# " + CLEAN,
    "comments": "# a,b,c,d\n" + HEADER + "# warm\n" + "# x\n".join(ROWS) + "# done\n",
    "titles": "Fit of 2024,,,\nRows,60\n\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the rows": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "pandas' index": each_line(lambda i, line: f"{i - 1 if i else ''},{line}"),
    "R's row names": each_line(lambda i, line: f'"{i}",{line}' if i else line),
    "a column of text": each_line(lambda i, line: line + (',"run a, b"' if i else ",remark")),
    "a short last row": CLEAN + "3,0.25,1.",
}


@pytest.mark.parametrize("variant", SAME)
def test_a_table_reads_the_same_however_it_was_saved(variant):
    chain = read(SAME[variant])
    points, weights, values = whole(chain)
    assert (chain.names, values) == (NAMES, None)
    assert_array_equal(points, POINTS)
    assert_array_equal(weights, WEIGHTS)


def with_row(row, at=40):
    return HEADER + "".join([*ROWS[:at], row + "\n", *ROWS[at:]])


REFUSED = {
    "line 42, column 'Δm²': 'nan' is not a finite number": with_row("1,2,nan,3"),
    "line 42, column 'Δm²': the cell is empty": with_row("1,2,,3"),
    "line 2, column 'flux 1': 'n/a' is not a number": with_row("1,n/a,n/a,n/a", 0),
    "line 42, column 'weight': '#N/A' is not a number": with_row("#N/A,1,2,3"),
    "sample 41: 'θ' is inf": with_row("1,2,3,inf"),
    "sample 41: the weight is -1": with_row("-1,2,3,4"),
    "line 42 has 3 cells": with_row("1,2,3"),
    "line 42 has 5 cells": with_row("1,2,3,4,5"),
    "line 2 has 2 cells": with_row("1,2", 0),
    "line 42 repeats the header": with_row(HEADER.strip()),
    "'1,234.5' is not a number with the decimal mark": with_row('1,2,3,"1,234.5"'),
    "lines 1 and 2 could both hold the names": with_row("none,GeV,eV,rad", 0),
    "lines 1 and 2 could both hold": "# " + with_row("none,GeV,eV,rad", 0),
    "lines 1 and 3 could both hold": "Fit, run 2, final, good\n\n# " + CLEAN,
    "could mark decimals or thousands": "a;b\n" + "1,234;2,500\n" * 9,
    "has more weights, in 'reweight'": CLEAN.replace("θ", "reweight"),
    "there is no header": "".join(ROWS),
    "the rows have 4 columns, but line 1 has 5 names": CLEAN.replace(",", " "),
    "the rows have 4 columns, but line 1 has 3 names": CLEAN.replace("weight,", ""),
    "more than one column named 'θ'": CLEAN.replace("Δm²", "θ"),
    "has no rows of numbers": "a,b,c\n",
    "is empty": "\n",
    "has over 4,194,304 characters": "1" * 2**22,
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_is_named(message):
    with pytest.raises(InputError, match=re.escape(message)):
        whole(read(REFUSED[message]))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1253"])
def test_another_encoding_is_named(encoding):
    with pytest.raises(InputError, match="UTF-8"):
        read(CLEAN.replace("²", "2"), encoding)


def test_a_file_cut_anywhere_gives_only_right_numbers():
    points = draws(20) * 1e-9
    text = "a b c\n" + "".join(f"{a:.7e} {b:.7e} {c:.7e}\n" for a, b, c in points)
    for cut in range(2, len(text.splitlines()[-1]) + 1):
        chain = read(text[:-cut])
        assert_allclose(whole(chain)[0], points[:-1], rtol=1e-7)
        assert any("half written" in note for note in chain.notes)


def test_rows_added_by_a_running_sampler_are_not_read():
    chain = read(CLEAN)
    Path("t.csv").write_text(CLEAN + "1,2,3,4\n1,2", "utf-8")
    assert_array_equal(whole(chain)[0], POINTS)
    Path("t.csv").write_text(HEADER + ROWS[0], "utf-8")
    with pytest.raises(InputError, match="had 60 rows and now has 1"):
        whole(chain)


def test_names_for_a_table_without_and_for_one_column():
    np.savetxt("t.txt", POINTS)
    assert_array_equal(whole(read_chain("t.txt", names=NAMES))[0], POINTS)
    np.savetxt("t.txt", POINTS, header="0,1,2", comments="", delimiter=",")
    assert_array_equal(whole(read_chain("t.txt", names=NAMES))[0], POINTS)
    with pytest.raises(InputError, match="2 names were given"):
        read_chain("t.txt", names=["a", "b"])
    np.savetxt("t.txt", POINTS[:, 0], header="x")
    assert_array_equal(whole(read_chain("t.txt"))[0], POINTS[:, :1])


@pytest.mark.parametrize(("option", "factor"), [("nll", -1), ("chi2", -0.5), ("log_likelihood", 1)])
def test_a_convention_is_given_and_never_guessed(option, factor):
    table = draws(size=5)
    np.savetxt("t.txt", table, header="step x LogL log_prior cost")
    chain = read_chain("t.txt")
    assert (chain.names, chain.values) == (("x", "cost"), Values.UNKNOWN_CONVENTION)
    assert_array_equal(whole(chain)[2], table[:, 2])
    chain = read_chain("t.txt", **{option: "cost"})
    assert (chain.names, chain.values) == (("x",), Values.LOG_LIKELIHOOD)
    assert_array_equal(whole(chain)[2], factor * table[:, 4])


def test_logarithms_of_weights():
    np.savetxt("t.txt", np.c_[POINTS, np.log(WEIGHTS) - 2000], header="a b c logwt")
    assert_allclose(whole(read_chain("t.txt"))[1], WEIGHTS / 4)


@pytest.mark.parametrize("ids", [np.arange(60) % 3, np.repeat([7, 2, 3], [10, 35, 15])])
def test_a_column_tells_chains_apart(ids):
    np.savetxt("t.txt", np.c_[ids, POINTS, WEIGHTS], header="chain a b c weight")
    chain, order = read_chain("t.txt"), np.argsort(ids, kind="stable")
    assert [run.rows for run in chain.runs] == np.unique(ids, return_counts=True)[1].tolist()
    for _ in range(2):
        assert_array_equal(whole(chain)[0], POINTS[order])
    assert_array_equal(whole(chain)[1], WEIGHTS[order])
