import shutil
from pathlib import Path

import nfconstraint

RUN = Path(__file__).parents[1] / "training" / "files" / "run_version_1"


def test_the_runs_own_settings_give_its_model(command):
    shutil.copytree(RUN, "run")
    result = command("refit", "run", "-o", "m.nfm")
    assert (result.returncode, result.stdout.splitlines()[-1][:13]) == (0, "Wrote a model")
    expected = nfconstraint.load(RUN / "result.nfm")
    assert nfconstraint.load("m.nfm").log_prob([1.0]) == expected.log_prob([1.0])


def test_refusals(refusal):
    shutil.copytree(RUN, "run")
    assert "not a run folder" in refusal("refit", "absent", "-o", "m.nfm")
    assert "must end in .nfm" in refusal("refit", "run", "-o", "run/run.json")
    assert "overwrite the input" in refusal("refit", "run", "-o", "run/result.nfm")
    assert "architecture must be" in refusal("refit", "run", "-o", "m.nfm", "--architecture", "x")
    assert "not good enough" in refusal("refit", "run", "-o", "m.nfm", "--min-ress", "0.9999999")


def test_a_likelihoods_traceback_keeps_its_lines(command):
    Path("raising.py").write_text(
        "from nfconstraint.training import Target\n"
        "target = Target(nll=lambda x: 1 / 0, names=['x'], start=[2])\n"
    )
    result = command("train", "raising.py:target", "-o", "m.nfm", "--workers", "0")
    lines = result.stderr.splitlines()
    assert result.returncode == 1
    assert lines[lines.index("Traceback (most recent call last):") - 1].endswith("(at x=2)")
    assert lines[-1] == "ZeroDivisionError: division by zero"
