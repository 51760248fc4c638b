"""The published format: its page, its schema, and a file of each version."""

import json
from pathlib import Path
from typing import get_args

import jsonschema
import numpy as np
import page_reader
import pytest
from models import STORED_KINDS, random_flow

from nfconstraint import load
from nfconstraint.document import Document
from nfconstraint.layers import AnyLayer

DOCS = Path(__file__).parents[2] / "docs"
SCHEMA = DOCS / "nfm.schema.json"
UPDATE = "PYTHONPATH=tests/support python tests/core/test_format.py"
# Never write this file again: it stands for all the files that users already have.
VERSION_1 = Path(__file__).parent / "files/version_1.nfm"


def test_the_schema_is_current():
    published = json.loads(SCHEMA.read_text(encoding="utf-8"))
    assert published == Document.model_json_schema(), f"to update it: {UPDATE}"


def test_the_page_has_every_layer_and_key():
    page = (DOCS / "format.md").read_text(encoding="utf-8")
    for layer in get_args(get_args(AnyLayer)[0]):
        assert f"### `{layer.model_fields['type'].default}`" in page
    for key in Document.model_fields:
        assert f"`{key}`" in page


@pytest.mark.parametrize("kind", [*STORED_KINDS, "version 1"])
def test_a_reader_written_from_the_page(kind, tmp_path):
    path = tmp_path / "model.nfm" if kind in STORED_KINDS else VERSION_1
    if kind in STORED_KINDS:
        random_flow(kind).save(path)
    document, tensors = page_reader.read(path)
    jsonschema.validate(document, json.loads(SCHEMA.read_text(encoding="utf-8")))
    assert page_reader.checksum(document, tensors) == document["checksum"]
    for probe in document["probes"]:
        found = page_reader.log_prob(document, tensors, probe["point"])
        assert found == pytest.approx(probe["log_prob"], abs=1e-10)
    points = np.random.default_rng(0).normal(size=(20, 5)) * 3
    found = [page_reader.log_prob(document, tensors, point) for point in points]
    np.testing.assert_allclose(found, load(path).log_prob(points), rtol=1e-11)


def test_version_1_still_reads_the_same():
    flow = load(VERSION_1)
    assert flow.names == ("delta", "dial", "flux_0", "flux_1", "σ")
    assert flow.periodic == ("delta",)
    assert flow.lower.tolist() == [-np.pi, -1, -np.inf, -2, -np.inf]
    assert flow.upper.tolist() == [np.pi, np.inf, np.inf, np.inf, np.inf]
    assert (flow.mode[0], flow.covariance[2, 3]) == (2.560065846169973, 0.003940693102988335)
    assert (flow.prior.names, flow.prior.mean.tolist()) == (("flux_1", "flux_0"), [1, 0.5])
    assert flow.prior.covariance.tolist() == [[4, 1], [1, 9]]
    assert flow.validation.ress == 0.9
    points = [[0, 0, 0, 0, 0], [3, -1, 0.5, -2, 1], [-10, 2.5, -3, 4, -2], [0, 0, 0, -2.1, 0]]
    expected = [-5.748475640242154, -17.980495324468965, -24.16399267314041, -np.inf]
    np.testing.assert_allclose(flow.log_prob(points), expected, rtol=1e-12)
    assert len(flow.model.architecture.components) == 2
    used = {layer.type for _, layer in flow.model.architecture.layers()}
    assert used == {"affine", "autoregressive", "bend", "coupling", "shear", "triangular"}


if __name__ == "__main__":
    text = json.dumps(Document.model_json_schema(), indent=2, ensure_ascii=False)
    SCHEMA.write_text(text + "\n", encoding="utf-8")
