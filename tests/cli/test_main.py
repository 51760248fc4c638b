import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from models import gaussian_flow, random_flow

import nfconstraint

PYTHON_M = [sys.executable, "-m", "nfconstraint.cli"]


def test_version(command):
    result = command("--version")
    assert (result.returncode, result.stdout) == (0, f"nfconstraint {nfconstraint.__version__}\n")


@pytest.mark.parametrize("arguments", ["--help", "info m.nfm", "throw m.nfm -o t.csv --log-prob"])
def test_light_commands_import_nothing_heavy(arguments, tmp_path):
    random_flow().save(tmp_path / "m.nfm")
    result = subprocess.run(
        [*PYTHON_M, *arguments.split()],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip().split(".")[0] for line in result.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"jax", "torch", "pyhf", "iminuit", "matplotlib", "uproot", "onnx"}


def test_the_installed_command_runs_on_a_terminal_without_greek(tmp_path):
    gaussian_flow([0], [[1]], ["θ"], lower=[-9]).save(tmp_path / "m.nfm")
    output = subprocess.check_output(
        [Path(sys.executable).with_name("nfconstraint"), "info", tmp_path / "m.nfm"],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert rb"\u03b8" in output


def test_a_terminated_command_leaves_no_half_written_file(tmp_path):
    random_flow().save(tmp_path / "m.nfm")
    (tmp_path / "t.csv").write_text("precious")
    arguments = ["throw", "m.nfm", "-n", "1e7", "-o", "t.csv"]
    with subprocess.Popen([*PYTHON_M, *arguments], cwd=tmp_path) as process:
        while len(list(tmp_path.iterdir())) < 3 and process.poll() is None:
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == 143
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.nfm", "t.csv"]
    assert (tmp_path / "t.csv").read_text() == "precious"


def test_errors_are_one_line_of_plain_text(refusal):
    assert refusal("info", "[/red].nfm") == "Error: [/red].nfm: No such file or directory"
    assert refusal("info", "a\x1b[2J\nb") == r"Error: a\x1b[2J b: No such file or directory"
    assert refusal("info", ".") == "Error: .: Is a directory"
    Path("notes.nfm").write_text("not a model")
    assert refusal("info", "notes.nfm").startswith("Error: cannot load notes.nfm: it is truncated")
