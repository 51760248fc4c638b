"""The examples in the manual run as written, and print no nonsense."""

import re
from pathlib import Path

import numpy as np
import pytest
from workspaces import restore_backend  # noqa: F401

from nfconstraint import Flow

DOCS = Path(__file__).parents[1] / "docs"
NAMES = [*(f"flux_{i}" for i in range(6)), "dial_0", "dial_1"]


PAGES = """../README chains clusters cpp events far-detector files iminuit jax likelihoods long-runs
near-detector paper-method pyhf reshaping throws training validation""".split()  # noqa: SIM905


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_page(page):
        path, scope = DOCS / f"{page}.md", {}
        text = path.read_text(encoding="utf-8")
        blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
        assert blocks
        for block in blocks:
            # With the page's own line numbers, a traceback shows the line that failed.
            padding = "\n" * text.count("\n", 0, block.start(1))
            exec(compile(padding + block[1], path, "exec"), scope)
        assert not re.search(r"\b(nan|inf)\b", capsys.readouterr().out)

    return run_page


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page_run_in_order(page, run):
    covariance = 0.08**2 * (0.7 * np.eye(8) + 0.3)
    Flow.from_gaussian(np.linspace(0.95, 1.05, 8), covariance, NAMES, lower=0).save("nd_flow.nfm")
    run(page)


def test_the_oscillation_pages_run_on_the_density_that_the_first_one_saves(run):
    for page in ("event-density", "oscillation", "oscillation-systematics"):
        run(page)
