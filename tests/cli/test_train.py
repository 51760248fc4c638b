import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyhf
import pytest
from models import random_flow

from nfconstraint import Flow, TrainingError, load, training

LIKELIHOOD = """
from nfconstraint.training import Target

def nll(x):
    return 0.5 * ((x[0] - 1) / 0.1) ** 2 + 0.5 * (x[1] - x[0]) ** 2

def make_target():
    return Target(nll=nll, names=["a", "b"], start=[0.9, 0.5])

def broken():
    return inner()

def inner():
    return {}["key"]

def forgetful():
    make_target()

ready = make_target()
"""


@pytest.fixture
def files(command):
    Path("fits").mkdir()
    for name in ("my_likelihood.py", "fits/near-detector.py", "fits/inner.py"):
        Path(name).write_text(LIKELIHOOD)
    model = pyhf.simplemodels.uncorrelated_background([10.0, 2], [50.0, 40], [5.0, 4])
    workspace = pyhf.Workspace.build(model, [62, 41, *model.config.auxdata])
    Path("workspace.json").write_text(json.dumps(workspace))
    yield
    for module in ("my_likelihood", "near-detector", "fits", "fits.inner", "script"):
        sys.modules.pop(module, None)


@pytest.fixture
def trainings(files, monkeypatch):
    """What the command asked of the trainer, which here takes no time."""
    asked = []

    def record(target, **options):
        asked.append((target, options))
        return random_flow()

    monkeypatch.setattr(training, "train", record)
    return asked


def test_workers_import_a_file_from_another_folder(files):
    # The likelihood is a function of the module, so each worker must import it by name.
    arguments = ["train", "fits/near-detector.py:make_target", "-o", "m.nfm", "--workers", "1"]
    output = subprocess.check_output(
        [Path(sys.executable).with_name("nfconstraint"), *arguments, "--max-calls", "4e3"],
        text=True,
    )
    flow = load("m.nfm")
    assert f"{flow.validation.ress:.2%}" in output
    np.testing.assert_allclose(flow.mode, [1, 1], atol=0.02)
    np.testing.assert_allclose(flow.covariance, [[0.01, 0.01], [0.01, 1.01]], rtol=0.1)


@pytest.mark.parametrize(
    "source",
    [
        "my_likelihood:make_target",
        "my_likelihood:ready",
        "my_likelihood.py:make_target",
        "fits.inner:make_target",
        "fits/near-detector.py:make_target",
    ],
)
def test_python_sources_and_options(command, trainings, source):
    options = ["--max-calls", "2e4", "--workers", "0", "--seed", "0", "--min-ress", "0.9"]
    assert command("train", source, "-o", "m.nfm", *options).returncode == 0
    ((target, given),) = trainings
    assert list(target.names) == ["a", "b"]
    assert given == {"max_calls": 20_000, "workers": 0, "seed": 0, "min_ress": 0.9}
    assert load("m.nfm").names == random_flow().names


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_workspace(command, trainings, encoding):
    Path("run:a").write_text(Path("workspace.json").read_text(), encoding)
    assert command("train", "run:a", "-o", "m.nfm").returncode == 0
    assert set(trainings[0][0].names) == {"mu", "uncorr_bkguncrt[0]", "uncorr_bkguncrt[1]"}


def test_one_of_several_measurements_must_be_chosen(command, refusal, trainings):
    spec = json.loads(Path("workspace.json").read_text())
    fixed = [{"name": "mu", "fixed": True}]
    spec["measurements"].append({"name": "null", "config": {"poi": "mu", "parameters": fixed}})
    Path("two.json").write_text(json.dumps(spec))
    assert "--measurement" in refusal("train", "two.json", "-o", "m.nfm")
    chosen = ["-o", "m.nfm", "--measurement", "null"]
    assert "is for a pyhf workspace" in refusal("train", "my_likelihood:ready", *chosen)
    assert command("train", "two.json", *chosen).returncode == 0
    assert trainings[0][0].names == ("uncorr_bkguncrt[0]", "uncorr_bkguncrt[1]")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.json", "absent.json: No such file"),
        ("absent.py:f", "absent.py: No such file"),
        ("absent:f", "No module named 'absent'"),
        ("fits", "fits: Is a directory"),
        ("my_likelihood.py", "as in my_likelihood.py:make_target"),
        ("my_likelihood.py:make_target()", "as in my_likelihood.py:make_target"),
        ("my_likelihood.py::make_target", "as in my_likelihood.py:make_target"),
        ("my_likelihood:make_traget", "did you mean 'make_target'"),
        ("my_likelihood:forgetful", "must return a nfconstraint.training.Target, not NoneType"),
        ("my_likelihood:broken", "my_likelihood.py, line 14: KeyError: 'key'"),
        ("my_likelihood:nll", "nll takes arguments. If it is the likelihood, name instead"),
    ],
)
def test_a_bad_source_is_named(refusal, trainings, source, message):
    assert message in refusal("train", source, "-o", "m.nfm")


