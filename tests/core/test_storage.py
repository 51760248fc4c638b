"""Saving and loading, and every way in which a file can be bad."""

import errno
import json
import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import page_reader
import pytest
import safetensors.numpy
from models import KINDS, random_flow

from nfconstraint import FormatError, InputError, load

GOOD = Path(__file__).parent / "files/version_1.nfm"
COMPONENT = ("architecture", "components", 0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.nfm"


def write(path, document, tensors):
    text = document if isinstance(document, str) else json.dumps(document)
    path.write_bytes(safetensors.numpy.save(tensors, {"nfconstraint": text}))
    return path


def edited(path, *changes):
    """The good file, with the values at some places in its document replaced."""
    document, tensors = page_reader.read(GOOD)
    for (*parents, key), value in changes:
        node = document
        for parent in parents:
            node = node[parent]
        node[key] = value
    return write(path, document, tensors)


def places(node, prefix=()):
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield (*prefix, key)
            yield from places(child, (*prefix, key))


def assert_same(found, flow):
    assert (found.names, found.periodic) == (flow.names, flow.periodic)
    for name in ("lower", "upper", "mode", "covariance"):
        np.testing.assert_array_equal(getattr(found, name), getattr(flow, name))
    np.testing.assert_equal(dict(found.model.weights), dict(flow.model.weights))
    priors = (f.prior and (f.prior.names, f.prior.mean, f.prior.covariance) for f in (found, flow))
    np.testing.assert_equal(*priors)
    assert found.model.architecture == flow.model.architecture


@pytest.mark.parametrize("kind", KINDS)
def test_round_trip(kind, path):
    flow = random_flow(kind).with_metadata({"σ": [1, 0.1, None, {"a": "</script>\n"}]})
    flow.save(path)
    found = load(str(path))
    assert_same(found, flow)
    assert found.metadata == flow.metadata
    first = path.read_bytes()
    found.save(path)
    assert path.read_bytes() == first


def test_a_newer_minor_version_loads_and_its_unknown_keys_are_kept(path):
    changes = (["version"], [1, 9]), (["doi"], {"a": [1]}), (["validation", "new_score"], 0.5)
    load(edited(path, *changes)).with_metadata({"note": 1}).save(path)
    document, _ = page_reader.read(path)
    assert (document["doi"], document["validation"]["new_score"]) == ({"a": [1]}, 0.5)
    assert_same(load(path), load(GOOD))


def test_a_newer_major_version_says_to_upgrade_whatever_else_changed(path):
    with pytest.raises(FormatError, match=r"format version 2.*upgrade"):
        load(edited(path, (["version"], [2, 0]), (["architecture"], "new")))


def test_truncated_or_extended(path):
    whole = GOOD.read_bytes()
    for length in (0, 1, 7, 8, 9, 1000, len(whole) // 2, len(whole) - 1, len(whole) + 1):
        path.write_bytes((whole + b"\0")[:length])
        with pytest.raises(FormatError, match=r"model\.nfm: it is truncated"):
            load(path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b'{"channels": []}', "not a .nfm file"),
        (pickle.dumps({"weights": [1.0]}), "not a .nfm file"),
        (struct.pack("<Q", 2**62) + b"{}", "not a .nfm file"),
        (safetensors.numpy.save({"a": np.ones(2)}), "not an nfconstraint model"),
    ],
    ids=["json", "pickle", "endless header", "safetensors"],
)
def test_foreign_files(contents, message, path):
    path.write_bytes(contents)
    with pytest.raises(FormatError, match=message):
        load(path)


