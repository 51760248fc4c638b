"""The first extra that a command names is the one that is enough for it."""

import sys
from pathlib import Path

import pytest
from models import random_flow

from nfconstraint.cli.calling import Calling
from nfconstraint.errors import MissingExtraError


def test_training_on_a_workspace_names_train_and_not_pyhf(refusal, monkeypatch):
    Path("workspace.json").write_text("{}")
    monkeypatch.setitem(sys.modules, "pyhf", None)
    assert "'nfconstraint[train]'" in refusal("train", "workspace.json", "-o", "m.nfm")


def test_validate_names_train_before_it_loads_the_likelihood(refusal, monkeypatch):
    random_flow().save("m.nfm")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    monkeypatch.delitem(sys.modules, "nfconstraint.report.page", raising=False)
    assert "'nfconstraint[train]'" in refusal("validate", "m.nfm", "no_such_module:make_target")


def test_a_scheduler_names_cluster(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(MissingExtraError, match=r"nfconstraint\[cluster\]"):
        Calling(scheduler="unused").arguments()