@pytest.mark.parametrize(
    ("source", "text", "message"),
    [
        ("script.py:f", "def f(:", "(script.py, line 1)"),
        ("script.py:f", "\nraise SystemExit(0)", "script.py, line 2: SystemExit"),
        ("json.py:loads", "", "has the name of another Python module"),
        ("fit.v2.py:f", "", "rename it"),
        ("w.json", '{"channels": [', "w.json"),
        ("w.json", "", "w.json"),
        ("w.json", "[]", "must be a dict"),
        ("w.json", '{"channels": []}', "w.json"),
    ],
)
def test_a_bad_file_is_named(refusal, trainings, source, text, message):
    Path(source.partition(":")[0]).write_text(text)
    assert message in refusal("train", source, "-o", "m.nfm")


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("workspace.json", "./workspace.json", "would overwrite the input"),
        ("my_likelihood.py:ready", "my_likelihood.py", "would overwrite the input"),
        ("my_likelihood:ready", "my_likelihood.py", "must end in .nfm"),
        ("workspace.json", "absent/m.nfm", "does not exist"),
        ("workspace.json", "fits", "it is a folder"),
    ],
)
def test_the_output_is_checked_before_training(refusal, trainings, source, output, message):
    assert message in refusal("train", source, "-o", output)
    assert not trainings


def test_a_failed_training_leaves_the_old_model(refusal, files, monkeypatch):
    def fail(target, **options):
        raise TrainingError("rESS is 3%.\nTry more calls.")

    monkeypatch.setattr(training, "train", fail)
    Path("m.nfm").write_text("precious")
    line = refusal("train", "my_likelihood:ready", "-o", "m.nfm")
    assert line == "Error: rESS is 3%. Try more calls."
    assert Path("m.nfm").read_text() == "precious"


def test_a_covariance_as_start_and_prior(command, files, monkeypatch):
    Path("fit.csv").write_text("name,best fit,b,a\nb,2,4,0.1\na,3,0.1,1\n")

    def gaussian_at_the_start(target, **options):
        return Flow.from_gaussian(target.best_fit, target.covariance, target.names)

    monkeypatch.setattr(training, "train", gaussian_at_the_start)
    options = ["--start", "fit.csv", "--prior", "fit.csv"]
    assert command("train", "my_likelihood:ready", "-o", "m.nfm", *options).returncode == 0
    flow = load("m.nfm")
    assert (flow.mode.tolist(), flow.prior.names) == ([3, 2], ("b", "a"))
    np.testing.assert_allclose(flow.covariance, [[1, 0.1], [0.1, 4]])


def test_options_for_long_runs_and_other_methods_are_passed_on(command, refusal, trainings):
    start = ["train", "my_likelihood:make_target", "-o", "m.nfm"]
    options = "--factory --run-dir r --call-timeout 2.5 --device cpu --scheduler mine"
    options += " --architecture paper --size bins=4 --loss symmetric_kl --first-data 1e3"
    options += " --size train_linear=False"
    assert command(*start, *options.split()).returncode == 0
    ((factory, given),) = trainings
    assert factory.__name__ == "make_target"
    assert given.pop("architecture") == training.Hybrid(bins=4, train_linear=False)
    assert given == {
        "seed": None,
        "run_dir": Path("r"),
        "call_timeout": 2.5,
        "device": "cpu",
        "workers": "mine",
        "loss": "symmetric_kl",
        "first_data": 1000,
    }
    assert "not both" in refusal(*start, "--workers", "1", "--scheduler", "mine")
    assert "needs --architecture paper" in refusal(*start, "--size", "bins=4")
    for source in ("my_likelihood:ready", "workspace.json"):
        assert "--factory needs" in refusal("train", source, "-o", "m.nfm", "--factory")
