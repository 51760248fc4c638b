"""NumPy, Parquet, emcee, ArviZ and JSON, each written by its own library."""

import json
import zipfile
from pathlib import Path

import emcee
import h5netcdf
import h5py
import numpy as np
import pyarrow
import pytest
from models import gaussian_flow
from names import AWKWARD_NAMES
from numpy.testing import assert_array_equal
from pyarrow import parquet
from reading import draws, whole

from nfconstraint import InputError
from nfconstraint.adapters.throws import write_throws
from nfconstraint.training.chain import Values
from nfconstraint.training.readers import read, read_chain

POINTS, WEIGHTS, NAMES = draws(), np.arange(60.0), ("a", "b", "c")
COLUMNS = dict(zip(NAMES, POINTS.T, strict=True))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "arrays",
    [
        {"samples": POINTS, "names": NAMES, "covariance": np.eye(3)},
        {"x": np.asfortranarray(POINTS), "param_names": np.array(NAMES, "S")},
        {"points": POINTS.astype(">f8"), "names": NAMES, "acceptance": 0.2},
        {"table": np.rec.fromarrays(POINTS.T, names=NAMES)},
        COLUMNS,
    ],
)
def test_npz(save, arrays):
    save("t.npz", weights=WEIGHTS, log_prob=-WEIGHTS, **arrays)
    chain = read_chain("t.npz")
    assert chain.names == NAMES
    assert_array_equal(np.column_stack(whole(chain)), np.c_[POINTS, WEIGHTS, -WEIGHTS])


@pytest.mark.parametrize("steps_first", [False, True])
def test_the_longer_leading_axis_is_the_steps(steps_first):
    points, weights = POINTS.reshape(2, 30, 3), WEIGHTS.reshape(2, 30)
    if steps_first:
        points, weights = points.swapaxes(0, 1), weights.T
    np.savez("t.npz", chain=points, weight=weights, lower=[-9, -8, -7])
    chain = read_chain("t.npz")
    assert len(chain.runs) == 2
    assert_array_equal(np.column_stack(whole(chain)[:2]), np.c_[POINTS, WEIGHTS])
    assert chain.parameters.lower.tolist() == [-9, -8, -7]


def test_arrays_by_variable_and_a_bare_array():
    np.savez("t.npz", mu=POINTS[:, 0], theta=POINTS[:, 1:])
    assert read_chain("t.npz").names == ("mu", "theta[0]", "theta[1]")
    np.save("t.npy", POINTS)
    for file in ("t.npz", "t.npy"):
        assert_array_equal(whole(read_chain(file))[0], POINTS)


@pytest.mark.parametrize("lead", [(60,), (2, 30)])
@pytest.mark.parametrize("options", [{}, {"object": "x"}])
def test_records_with_an_array_and_text_among_their_fields(lead, options):
    records = np.zeros(60, [("tag", "U3"), ("theta", float, (2,)), ("mu", ">f8")])
    records["theta"], records["mu"] = POINTS[:, :2], POINTS[:, 2]
    np.save("t.npy", records.reshape(lead))
    chain = read_chain("t.npy", **options)
    assert chain.names == ("theta[0]", "theta[1]", "mu")
    assert_array_equal(whole(chain)[0], POINTS)
    assert "Left out, as not real numbers: 'tag'." in chain.notes


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_records_with_many_greek_fields():
    names, points = [f"Δm² {i}" for i in range(700)], draws(3, 700)
    np.save("t.npy", np.rec.fromarrays(points.T, names=names))
    chain = read_chain("t.npy")
    assert list(chain.names) == names
    assert_array_equal(whole(chain)[0], points)


@pytest.mark.parametrize("arrays", [COLUMNS, {"samples": POINTS}])
def test_weights_in_an_array_of_one_column(arrays):
    np.savez("t.npz", weights=WEIGHTS[:, None], **arrays)
    assert_array_equal(np.column_stack(whole(read_chain("t.npz"))[:2]), np.c_[POINTS, WEIGHTS])


def test_names_may_be_an_array_but_not_one_string_or_a_set():
    np.save("t.npy", POINTS)
    assert read_chain("t.npy", names=np.array(NAMES)).names == NAMES
    for names in ("abc", set(NAMES)):
        with pytest.raises(InputError, match="names must be a list"):
            read_chain("t.npy", names=names)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"samples": POINTS, "weights": WEIGHTS[1:]}, "'weights' does not have the shape"),
        ({"samples": POINTS, "names": np.array(NAMES, object)}, "could run code"),
        ({"samples": POINTS, "bounds": [[0] * 3, [9] * 3]}, "'bounds' must have a row"),
        ({"cov": np.eye(3), "limits": [[0] * 3, [9] * 3]}, "'limits' must have a row"),
        ({"samples": POINTS, "lower": [0, 0]}, "one bound for each of 3 names"),
        ({"samples": POINTS[:0]}, "holds no samples"),
        ({"samples": POINTS, "chain": POINTS}, "choose one of 'samples', 'chain'"),
        ({"a": POINTS[:, 0], "b": POINTS[1:, 1]}, "'b' does not have the shape"),
    ],
)
def test_npz_refusals(arrays, message):
    np.savez("t.npz", **arrays)
    with pytest.raises(InputError, match=message):
        whole(read_chain("t.npz"))


