from pathlib import Path

import awkward
import h5py
import numpy as np
import pytest
import uproot
from numpy.testing import assert_allclose, assert_array_equal

from nfconstraint import InputError
from nfconstraint.neutrino.simulation import (
    CCQE_NUMU,
    MUON_AND_ENERGY,
    Events,
    read_events,
    write_events,
)

ROWS = np.array([[0.5, 0.25, 0.75], [0.125, 2.5, 0.5], [1.5, 0.0625, 1.71234]])
COLUMNS = dict(zip(MUON_AND_ENERGY, ROWS.T, strict=True))
CLEAN = "p_mu,theta_mu,E_nu\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)
MUON, PROTON, PION = 0.1056584, 0.938272, 0.13957


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, *names, **options):
    Path("t.csv").write_bytes(text.encode())
    return read_events("t.csv", *names, **options)


def table(header, rows):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz", "root"])
@pytest.mark.parametrize("weights", [None, [0.1, 0, 7e-40]])
def test_what_is_written_is_read_back_exactly(suffix, weights):
    events = Events(COLUMNS | {"mode": [1, -1, 2], "file": [True, False, True]}, weights)
    write_events(events, f"a.{suffix}")
    back = read_events(f"a.{suffix}")
    assert back.names == events.names
    assert_array_equal(back.array(back.names), events.array(events.names))
    assert_array_equal(back.weights, weights)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN[:-1],
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "Run 7, muons\n\n" + CLEAN,
        "# " + CLEAN.replace(",", "  "),
        CLEAN.replace(",", ";").replace(".", ","),
        table("P_MU,Theta mu,Enu_true", ROWS),
        table("p_mu [MeV/c],theta_mu (deg),E_nu_GeV", ROWS * [1e3, 180 / np.pi, 1]),
        table("E_mu,CosMu,Enu", [(np.hypot(p, MUON), np.cos(t), e) for p, t, e in ROWS]),
        table("multiplicity,p_mu,theta_mu,E_nu,kind", [(3, *row, "ccqe") for row in ROWS]),
    ],
)
def test_a_table_reads_the_same_however_it_was_typed(text):
    for events in (read(text), read(text, MUON_AND_ENERGY)):
        assert_allclose(events.array(MUON_AND_ENERGY), ROWS, rtol=1e-12)
        assert events.weights is None


