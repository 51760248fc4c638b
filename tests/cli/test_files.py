"""`train` and `info` on chains and covariances."""

import csv
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import uproot
from names import AWKWARD_NAMES
from numpy.testing import assert_allclose
from reading import draws

from nfconstraint import load
from nfconstraint.training import samples
from nfconstraint.training.readers import read_chain

MEAN, WIDTH = np.array([1.0, -2.0]), np.array([0.1, 3.0])


@pytest.fixture
def files(command):
    for i in (1, 2):
        table = np.c_[draws(400, 2, seed=i) * WIDTH + MEAN, draws(400, 1, seed=9), np.ones(400)]
        np.savetxt(f"{i}.csv", table, header="x_a;x_b;other;fixed", delimiter=";", comments="")
    Path("cov.csv").write_text("name,central,a,other\na,1,4,1\nother,0,1,1\n")


def test_info_shows_what_training_would_read(command, files):
    options = ["--drop", "oth*", "--rename", "x_*=θ *", "--bounds", "x_a=0:", "--burn-in", "100"]
    summary = json.loads(command("info", "1.csv", "2.csv", *options, "--json").stdout)
    a, b = summary["parameters"]
    assert (summary["rows"], summary["complaint"]) == ([400, 400], None)
    assert (a["name"], a["lower"], b["name"], b["lower"]) == ("θ a", 0, "θ b", None)
    assert_allclose([[a["mean"], b["mean"]], [a["width"], b["width"]]], [MEAN, WIDTH], rtol=0.15)
    text = command("info", "1.csv", "2.csv", *options).stdout
    assert all(part in text for part in ("800 rows in 2 chains", "'other'", "'fixed'", "≥ 0"))


def test_a_covariance_becomes_a_model_and_then_a_start_and_a_prior(command, files, monkeypatch):
    options = ["--rename", "a=x_a", "--central", "other=0.5"]
    assert command("train", "cov.csv", "-o", "g.nfm", *options).returncode == 0
    gaussian, asked = load("g.nfm"), {}
    assert (gaussian.names, gaussian.mode.tolist()) == (("x_a", "other"), [1, 0.5])
    assert "\n  x_a " in command("info", "cov.csv", *options).stdout
    monkeypatch.setattr(samples, "fit_samples", lambda _, **given: asked.update(given) or gaussian)
    options = ["--start", "g.nfm", "--prior", "g.nfm", "--drop", "other", "--seed", "0"]
    assert command("train", "1.csv", "-o", "m.nfm", *options).returncode == 0
    assert (asked["start"].names, asked["seed"]) == (gaussian.names, 0)
    assert asked["prior"].names == ("x_a",)
    assert_allclose(asked["prior"].covariance, [[4]])


def test_chains_become_a_model_that_records_its_prior(command, files):
    options = ["--rename", "x_a=a", "--prior", "cov.csv"]
    assert "held-out samples" in command("train", "1.csv", "2.csv", "-o", "m.nfm", *options).stdout
    flow = load("m.nfm")
    assert (flow.names, flow.prior.names) == (("a", "x_b", "other"), ("a", "other"))
    assert_allclose(flow.mode[:2] / WIDTH, MEAN / WIDTH, atol=0.15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("1.csv cov.csv", "cov.csv is a covariance, which is read alone"),
        ("1.csv fit:target", "give a likelihood or files, not both"),
        ("1.csv --max-calls 5000", "--max-calls does not apply to chains"),
        ("fit:target --drop a", "--drop does not apply to a likelihood"),
        ("cov.csv --burn-in 5", "--burn-in does not apply to a covariance"),
        ("cov.csv --start cov.csv", "--start does not apply"),
        ("1.csv --prior cov.csv", "the prior covers unknown parameters: 'a'"),
        ("1.csv --bounds x_a=0", "--bounds takes LO:HI"),
        ("1.csv --rename x_a", "--rename takes OLD=NEW"),
        ("cov.csv --central a=b", "--central takes numbers"),
        ("cov.csv --central postfit", "--central postfit"),
    ],
)
def test_refusals(refusal, files, arguments, message):
    assert message in refusal("train", *arguments.split(), "-o", "m.nfm")
    assert not Path("m.nfm").exists()


