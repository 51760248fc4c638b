import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from models import random_flow


@pytest.fixture
def flow(command):
    flow = random_flow().rename({"p0": "-a,b[0]"})
    flow.save("m.nfm")
    return flow


def test_throws_are_those_of_the_python_interface(command, flow):
    result = command("throw", "m.nfm", "-n", "2e3", "--seed", "0", "-o", "t.csv")
    assert (result.returncode, result.stdout) == (0, "Wrote 2,000 throws to t.csv with seed 0\n")
    found = np.loadtxt("t.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(found, flow.sample(2000, seed=0))


def test_a_device_gives_the_same_throws_and_an_unknown_one_is_named(command, flow):
    assert (
        command("throw", "m.nfm", "--seed", "0", "-o", "t.npz", "--device", "cpu").returncode == 0
    )
    refused = command("throw", "m.nfm", "-o", "t.npz", "--device", "abacus")
    assert refused.returncode
    assert "abacus" in refused.stderr
    with np.load("t.npz") as file:
        np.testing.assert_allclose(file["throws"], flow.sample(1000, seed=0), atol=1e-4)


def test_the_printed_seed_repeats_an_unseeded_run(command, flow):
    arguments = ["throw", "m.nfm", "-o", "t.npz", "-p", "p3", "-p", "-a,b[0]", "--log-prob"]
    other, seed = (int(command(*arguments).stdout.split()[-1]) for _ in range(2))
    assert seed != other
    expected = flow.sample(1000, seed)
    with np.load("t.npz") as file:
        assert file["names"].tolist() == ["p3", "-a,b[0]"]
        np.testing.assert_array_equal(file["throws"], expected[:, [3, 0]])
        np.testing.assert_array_equal(file["log_prob"], flow.log_prob(expected))


def test_a_terminal_gets_a_progress_bar(command, flow, monkeypatch):
    assert command("throw", "m.nfm", "-o", "t.csv").stderr == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "100%" in command("throw", "m.nfm", "-o", "t.csv").stderr


@pytest.mark.parametrize("count", ["0", "-5", "2.5", "many", "inf", "nan"])
def test_a_bad_count_is_a_usage_error(command, flow, count):
    result = command("throw", "m.nfm", "-n", count, "-o", "t.csv")
    assert result.returncode == 2
    assert "is not a whole number, 1 or more" in result.stderr


def test_more_throws_than_the_disk_holds_are_refused(command, refusal, flow, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10_000))
    assert "would not fit" in refusal("throw", "m.nfm", "-n", "1000", "-o", "t.csv")
    assert command("throw", "m.nfm", "-n", "1000", "-o", "t.npz", "-p", "p1").returncode == 0


def test_refusals_leave_files_alone(refusal, flow):
    before = Path("m.nfm").read_bytes()
    Path("link.csv").symlink_to("m.nfm")
    Path("old.csv").write_text("precious")
    assert "would overwrite the input" in refusal("throw", "m.nfm", "-o", "link.csv")
    assert "did you mean 'p1'" in refusal("throw", "m.nfm", "-o", "old.csv", "-p", "P1")
    assert "must end in one of" in refusal("throw", "m.nfm", "-o", "t.txt")
    assert (Path("m.nfm").read_bytes(), Path("old.csv").read_text()) == (before, "precious")