def test_columns_weights_and_a_selection_come_from_formulas():
    text = table("p_mu,c,a,b", [(500, 0, 2, 3), (700, -999, 1, 1), (900, 1, 4, 0.5)])
    formulas = {"p_mu": "p_mu / 1000", "theta_mu": "arccos(c)"}
    events = read(text, list(formulas), columns=formulas, weight="a * b", select="c > -2")
    assert_allclose(events.array(formulas), [[0.5, np.pi / 2], [0.9, 0]])
    assert_array_equal(events.weights, [6, 2])
    assert "Selected 2 of 3 events" in " ".join(events.notes)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("p_mu,theta_mu,E_nu\n", {}, "no rows"),
        (CLEAN.partition("\n")[2], {}, "names each of the 3 columns"),
        (CLEAN.replace("E_nu", "other"), {}, "no column 'E_nu'.* have 'p_mu'"),
        (CLEAN + "0.5,0.2", {}, "line 5 has 2 cells"),
        (CLEAN + "0.5,nan,1\n", {}, "line 5, column 'theta_mu'"),
        (CLEAN + "0.5,,1\n", {}, "line 5.* empty"),
        (table("p_mu,theta_mu,E_nu", ROWS * [1e3, 1, 1]), {}, "t.csv: 'p_mu'.* MeV"),
        (
            table("p_mu,theta_mu,E_nu", [(4, 1, 1), (99, 1, 1), (99, 1, 1)]),
            {"select": "p_mu < 5"},
            "MeV",
        ),
        (table("ELep,CosLep,Enu_true", [(500, 0.5, 0.6)] * 2), {}, "MeV"),
        (table("p_mu,theta_mu,E_nu,w", [(1, 1, 2, 3)] * 2), {}, "'w' could be weights"),
        (table("p_mu,theta_mu,E_nu,weight", [(1, 1, 2, 0)] * 2), {}, "every weight is 0"),
        (table("pmu,muon_p,theta_mu,E_nu", [(1, 1, 2, 3)] * 2), {}, "any of 'pmu', 'muon_p'"),
        (CLEAN, {"select": "p_mu > 9"}, "none of the 3 events passes"),
        (CLEAN, {"columns": {"pmu": "E_nu"}}, "formula is given for 'pmu'.* mean 'p_mu'"),
        (CLEAN, {"tree": "events"}, "no tree"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused_with_the_cause(text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, MUON_AND_ENERGY, **options)


def test_names_that_differ_in_a_sign_are_different_columns():
    with pytest.raises(InputError, match="no column 'pi\\+'"):
        read("pi-,x\n1.5,2\n2.5,3\n", ["pi+"])


def test_numpy_and_hdf5_files_hold_columns_a_structured_array_or_a_named_matrix():
    structured = np.rec.fromarrays(ROWS.T, names=MUON_AND_ENERGY)
    np.save("a.npy", structured)
    np.savez_compressed("b.npz", events=ROWS, names=MUON_AND_ENERGY)
    with h5py.File("c.h5", "w") as file:
        file.update(COLUMNS)
    with h5py.File("d.h5", "w") as file:
        file["run/events"] = structured
        file.create_group("other").update({"x": [1.0]})
    for path, tree in [("a.npy", None), ("b.npz", None), ("c.h5", None), ("d.h5", "run/events")]:
        assert_array_equal(read_events(path, tree=tree).array(MUON_AND_ENERGY), ROWS)
    with pytest.raises(InputError, match="several tables"):
        read_events("d.h5")
    np.save("e.npy", np.array([{}], object))
    np.save("f.npy", ROWS)
    for path, message in [("e.npy", "never loaded"), ("f.npy", "no column has a name")]:
        with pytest.raises(InputError, match=message):
            read_events(path)


def particles(events, suffix=""):
    """Each particle is (pdg, mass, px, pz)."""
    fields = {
        "pdg": lambda pdg, m, x, z: pdg,
        "E": lambda pdg, m, x, z: np.sqrt(m * m + x * x + z * z),
        "px": lambda pdg, m, x, z: float(x),
        "py": lambda pdg, m, x, z: 0.0,
        "pz": lambda pdg, m, x, z: float(z),
    }
    return {
        name + suffix: awkward.Array([[field(*own) for own in event] for event in events])
        for name, field in fields.items()
    }


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
def test_a_full_flat_tree_gives_the_hadrons_columns(kind):
    muon, nucleus = (13, MUON, 0.3, 0.4), (1000060110, 10.2, 0.1, 0)
    pions = [(211, PION, 0, -0.1), (111, PION, 0, 0.9), (-211, PION, 0.4, 0.3)]
    final = [[muon, (2212, PROTON, -0.3, 0.4), nucleus], [*pions, muon], [(2112, PROTON, 0, 1)]]
    vertex = [[muon, (2212, PROTON, -0.3, 0.6)], [muon], []]
    e_mu = np.hypot(0.5, MUON)
    branches = {
        "Mode": np.array([1, 21, -51], np.int32),
        "PDGnu": np.array([14, 14, -14], np.int32),
        "PDGLep": np.array([13, 13, 0], np.int32),
        "tgt": np.full(3, 1000060120, np.int32),
        "Enu_true": np.array([0.9, 3, 1], np.float32),
        "ELep": np.array([e_mu, e_mu, -999.9], np.float32),
        "CosLep": np.array([0.8, 0.8, -999.9], np.float32),
        "W": np.array([np.nan, 2, -999.9], np.float32),
        "x": np.array([np.inf, 0, 0], np.float32),
        "Weight": np.array([1, 2, 1], np.float32),
        "RWWeight": np.ones(3, np.float32),
        "fScaleFactor": np.array([1e-44, 1e-44, 4e-44]),
        **particles(final),
        **particles(vertex, "_vert"),
    }
    with uproot.recreate("flat.root") as file:
        getattr(file, kind)("FlatTree_VARS", branches)
        file.mktree("other", {"x": np.ones(2)})
    events = read_events("flat.root")
    kinetic = np.hypot(PROTON, [0.5, np.hypot(0.3, 0.6)]) - PROTON
    expected = {
        "p_mu": [0.5, 0.5, 0],
        "W": [0, 2, 0],
        "p_proton": [0.5, 0, 0],
        "cos_proton": [0.8, 0, 0],
        "p_pion_1": [0, 0.5, 0],
        "cos_pion_1": [0, 0.6, 0],
        "cos_pion_2": [0, -1, 0],
        "p_pion_3": [0, 0, 0],
        "E_pions": [0, np.hypot(PION, [0.1, 0.9, 0.5]).sum(), 0],
        "fsi_loss": [kinetic[1] - kinetic[0], 0, 0],
        "p_miss": [0.1, np.hypot(0.7, 1.5), 0],
        "pauli": [2 * np.exp(-(1.25**2)), 2, -2],
    }
    for name, values in expected.items():
        assert_allclose(events[name], values, atol=1e-6, err_msg=name)
    recoil = 0.1**2 / (2 * 11 * 0.9389)
    assert events["E_miss"][0] == pytest.approx(0.9 - e_mu - kinetic[0] - recoil, abs=1e-6)
    assert_allclose(events.weights, [0.5, 1, 2])
    assert "1 events have no lepton" in " ".join(events.notes)
    absolute = read_events("flat.root", ["E_nu"], weight="Weight * fScaleFactor", select=CCQE_NUMU)
    assert_allclose(absolute.weights, [1e-44])


def test_trees_are_chosen_by_name_and_an_empty_one_is_refused():
    with uproot.recreate("two.root") as file:
        file.mktree("simulation", COLUMNS)
        file.mktree("data", {"p_mu": float})
    assert len(read_events("two.root", tree="simulation")) == 3
    for tree, message in [(None, "several trees"), ("data", "no events"), ("dat", "mean 'data'")]:
        with pytest.raises(InputError, match=message):
            read_events("two.root", tree=tree)


def test_nuwro_kinematics_agree_with_its_own_q2(shared):
    events = read_events(shared / "data/events/NuWro_FlatTree_2024.root")
    assert len(events) == 200_000
    assert_allclose(events["q3"] ** 2 - events["q0"] ** 2, events["Q2"], rtol=1e-3, atol=1e-4)
    assert_array_equal(np.sign(events["pdg_nu"]), np.sign(events["mode"]))
    assert len(events.select(CCQE_NUMU)) == 35_671