@pytest.mark.parametrize("band", [100, 3])
def test_parquet(band, monkeypatch):
    monkeypatch.setattr(f"{read.__module__}.parquet.COLUMNS_IN_A_BAND", band)
    monkeypatch.setattr(f"{read.__module__}.parquet.LARGE_GROUP", 50)
    columns = COLUMNS | {"weight": WEIGHTS.astype(int), "tag": ["x"] * 60}
    parquet.write_table(pyarrow.table(columns), "t.parquet", row_group_size=53)
    chain = read_chain("t.parquet")
    assert chain.names == NAMES
    assert_array_equal(np.column_stack(whole(chain)[:2]), np.c_[POINTS, WEIGHTS])
    parquet.write_table(pyarrow.table({"a": [1.0, None]}), "t.parquet")
    with pytest.raises(InputError, match="sample 2: 'a' is nan"):
        whole(read_chain("t.parquet"))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_emcee_stopped_early_with_a_walker_outside_the_prior():
    backend = emcee.backends.HDFBackend("e.h5")
    sampler = emcee.EnsembleSampler(
        8, 3, lambda x: -x @ x / 2 if x[0] < 50 else -np.inf, backend=backend
    )
    start = np.vstack([[1e6, 0, 0], POINTS[:7]])
    for step, _ in enumerate(sampler.sample(start, iterations=100, skip_initial_state_check=True)):
        if step == 29:
            break
    chain = read_chain("e.h5", names=NAMES)
    points, weights, values = whole(chain)
    assert chain.values is Values.LOG_LIKELIHOOD
    assert_array_equal(points, backend.get_chain().swapaxes(0, 1).reshape(-1, 3))
    expected = backend.get_log_prob().T.ravel()
    assert_array_equal(weights, np.isfinite(expected))
    assert_array_equal(values[weights > 0], expected[weights > 0])
    assert 0 < weights.sum() < len(weights)


def test_arviz():
    theta = draws(60, 4).reshape(2, 30, 2, 2)
    with h5netcdf.File("a.nc", "w") as file:
        group = file.create_group("posterior")
        group.dimensions = {"chain": 2, "draw": 30, "school": 2, "k": 2}
        group.create_variable("school", ("school",), h5py.string_dtype())[:] = ["α", "b c"]
        group.create_variable("mu", ("chain", "draw"), data=WEIGHTS.reshape(2, 30))
        group.create_variable("theta", ("chain", "draw", "school", "k"), data=theta)
        group = file.create_group("sample_stats")
        group.dimensions = {"chain": 2, "draw": 30}
        group.create_variable("lp", ("chain", "draw"), data=-WEIGHTS.reshape(2, 30))
    chain = read_chain("a.nc")
    assert chain.names == ("mu", "theta[α,0]", "theta[α,1]", "theta[b c,0]", "theta[b c,1]")
    assert (len(chain.runs), chain.values) == (2, Values.WITH_JACOBIAN)
    assert_array_equal(whole(chain)[0], np.c_[WEIGHTS, theta.reshape(60, 4)])
    picked = read_chain("a.nc", pick=["theta[b c,0]", "mu"])
    assert_array_equal(whole(picked)[0], np.c_[theta[..., 1, 0].ravel(), WEIGHTS])


def test_posteriordb():
    halves = [{name: COLUMNS[name][i : i + 30].tolist() for name in NAMES} for i in (0, 30)]
    text = json.dumps([halves[0], dict(reversed(halves[1].items()))])
    Path("d.json").write_text(text)
    with zipfile.ZipFile("d.zip", "w") as archive:
        archive.writestr("d.json", text)
    for file in ("d.json", "d.zip"):
        assert_array_equal(whole(read_chain(file))[0], POINTS)


@pytest.mark.parametrize("file", ["t.csv", "t.npz", "t.root"])
def test_our_throws_come_back_with_their_names(file):
    size = len(AWKWARD_NAMES)
    flow = gaussian_flow(np.zeros(size), np.eye(size), AWKWARD_NAMES)
    write_throws(flow, file, 50, seed=1, log_prob=True)
    chain = read_chain(file, pick=AWKWARD_NAMES)
    assert chain.names == flow.names
    assert_array_equal(whole(chain)[0], flow.sample(50, seed=1))


@pytest.mark.parametrize("file", ["t.npz", "t.npy", "t.root", "t.parquet", "t.h5"])
def test_a_cut_file_is_named(file):
    flow = gaussian_flow(np.zeros(3), np.eye(3), NAMES)
    write_throws(flow, "t.root", 500)
    write_throws(flow, "t.npz", 500)
    np.save("t.npy", POINTS)
    parquet.write_table(pyarrow.table(COLUMNS), "t.parquet")
    emcee.backends.HDFBackend("t.h5").reset(8, 3)
    data = Path(file).read_bytes()
    Path(file).write_bytes(data[: len(data) // 3])
    with pytest.raises(InputError, match=f"cannot read {file} as .* cut short"):
        whole(read(file))


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"\x1f\x8b\x08", "compressed"), (b"\x80\x04\x95", "pickle"), (b"\xff\x00\xfe", "UTF-8")],
)
def test_other_files_are_named(data, message):
    Path("file").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read("file")
