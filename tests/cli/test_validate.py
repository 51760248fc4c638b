import json
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from validating import fewer_throws  # noqa: F401

from nfconstraint import Flow
from nfconstraint.report import page

FIT = """
from nfconstraint.training import Target

def make_target():
    return Target(chi2=lambda x: (x[..., 0] - 3) ** 2, names=["rate"], start=[0], vectorized=True)

def doubled(x):
    return 2 * x
"""
LIKELIHOOD = ["validated_fit.py:make_target", "--workers", "0"]


@pytest.fixture(autouse=True)
def files(command, monkeypatch):
    monkeypatch.setattr(page, "_png", lambda figure: "")
    monkeypatch.delitem(sys.modules, "validated_fit", raising=False)
    Path("validated_fit.py").write_text(FIT)
    Flow.from_gaussian([3], [[1]], ["rate"]).save("right.nfm")
    Flow.from_gaussian([3.5], [[1]], ["rate"]).save("shifted.nfm")
    draws = stats.norm(3).rvs(2000, random_state=0)
    np.savetxt("chain.csv", draws, header="mu", comments="")
    np.savetxt("short.csv", draws[:40], header="mu", comments="")


def numbers(name="validation"):
    return json.loads(Path(f"{name}.json").read_text())


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["right.nfm", *LIKELIHOOD], 0, "The model passes"),
        (["shifted.nfm", *LIKELIHOOD], 3, "The model fails"),
        (["right.nfm", "chain.csv", "--rename", "mu=rate"], 0, "The model passes"),
        (["shifted.nfm", "--reference", "chain.csv", "--rename", "mu=rate"], 3, "The model fails"),
        (["right.nfm", "short.csv", "--rename", "mu=rate"], 4, "There is too little evidence"),
    ],
)
def test_the_exit_status_follows_the_verdict(command, arguments, status, words):
    result = command("validate", *arguments)
    assert result.returncode == status
    assert result.stdout.startswith(words)
    assert words in Path("validation.html").read_text(encoding="utf-8")
    assert numbers()["headline"].startswith(words)
    assert numbers()["notes"][-1] in result.stdout


@pytest.mark.parametrize("sampler", ["flow", "metropolis"])
def test_a_reference_is_made_within_the_cap_and_can_be_used_again(command, sampler):
    made = ["--make-reference", sampler, "--save-reference", "made.npz", "--max-calls", "8000"]
    predicted = ["--prediction", "validated_fit.py:doubled", "--throws", "2000"]
    result = command("validate", "right.nfm", *LIKELIHOOD, *made, *predicted, "-o", "a.html")
    assert result.returncode == 0
    assert "at most 8,000 times" in result.stderr
    assert numbers("a")["likelihood_calls"] + np.load("made.npz")["samples"].size <= 8000
    assert numbers("a")["predictions"][0]["reference"]["mean"] == pytest.approx([6], abs=0.4)
    assert command("validate", "shifted.nfm", "made.npz", "-o", "a.html").returncode == 3


def test_a_workspace_is_a_likelihood(command):
    sample = {"name": "s", "data": [1e4], "modifiers": []}
    sample["modifiers"] = [{"name": "mu", "type": "normfactor", "data": None}]
    workspace = {
        "channels": [{"name": "c", "samples": [sample]}],
        "observations": [{"name": "c", "data": [1e4]}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    Path("fit.json").write_text(json.dumps(workspace))
    Flow.from_gaussian([1], [[1e-4]], ["mu"]).save("mu.nfm")
    arguments = "validate", "mu.nfm", "fit.json", "--workers", "0", "--max-calls", "2000"
    assert command(*arguments).returncode == 0
    assert command(*arguments, "-o", "fit.html").returncode == 1
    assert json.loads(Path("fit.json").read_text()) == workspace


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a likelihood, a reference chain or both"),
        (["validated_fit.py:doubled"], "doubled takes arguments. If it is the likelihood"),
        (["chain.csv"], "no column for 'rate'"),
        (["shifted.nfm"], "is a model and not a chain"),
        (["chain.csv", "--max-calls", "900"], "--max-calls does not apply to a chain alone"),
        ([*LIKELIHOOD, "--burn-in", "9"], "--burn-in does not apply to a likelihood"),
        ([*LIKELIHOOD, "--steps", "5000"], "need --make-reference"),
        ([*LIKELIHOOD, "--make-reference", "flow", "chain.csv"], "not both"),
        ([*LIKELIHOOD, "--make-reference", "flow", "--max-calls", "900"], "must cover both"),
        ([*LIKELIHOOD, "--make-reference", "flow", "--steps", "9"], "--steps must be at least"),
        ([*LIKELIHOOD, "--max-calls", "50"], "--max-calls must cover 200 calls"),
        ([*LIKELIHOOD, "--likelihood", LIKELIHOOD[0]], "give one likelihood"),
        ([*LIKELIHOOD, "-o", "right.nfm"], "must end in .html"),
        ([*LIKELIHOOD, "--prediction", "doubled"], "--prediction takes module:function"),
        ([*LIKELIHOOD, "--show", "rat"], "did you mean 'rate'"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_not_a_failed_model(command, arguments, message):
    result = command("validate", "right.nfm", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr.splitlines()[-1]
    assert not Path("validation.html").exists()
