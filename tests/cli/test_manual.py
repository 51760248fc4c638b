"""The commands in the manual and in `--help` are ones that the program takes."""

import glob
import json
import re
import shlex
import sys
import textwrap
from pathlib import Path

import numpy as np
import pyhf
import pytest
import typer
import uproot
from reading import draws

from nfconstraint import Flow, load, training
from nfconstraint.cli.help_layout import Command
from nfconstraint.cli.main import app
from nfconstraint.training import samples

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TREE = typer.main.get_command(app).commands
COMMANDS = TREE | {f"demo {name}": study for name, study in TREE["demo"].commands.items()}


def examples(text):
    """The arguments of each. The plain demo is left out: its own test runs it as written."""
    text = re.sub(r"(?ms)^```sh\n.*?^```", lambda block: textwrap.indent(block[0], " "), text)
    pattern = r"^ +nfconstraint (.*)|`nfconstraint ([^`]* -[^`]*)`"
    lines = map("".join, re.findall(pattern, text.replace("\\\n", ""), re.MULTILINE))
    found = [shlex.split(line, comments=True) for line in lines]
    return [words for words in found if words != ["demo"] and words[0] != "COMMAND"]


def test_every_example_has_the_right_arguments(command, monkeypatch):
    monkeypatch.setattr(Command, "invoke", lambda *_: None)
    texts = [page.read_text(encoding="utf-8") for page in PAGES]
    found = examples("\n".join([*texts, *(own.help for own in COMMANDS.values())]))
    assert len(found) > 30
    for words in found:
        result = command(*words)
        assert result.returncode == 0, (words, result.stderr)


def test_every_option_that_the_manual_names_exists():
    known = {name for own in COMMANDS.values() for option in own.params for name in option.opts}
    known |= {"--help", "--version", "--no-sampler"}
    for page in ("commands", "files", "validation", "oscillation", "long-runs"):
        named = re.findall(r"`(--[\w-]+)", (ROOT / f"docs/{page}.md").read_text(encoding="utf-8"))
        assert set(named) <= known


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_explains_every_option_and_shows_no_python_type(command, name):
    *group, last = name.split()
    assert f"\n  {last} " in command(*group, "--help").stdout
    text = command(*group, last, "-h").stdout
    assert text.startswith(f"Usage: nfconstraint {name} ")
    assert not re.search(r"<[a-z]|{", text)
    for parameter in COMMANDS[name].params:
        assert parameter.help
        assert parameter.param_type_name == "argument" or parameter.opts[0] in text


def test_the_examples_of_the_commands_page_run(command, monkeypatch):
    """All but the training itself, for which a Gaussian stands in."""

    def gaussian(source, **options):
        size = len(source.names)
        return Flow.from_gaussian(np.ones(size), np.eye(size), source.names)

    monkeypatch.setattr(training, "train", gaussian)
    monkeypatch.setattr(samples, "fit_samples", gaussian)
    monkeypatch.setitem(sys.modules, "my_fit", None)  # so that it is forgotten afterwards
    text = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    (script,) = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    Path("analysis").mkdir()
    for folder in (".", "analysis"):
        Path(folder, "my_fit.py").write_text(script)
    for i in (1, 2):
        with uproot.recreate(f"chain_{i}.root") as file:
            columns = zip(["dial_0", "dial_1", "det_0"], draws(300, seed=i).T, strict=True)
            file.mktree("chain", dict(columns))
    Path("postfit.csv").write_text("name,best fit,flux,dial\nflux,1,4,1\ndial,1,1,1\n")
    model = pyhf.simplemodels.uncorrelated_background([10.0], [50.0], [5.0])
    workspace = pyhf.Workspace.build(model, [62, *model.config.auxdata])
    Path("workspace.json").write_text(json.dumps(workspace))

    for words in examples(text):
        sys.modules.pop("my_fit", None)
        Flow.from_gaussian([1, 1], np.eye(2), ["dial_0", "dial_1"]).save("model.nfm")
        result = command(*(found for word in words for found in glob.glob(word) or [word]))  # noqa: PTH207
        assert result.returncode == 0, (words, result.stderr)
    assert load("gaussian.nfm").names == ("flux", "dial")
    assert training.read_chain("dials.root").names == ("dial_0", "dial_1")