def test_a_prior_is_not_overwritten(command, refusal, files):
    command("train", "cov.csv", "-o", "g.nfm")
    assert "overwrite the input" in refusal("train", "1.csv", "--prior", "g.nfm", "-o", "g.nfm")
    assert "is a model already" in refusal("train", "g.nfm", "-o", "m.nfm")


@pytest.mark.parametrize(
    ("file", "size", "name", "lower"),
    [
        ("chains/DES_shear.1.txt", 15, "H0", 55),
        ("chains/DES_shear.updated.yaml", 15, "H0", 55),
        ("chains/eight_schools-eight_schools_noncentered.json.zip", 10, "tau", 0),
        ("chains/eight_schools_output1.csv", 10, "tau", 0),
        ("chains/non_centered_eight.nc", 10, "tau", 0),
        ("gundam/gundaminput_geniesyst.root", 54, "RPA_CCQE", -3),
    ],
)
def test_public_files_give_models(command, shared, file, size, name, lower):
    if "DES" in file or "zip" in file:  # slow to train, and `test_fit_samples` does that
        summary = json.loads(command("info", shared / "data" / file, "--json").stdout)
        bounds = {own["name"]: own["lower"] for own in summary["parameters"]}
        assert summary["complaint"] is None
    else:
        result = command("train", shared / "data" / file, "-o", "m.nfm")
        assert result.returncode == 0, result.stderr
        flow = load("m.nfm")
        bounds = dict(zip(flow.names, flow.lower, strict=True))
    assert (len(bounds), bounds[name]) == (size, lower)


def test_the_mach3_tutorial_has_not_converged(command, shared):
    file = shared / "data/chains/mach3_tutorial_mcmc.root"
    result = command("train", file, "-o", "m.nfm")
    assert (result.returncode, Path("m.nfm").exists()) == (1, False)
    assert "has not converged" in result.stderr
    found = json.loads(command("info", file, "--json").stdout)["parameters"]
    assert (len(found), found[0]["name"], found[3]["upper"]) == (16, "Norm_Param_0", 2)
    assert [own["name"] for own in found if own["periodic"]] == ["delta_cp"]


def test_public_flux_covariances(command, refusal, shared):
    tutorial = shared / "data/gundam/covarianceFile.root"
    assert "no central values" in refusal("train", tutorial, "-o", "m.nfm")
    t2k = shared / "data/t2k_flux/t2kflux_2020_covariance.root"
    for file, key, options, rows in [
        (tutorial, "covarianceMatrix", ["--central", "1"], slice(None)),
        (t2k, "total_flux_cov", [], slice(None)),
        (t2k, "total_flux_cov", ["--pick", "sk_anumode_numub_*"], slice(80, 91)),
    ]:
        assert command("train", file, "-o", "m.nfm", *options).returncode == 0
        with uproot.open(file) as folder:
            matrix = folder[key].member("fElements").reshape(folder[key].member("fNrows"), -1)
        flow = load("m.nfm")
        assert_allclose(flow.covariance, matrix[rows, rows])
        assert (flow.mode == 1).all()


def test_names_survive_from_a_file_through_every_output(command):
    names, size = AWKWARD_NAMES, len(AWKWARD_NAMES)
    with Path("cov.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([names, *np.eye(size).tolist()])
    # A leading apostrophe is the spreadsheet's mark for text, and not part of the name.
    names = [name.removeprefix("'") for name in names]
    assert command("train", "cov.csv", "--central", "0", "-o", "m.nfm").returncode == 0
    assert list(load("m.nfm").names) == names
    for output in ("t.csv", "t.npz", "t.root"):
        command("throw", "m.nfm", "-n", "50", "-o", output)
        assert list(read_chain(output, pick=names).names) == names
    header = next(csv.reader(Path("t.csv").read_text("utf-8").splitlines()))
    assert all(cell[0].isalpha() or cell[0] == "'" for cell in header)
    assert command("export", "m.nfm", "-o", "m.onnx").returncode == 0
    stored = {entry.key: entry.value for entry in onnx.load("m.onnx").metadata_props}
    assert stored["names"].split("\n") == names
