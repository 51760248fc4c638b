"""`nfconstraint fit` and `nfconstraint cls`"""

import json
from pathlib import Path

import numpy as np
import pyhf
import pytest
from workspaces import (
    JES,
    cls,
    constraint,
    restore_backend,  # noqa: F401
    save_gaussian,
    spec,
    use,
)

GOOD = spec(JES, constraint())


def write(path, content):
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))
    return str(path)


@pytest.fixture
def file(command):
    """A workspace that lies, with its model, in another folder than the current one."""
    Path("analysis").mkdir()
    save_gaussian("analysis/nd.nfm", {"JES": (0, 1)})
    return write("analysis/workspace.json", GOOD)


def test_fit_prints_what_plain_pyhf_finds(command, file):
    printed = json.loads(command("fit", file).stdout)
    use("numpy", "minuit")
    plain = pyhf.Workspace(spec(JES))
    model = plain.model()
    best, twice_nll = pyhf.infer.mle.fit(
        plain.data(model), model, return_uncertainties=True, return_fitted_val=True
    )
    assert list(printed["parameters"]) == model.config.par_names
    found = [[p["value"], p["error"]] for p in printed["parameters"].values()]
    assert np.array(found) == pytest.approx(best, abs=2e-3)
    assert printed["twice_nll"] == pytest.approx(twice_nll)


@pytest.mark.parametrize("optimizer", ["scipy", "minuit"])
def test_cls_of_a_patched_workspace(command, file, optimizer):
    patch = [{"op": "replace", "path": "/channels/0/samples/0/data", "value": [9, 20, 9]}]
    printed = json.loads(
        command("cls", file, "-p", write("patch.json", patch), "--optimizer", optimizer).stdout
    )
    use("numpy")
    plain = pyhf.Workspace(spec(JES))
    expected = cls(plain, plain.model(patches=[patch]))
    assert [printed["CLs_obs"], *printed["CLs_exp"]] == pytest.approx(expected, abs=1e-4)


def test_toys_repeat_with_their_seed(command, file):
    first, again = (command("cls", file, "--toys", "15", "--seed", "1").stdout for _ in range(2))
    assert first == again
    assert 0 < json.loads(first)["CLs_obs"] < 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not valid JSON"),
        (json.dumps(GOOD).replace("58", "NaN"), "holds NaN"),
        ([1], "must be a dict"),
        ({}, "'channels' is a required property"),
        (GOOD | {"version": "9"}, "not a valid workspace"),
        (GOOD | {"channels": [{"name": "SR", "samples": 3}]}, "channels[0].samples"),
        (GOOD | {"observations": [{"name": "CR", "data": [1]}]}, "'SR' needs 3 observed"),
        (spec(JES, constraint(), observed=(1, -2, 3)), "'SR' needs 3 observed"),
        (GOOD | {"measurements": GOOD["measurements"] * 2}, "--measurement"),
        (spec(JES, constraint("absent.nfm")), "absent.nfm"),
        (spec(JES, constraint(bins=["JES"])), "'bins' has 1 entries"),
        (spec(JES | {"name": "Jes"}, constraint()), "did you mean"),
    ],
)
def test_a_bad_workspace_gives_one_line(refusal, file, content, message):
    assert message in refusal("fit", write(file, content))


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ({"op": "add"}, "not a JSON patch"),
        ([{"op": "remove", "path": "/channels/7"}], "cannot build the model"),
        ([{"op": "remove", "path": "/channels/0/samples/0"}], "'mu'"),
        ([{"op": "remove", "path": "/channels/0/samples/1"}], "would drop the constraint 'nd'"),
    ],
)
def test_a_bad_patch_gives_one_line(refusal, file, patch, message):
    assert message in refusal("cls", file, "-p", write("patch.json", patch))


def test_bad_arguments_give_one_line(refusal, file):
    assert "absent.json" in refusal("fit", "absent.json")
    assert "['fit']" in refusal("fit", file, "--measurement", "other")
    assert "[0, 10]" in refusal("cls", file, "--test-poi", "11")
    assert "[0, 10]" in refusal("cls", file, "--test-poi", "nan")
