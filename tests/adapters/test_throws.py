import csv
import json
import re
import sys
import tracemalloc

import numpy as np
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st
from models import KINDS, gaussian_flow, random_flow
from names import AWKWARD_NAMES
from scipy import stats

from nfconstraint import InputError, NFConstraintError
from nfconstraint.adapters import throws
from nfconstraint.adapters.throws import write_throws

FORMATS = ["csv", "npz", "root"]


def read(path, log_prob=False):
    """Names, throws and log-densities, recovered the way that the manual says."""
    if path.suffix == ".npz":
        with np.load(path, allow_pickle=False) as file:
            assert ("log_prob" in file) == log_prob
            return file["names"].tolist(), file["throws"], file.get("log_prob")
    if path.suffix == ".csv":
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = csv.reader(file)
        assert len(set(header)) == len(header)
        names = [cell.removeprefix("'") for cell in header[: len(header) - log_prob]]
        table = np.array(rows, float).reshape(-1, len(header))
    else:
        with uproot.open(path) as file:
            assert file.classname_of("throws") == "TTree"
            branch_of = json.loads(file["names"])
            columns = {branch.name: branch.array(library="np") for branch in file["throws"]}
        assert all(re.fullmatch("[A-Za-z_][A-Za-z_0-9]*", branch) for branch in columns)
        assert list(columns)[: len(columns) - log_prob] == list(branch_of.values())
        names, table = list(branch_of), np.column_stack(list(columns.values()))
    return names, table[:, : len(names)], table[:, -1] if log_prob else None


@pytest.fixture(scope="module")
def awkward():
    size = len(AWKWARD_NAMES)
    return gaussian_flow(np.zeros(size), np.diag(np.logspace(-40, 40, size)), AWKWARD_NAMES)


@pytest.fixture(params=FORMATS)
def path(request, tmp_path):
    return tmp_path / f"throws.{request.param}"


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_holds_the_flows_own_throws_to_the_last_bit(kind, path):
    flow = random_flow(kind)
    write_throws(flow, path, 1500, seed=3, log_prob=True)
    names, values, log_prob = read(path, log_prob=True)
    assert names == list(flow.names)
    np.testing.assert_array_equal(values, flow.sample(1500, seed=3))
    np.testing.assert_array_equal(log_prob, flow.log_prob(values))


def test_the_chunk_size_changes_nothing(path, monkeypatch):
    flow, sizes = random_flow("cut"), []
    write_throws(flow, path, 12_500, seed=1, log_prob=True)
    whole = read(path, log_prob=True)
    monkeypatch.setattr(throws, "CHUNK_VALUES", 1)
    write_throws(flow, path, 12_500, seed=1, log_prob=True, progress=sizes.append)
    assert sizes == ([4096] * 3 if path.suffix == ".root" else [1024] * 12) + [212]
    np.testing.assert_equal(read(path, log_prob=True), whole)


def test_chosen_parameters_come_in_the_order_given_with_the_whole_throws_density(path):
    flow = gaussian_flow([1, 2, 3], np.diag([1.0, 4, 9]))
    write_throws(flow, path, 50, seed=2, parameters=["p2", "p0"], log_prob=True)
    names, values, log_prob = read(path, log_prob=True)
    whole = flow.sample(50, seed=2)
    assert names == ["p2", "p0"]
    np.testing.assert_array_equal(values, whole[:, [2, 0]])
    np.testing.assert_allclose(log_prob, stats.norm([1, 2, 3], [1, 2, 3]).logpdf(whole).sum(axis=1))


@pytest.mark.parametrize("count", [0, 1])
def test_the_smallest_files(path, count):
    write_throws(random_flow(), path, count, seed=1, parameters="p1")
    names, values, _ = read(path)
    assert names == ["p1"]
    np.testing.assert_array_equal(values, random_flow().sample(count, seed=1)[:, 1:2])


def test_awkward_names_and_scales_come_back(awkward, path):
    write_throws(awkward, path, 20, seed=1, log_prob=True)
    names, values, log_prob = read(path, log_prob=True)
    assert names == AWKWARD_NAMES
    np.testing.assert_array_equal(values, awkward.sample(20, seed=1))
    np.testing.assert_array_equal(log_prob, awkward.log_prob(values))


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.text("a_1'\",;= [/μ", min_size=1, max_size=3), min_size=5, max_size=5, unique=True)
)
def test_any_names_come_back(tmp_path_factory, names):
    flow = random_flow().rename(dict(zip(random_flow().names, names, strict=True)))
    for suffix in FORMATS:
        path = tmp_path_factory.mktemp("names") / f"throws.{suffix}"
        write_throws(flow, path, 2, seed=1, log_prob=True)
        assert read(path, log_prob=True)[0] == names


def test_no_header_cell_is_a_formula_or_a_number(awkward, tmp_path):
    write_throws(awkward, tmp_path / "t.csv", 1, log_prob=True)
    line = (tmp_path / "t.csv").read_text("utf-8").splitlines()[0]
    header = next(csv.reader([line]))
    assert not [cell for cell in header if re.match(r"\s*[-=+@#\d]", cell)]
    assert '"a;=3"' in line
    assert header[-1] == "log_prob_"


def test_plain_names_are_written_plainly(awkward, tmp_path):
    write_throws(random_flow(), tmp_path / "t.CSV", 1, log_prob=True)
    assert (tmp_path / "t.CSV").read_bytes().startswith(b"p0,p1,p2,p3,p4,log_prob\n")
    write_throws(awkward, tmp_path / "t.root", 1)
    with uproot.open(tmp_path / "t.root") as file:
        branch_of = json.loads(file["names"])
    assert (branch_of["stat_2_"], branch_of["stat[2]"]) == ("stat_2_", "stat_2__")


def test_a_folder_that_looks_like_a_url_is_a_folder(path):
    folder = path.parent / "run::1 [a]*"
    folder.mkdir()
    write_throws(random_flow(), folder / path.name, 3)
    assert read((folder / path.name).rename(path))[1].shape == (3, 5)


def test_memory_does_not_grow_with_the_count(path, monkeypatch):
    monkeypatch.setattr(throws, "CHUNK_VALUES", 2**14)
    flow, peaks = gaussian_flow([0, 0], np.eye(2)), []
    for count in (1, 20_000, 200_000):  # the first pays for imports
        tracemalloc.start()
        write_throws(flow, path, count, log_prob=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.5 * 180_000 * 8


def test_an_interruption_leaves_the_old_file_and_nothing_else(path):
    def interrupt(_):
        raise KeyboardInterrupt

    path.write_text("precious")
    with pytest.raises(KeyboardInterrupt):
        write_throws(random_flow(), path, 10, log_prob=True, progress=interrupt)
    assert path.read_text() == "precious"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parameters": ["P1"]}, "unknown parameter 'P1'; did you mean 'p1'"),
        ({"parameters": ["p1", "p1"]}, "duplicate parameter names: 'p1'"),
        ({"parameters": []}, "no parameters"),
        ({"count": -1}, "at least 0"),
        ({"count": 2.5}, "whole number"),
        ({"seed": -1}, "seed"),
        ({"path": "throws.txt"}, r"\.csv, \.npz, \.root"),
        ({"path": "absent/throws.csv"}, "does not exist"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(change, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        write_throws(random_flow(), **{"path": "throws.csv", "count": 5} | change)
    assert not list(tmp_path.iterdir())


def test_root_without_uproot_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "uproot", None)
    with pytest.raises(NFConstraintError, match=r"pip install 'nfconstraint\[root\]'"):
        write_throws(random_flow(), tmp_path / "t.root", 5)
