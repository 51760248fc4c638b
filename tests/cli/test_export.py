import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import nfconstraint.adapters
from nfconstraint import Flow


@pytest.fixture(autouse=True)
def model(tmp_path):
    Flow.from_gaussian([1.0], [[4.0]], ["a"]).save(tmp_path / "nd.v2.nfm")


def test_three_files_beside_the_model(command):
    assert command("export", "nd.v2.nfm").stdout.splitlines() == [
        "Wrote the density to nd.v2.onnx",
        "Wrote the gradient to nd.v2.gradient.onnx",
        "Wrote the sampler to nd.v2.sampler.onnx",
    ]
    (x,) = onnxruntime.InferenceSession("nd.v2.sampler.onnx").run(["x"], {"base": np.ones((1, 1))})
    assert x.item() == pytest.approx(3, abs=1e-14)


def test_another_name_without_the_sampler(command):
    assert command("export", "nd.v2.nfm", "-o", "b.onnx", "--no-sampler").returncode == 0
    assert {path.name for path in Path().glob("*.onnx")} == {"b.onnx", "b.gradient.onnx"}


def test_refusals(refusal):
    assert "absent.nfm" in refusal("export", "absent.nfm")
    assert "overwrite the input" in refusal("export", "nd.v2.nfm", "-o", "nd.v2.nfm")
    assert "must end in .onnx" in refusal("export", "nd.v2.nfm", "-o", "folder")


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_a_missing_extra_is_named(package, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    for module in [name for name in sys.modules if name.startswith("nfconstraint.adapters.onnx")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.delattr(nfconstraint.adapters, "onnx", raising=False)
    assert "pip install 'nfconstraint[onnx]'" in refusal("export", "nd.v2.nfm")
