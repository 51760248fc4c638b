"""The exported files, under onnxruntime, against NumPy and against torch's autodiff."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from models import STORED_KINDS, random_flow

from nfconstraint import Flow, InputError, NFConstraintError
from nfconstraint.adapters.onnx import export, primitives


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def files(kind):
        return export(random_flow(kind), tmp_path_factory.mktemp(kind) / "nd_flow.onnx")

    return files


@cache
def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def run(path, given):
    model = session(path)
    names = [port.name for port in model.get_outputs()]
    return dict(zip(names, model.run(names, {model.get_inputs()[0].name: given}), strict=True))


def gradient(flow, points):
    x = torch.tensor(points, requires_grad=True)
    flow.model.density.converted(torch.tensor).log_prob(x).sum().backward()
    return x.grad.numpy()


def assert_close(found, expected):
    assert found.dtype == np.float64
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("kind", STORED_KINDS)
def test_density_and_gradient_in_the_bulk_far_out_and_on_the_bounds(kind, exported):
    flow, files = random_flow(kind), exported(kind)
    wide = flow.mode + np.geomspace(0.1, 30, 200)[:, None] * (flow.sample(200, 1) - flow.mode)
    points = np.vstack([wide, np.clip(wide, *flow.model.parameters.limits)])
    expected = flow.log_prob(points)
    inside = np.isfinite(expected)
    assert inside.all() == (kind not in ("walls", "cut"))
    assert_close(run(files["density"], points)["log_prob"], expected)
    both = run(files["gradient"], points)
    assert_close(both["log_prob"], expected)
    assert_close(both["gradient"][inside], gradient(flow, points[inside]))
    assert not both["gradient"][~inside].any()


@pytest.mark.parametrize("kind", STORED_KINDS)
def test_a_throw_is_right_and_inside_or_else_nan(kind, exported):
    flow = random_flow(kind)
    base = np.random.default_rng(1).normal(size=(500, 5)) * np.linspace(0.1, 4, 500)[:, None]
    expected = flow.model.density.from_base(base)
    inside = ((expected >= flow.lower) & (expected <= flow.upper)).all(axis=1)
    assert inside.all() == (kind != "cut")
    thrown = run(exported(kind)["sampler"], base)
    np.testing.assert_array_equal(thrown["inside"], inside)
    assert_close(thrown["x"][inside], expected[inside])
    assert np.isnan(thrown["x"][~inside]).all()


@pytest.mark.parametrize("kind", STORED_KINDS)
def test_nan_stays_nan_and_infinity_is_outside(kind, exported):
    points = np.vstack([np.diag(np.full(5, value)) for value in (np.nan, np.inf, -np.inf)])
    files = exported(kind)
    for part in ("density", "gradient"):
        expected = np.repeat([np.nan, -np.inf, -np.inf], 5)
        np.testing.assert_array_equal(run(files[part], points)["log_prob"], expected)
    assert np.isnan(run(files["gradient"], points)["gradient"][:5]).all()
    thrown = run(files["sampler"], points)
    assert np.isnan(thrown["x"]).all()
    assert not thrown["inside"].any()


@pytest.mark.parametrize("kind", STORED_KINDS)
def test_files_are_standard_onnx_for_any_batch_size(kind, exported):
    points = random_flow(kind).sample(5, seed=2)
    for path in exported(kind).values():
        onnx.checker.check_model(path, full_check=True)
        whole = run(path, points)
        for count in (0, 1, 2):
            for name, values in run(path, points[:count]).items():
                assert values.shape == whole[name][:count].shape
                np.testing.assert_allclose(values, whole[name][:count], atol=1e-12)


@pytest.mark.parametrize(("dimension", "nonlinear"), [(1, 1), (3, 3), (2, 1)])
def test_smallest_shapes(dimension, nonlinear, tmp_path):
    flow = random_flow("plain", dimension, nonlinear)
    points = flow.sample(20, seed=1)
    both = run(export(flow, tmp_path / "a.onnx")["gradient"], points)
    assert_close(both["log_prob"], flow.log_prob(points))
    assert_close(both["gradient"], gradient(flow, points))


def test_metadata(exported):
    flow = random_flow("walls")
    for path in exported("walls").values():
        text = session(path).get_modelmeta().custom_metadata_map
        assert tuple(text.pop("names").split("\n")) == flow.names
        assert {key: list(map(float, value.split("\n"))) for key, value in text.items()} == {
            "lower": [-np.inf] * 3 + [-1.0, -0.6],
            "upper": [np.inf] * 3 + [1.5, np.inf],
            "period": [0] * 5,
            "mode": flow.mode.tolist(),
            "sigma": np.sqrt(np.diag(flow.covariance)).tolist(),
            "log_prob_at_mode": [flow.log_prob(flow.mode)],
            "share_inside": [1],
        }


def test_a_sampler_that_would_hardly_ever_succeed_is_refused(tmp_path, monkeypatch):
    flow, path = Flow.from_gaussian([0.0], [[1.0]], ["a"], lower=[5.0]), tmp_path / "a.onnx"
    with pytest.raises(InputError, match=r"only 2\.9e-07 .* without the sampler"):
        export(flow, path)
    assert not list(tmp_path.iterdir())
    assert set(export(flow, path, sampler=False).values()) == set(tmp_path.iterdir())
    assert_close(run(path, np.array([[5.5]]))["log_prob"], flow.log_prob([5.5]))
    (tmp_path / "a.sampler.onnx").write_text("from another model")
    monkeypatch.setenv("HOME", str(tmp_path))
    for spelling in (path, "~/a.onnx"):
        with pytest.raises(InputError, match=r"remove .*a\.sampler\.onnx first"):
            export(flow, spelling, sampler=False)


def test_a_wrong_translation_is_caught_and_old_files_stay(tmp_path, monkeypatch):
    monkeypatch.setitem(primitives.ELEMENTWISE, "log", ("Sqrt", np.log))
    path = tmp_path / "a.onnx"
    path.write_text("old")
    with pytest.raises(NFConstraintError, match="density differs from the model"):
        export(random_flow(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_bad_destinations(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.onnx"):
        export(random_flow(), tmp_path / "a.nfm")
    (tmp_path / "a.sampler.onnx").mkdir()
    with pytest.raises(InputError, match="it is a folder"):
        export(random_flow(), tmp_path / "a.onnx")
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.skipif("ONNXRUNTIME_PREFIX" not in os.environ, reason="needs the C++ onnxruntime")
def test_the_example_in_the_docs(exported, tmp_path):
    prefix = os.environ["ONNXRUNTIME_PREFIX"]
    page = (Path(__file__).parents[2] / "docs/cpp.md").read_text(encoding="utf-8")
    (tmp_path / "example.cpp").write_text(re.search(r"```cpp\n(.*?)```", page, re.S)[1])
    command = re.search(r"^g\+\+ .*?-lonnxruntime", page, re.S | re.M)[0].replace("\\\n", "")
    words = [word.replace("$PREFIX", prefix) for word in command.split()]
    subprocess.run(words, cwd=tmp_path, check=True)
    for kind in STORED_KINDS:
        flow, folder = random_flow(kind), exported(kind)["density"].parent
        printed = subprocess.check_output(tmp_path / "example", cwd=folder, text=True)
        (_, chi2), *rows = (line.split() for line in printed.splitlines())
        assert tuple(row[0] for row in rows) == flow.names
        x, slope = np.array([row[1:] for row in rows], float).T
        assert_close(np.float64(chi2), -2 * (flow.log_prob(x) - flow.log_prob(flow.mode)))
        assert_close(slope, -2 * gradient(flow, x[None])[0])