def test_a_missing_file_is_named(path):
    with pytest.raises(FileNotFoundError, match=r"model\.nfm"):
        load(path)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (["format"], "other", "invalid at 'format'"),
        (["version"], [0, 1], "unknown format version"),
        (["parameters", 1, "name"], "delta", "duplicate parameter names: 'delta'"),
        (["parameters", 1, "name"], "other", "checksum"),
        (["parameters", 1, "lower"], 9.0, "bound"),
        (["parameters", 0, "unit"], "rad", "parameters.0.unit"),
        (["mode"], [0.0], "one value for each parameter"),
        (["mode", 0], np.nan, "mode.0"),
        (["prior"], None, "unexpected 'prior_covariance'"),
        (["prior", "names", 0], "flux_9", "unknown parameter 'flux_9'"),
        (["probes"], [], "probes"),
        (["probes", 0, "point"], [0.0], "wrong length"),
        (["architecture", "log_mass"], -1.0, "checksum"),
        (["probes", 1, "log_prob"], -1.0, "its own stored log-densities"),
        ([*COMPONENT, "order"], [0, 0, 1, 2, 3], "not a permutation"),
        ([*COMPONENT, "walls"], [], "lacks its walls"),
        ([*COMPONENT, "walls", 0, "upper"], 1e300, "whole periods"),
        ([*COMPONENT, "walls", 1, "lower"], -7.0, "are not its bounds"),
        ([*COMPONENT, "layers", 0, "type"], "spline", "spline"),
        ([*COMPONENT, "layers", 0, "clip"], 3, "clip"),
        ([*COMPONENT, "layers", 3, "units"], 7, "do not fit the architecture"),
        ([*COMPONENT, "layers", 3, "start"], 1, "do not allow the walls"),
    ],
)
def test_bad_documents(place, value, message, path):
    with pytest.raises(FormatError, match=message):
        load(edited(path, (place, value)))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("0.0.centre", None, "missing or unexpected '0.0.centre'"),
        ("covariance", None, "no covariance"),
        ("0.0.centre", lambda w: w[:-1], r"has shape \(4,\), not \(5,\)"),
        ("0.0.centre", lambda w: w.astype("f4"), "not float64"),
        ("0.0.centre", lambda w: w * np.nan, "not finite"),
        ("0.0.centre", lambda w: np.nextafter(w, 9), "checksum"),
        ("covariance", lambda w: 2 * w, "checksum"),
        ("prior_mean", lambda w: w + 1, "checksum"),
        ("0.0.scale", np.negative, "in layer 0.0, a scale is not positive"),
        ("0.5.hidden", lambda w: w * 1e300, "checksum|own directions"),
    ],
)
def test_bad_weights(name, change, message, path):
    document, tensors = page_reader.read(GOOD)
    weight = tensors.pop(name)
    with pytest.raises(FormatError, match=message):
        load(write(path, document, tensors | ({name: change(weight)} if change else {})))


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ([*COMPONENT, "layers", 3, "units"], 10**12),
        ([*COMPONENT, "layers", 3, "units"], 16_384),
        ([*COMPONENT, "layers", 4, "start"], 10**30),
        ([*COMPONENT, "layers", 6, "size"], 5000),
        ([*COMPONENT, "layers", 6, "bends"], 10**9),
        ([*COMPONENT, "layers"], [{"type": "affine"}] * 1000),
        ([*COMPONENT, "walls", 0], {"lower": 0, "upper": 2e9 * np.pi}),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_absurd_sizes_are_refused_before_anything_is_allocated(place, value, path):
    load(GOOD)
    edited(path, (place, value))
    tracemalloc.start()
    try:
        with pytest.raises(FormatError):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()


def test_an_absurd_tensor_shape(path):
    entry = {"dtype": "F64", "shape": [10**9, 10**3], "data_offsets": [0, 8 * 10**12]}
    header = json.dumps({"a": entry}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header)
    with pytest.raises(FormatError, match="truncated"):
        load(path)


@pytest.mark.parametrize("depth", [250, 100_000])
def test_absurd_nesting(depth, path):
    document, tensors = page_reader.read(GOOD)
    text = json.dumps(document)[:-1] + ', "deep": ' + "[" * depth + "]" * depth + "}"
    with pytest.raises(FormatError, match="description"):
        load(write(path, text, tensors))


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    def full_disk(file, data):
        with file.open("wb") as stream:
            stream.write(data[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        load(GOOD).save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_saving_through_a_link_keeps_the_link_and_the_permissions(path):
    path.touch(0o600)
    link = path.with_name("link.nfm")
    link.symlink_to(path)
    load(GOOD).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert_same(load(path), load(GOOD))


@pytest.mark.parametrize(("name", "message"), [(".", "it is a folder"), ("a/b.nfm", "not exist")])
def test_bad_destinations(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(GOOD).save(tmp_path / name)


def count_refusals(paths):
    """Each file must be refused, or else hold the same model."""
    original, refused = load(GOOD), 0
    for path in paths:
        try:
            found = load(path)
        except FormatError:
            refused += 1
        else:
            assert_same(found, original)
    return refused


def test_flipped_bits(path):
    def damaged(rng, whole):
        for position in rng.integers(len(whole), size=1000):
            changed = bytearray(whole)
            changed[position] ^= 1 << rng.integers(8)
            path.write_bytes(changed)
            yield path

    assert count_refusals(damaged(np.random.default_rng(0), GOOD.read_bytes())) > 900


def test_swapped_values_in_the_document(path):
    values = [None, True, -1, 0, 1, 3, 10**400, 0.5, -1e308, 1e308, "", "bend", [], [[]], {}]
    everywhere, rng = list(places(page_reader.read(GOOD)[0])), np.random.default_rng(0)
    choices = rng.integers([len(everywhere), len(values)], size=(600, 2))
    assert count_refusals(edited(path, (everywhere[i], values[j])) for i, j in choices) > 500
