import json
from dataclasses import replace

import numpy as np
import pytest
from models import KINDS, gaussian_flow, random_flow
from names import AWKWARD_NAMES

from nfconstraint import Flow
from nfconstraint.document import About, Validation
from nfconstraint.prior import Prior


def validated(flow, **extra):
    validation = Validation(ress=0.9712, ress_error=0.004, draws=4000, pareto_k=0.31, **extra)
    return Flow(replace(flow.model, about=About(validation=validation)))


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.mark.parametrize("kind", KINDS)
def test_json_has_every_digit(command, kind):
    flow = random_flow(kind)
    flow.save("m.nfm")
    summary = json.loads(command("info", "m.nfm", "--json").stdout, parse_constant=pytest.fail)
    column = {key: [p[key] for p in summary["parameters"]] for key in summary["parameters"][0]}
    assert column["name"] == list(flow.names)
    assert column["best_fit"] == flow.mode.tolist()
    assert column["error"] == np.sqrt(np.diag(flow.covariance)).tolist()
    assert column["lower"] == [None if np.isinf(bound) else bound for bound in flow.lower]
    assert column["periodic"] == [name in flow.periodic for name in flow.names]
    assert summary["validation"] is summary["prior"] is None
    assert "The file holds no validation." in command("info", "m.nfm").stdout


def test_the_table_rounds_to_each_error_and_shows_bounds_and_prior(command):
    flow = Flow.from_gaussian(
        [1.23456, 0.0025123456, 123456.789, 1.0],
        np.diag([0.1, 3e-8, 2000, 0.5]) ** 2,
        ["a", "dm2", "big", "phase"],
        lower=[0, None, None, -3],
        upper=[None, 1, None, 3],
        periodic=["phase"],
    )
    validated(flow.with_prior(Prior(["a"], [1], [[0.04]]))).save("m.nfm")
    shown = rows(command("info", "m.nfm").stdout)
    assert shown[2:6] == [
        "a 1.235 0.1 ≥ 0 1 ± 0.2",
        "dm2 0.0025123456 3e-08 ≤ 1 flat",
        "big 123460 2e+03 none flat",
        "phase 1 0.5 -3 to 3, periodic flat",
    ]
    assert "rESS 97.12% ± 0.40%" in shown
    summary = json.loads(command("info", "m.nfm", "--json").stdout)
    assert summary["prior"] == {"a": {"mean": 1, "error": 0.2}}
    assert summary["validation"]["ress"] == 0.9712


def test_a_refit_does_not_claim_to_be_checked_against_a_likelihood(command):
    validated(random_flow(), reference="the parent model").save("m.nfm")
    assert "against the parent model, not against a likelihood" in command("info", "m.nfm").stdout


def test_names_and_notes_stay_text(command):
    names = [*AWKWARD_NAMES, "long" * 100]
    notes = {"by\x1b[2J": "[link=x]me[/link]\nrESS 100%", "runs": [1, 2]}
    flow = gaussian_flow(np.zeros(len(names)), np.eye(len(names)), names)
    flow.with_metadata(notes).save("m.nfm")
    text = command("info", "m.nfm").stdout
    assert all(f"\n  {name} " in text for name in names)
    assert rows(text)[-2:] == [r"by\x1b[2J [link=x]me[/link]\nrESS 100%", "runs [1, 2]"]
    assert json.loads(command("info", "m.nfm", "--json").stdout)["metadata"] == notes
