"""What users do with a `Flow`, and what they may get wrong."""

import pickle
import subprocess
import sys
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from iminuit import Minuit
from models import KINDS, random_flow

import nfconstraint
from nfconstraint import Flow, InputError, Prior
from nfconstraint.parameters import Parameters


def test_pinned_names():
    pinned = {"Flow", "NFConstraint", "load"}
    errors = {"FormatError", "InputError", "NFConstraintError", "TrainingError"}
    assert set(nfconstraint.__all__) == pinned | errors | {"Prior"}
    assert all(hasattr(nfconstraint, name) for name in nfconstraint.__all__)
    attributes = {"names", "lower", "upper", "mode", "covariance", "log_prob", "sample", "save"}
    assert attributes | {"marginal", "profile", "gaussian", "condition", "rename"} <= set(dir(Flow))


def test_loading_and_throwing_import_nothing_heavy(tmp_path):
    for kind in KINDS:
        random_flow(kind).save(tmp_path / f"{kind}.nfm")
    program = """
import sys, nfconstraint
for path in sys.argv[1:]:
    flow = nfconstraint.load(path)
    flow.log_prob(flow.sample(10, seed=1))
print(len(sys.argv), sorted({"jax", "torch", "iminuit", "pyhf"} & set(sys.modules)))
"""
    command = [sys.executable, "-c", program, *tmp_path.iterdir()]
    assert subprocess.check_output(command, text=True) == f"{len(KINDS) + 1} []\n"


@pytest.mark.parametrize("kind", KINDS)
def test_throws_depend_on_the_seed_alone(kind):
    flow = random_flow(kind)
    throws = flow.sample(2500, seed=7)
    assert ((throws >= flow.lower) & (throws <= flow.upper)).all()
    assert len(np.unique(throws[:, 0])) == 2500
    np.testing.assert_array_equal(flow.sample(3, seed=7), throws[:3])
    for size in (1, 1000, 1024, 9999):
        chunks = list(flow.sample_chunks(2500, seed=7, chunk_size=size))
        assert max(map(len, chunks)) == min(size, 2500)
        np.testing.assert_array_equal(np.vstack(chunks), throws)
    assert not np.isin(flow.sample(100, seed=8), throws).any()
    assert not np.isin(flow.sample(100), flow.sample(100)).any()


def test_counts_of_none_and_of_more_than_memory_holds():
    flow = random_flow()
    assert flow.sample(0).shape == (0, 5)
    assert flow.log_prob(np.empty((0, 5))).shape == (0,)
    assert next(flow.sample_chunks(1e15, seed=1, chunk_size=10)).shape == (10, 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"count": -1}, "at least 0"),
        ({"count": 2.5}, "whole number"),
        ({"count": "3"}, "whole number"),
        ({"count": True}, "whole number"),
        ({"count": np.nan}, "whole number"),
        ({"count": 1, "seed": -1}, "seed"),
        ({"count": 1, "seed": "x"}, "seed"),
        ({"count": 1, "chunk_size": 0}, "chunk_size"),
    ],
)
def test_bad_requests_for_throws(arguments, message):
    with pytest.raises(InputError, match=message):
        random_flow().sample_chunks(**arguments)


@pytest.mark.parametrize("kind", KINDS)
def test_a_flow_and_its_pickled_copy_are_equal_and_immutable(kind):
    original = random_flow(kind).with_metadata({"runs": [1]})
    throws = original.sample(20, seed=1)
    for flow in (original, pickle.loads(pickle.dumps(original))):
        with pytest.raises(FrozenInstanceError):
            flow.model = None
        with pytest.raises(TypeError):
            flow.model.weights["log_shares"] = 0
        fixed = flow.lower, flow.upper, flow.mode, flow.covariance, *flow.model.weights.values()
        assert not any(array.flags.writeable for array in fixed)
        flow.metadata["runs"].append(2)
        assert flow.metadata == {"runs": [1]}
        assert flow.periodic == original.periodic
        np.testing.assert_array_equal(flow.sample(20, seed=1), throws)
        np.testing.assert_array_equal(flow.log_prob(throws), original.log_prob(throws))


def test_points_by_name_in_any_order():
    flow = random_flow()
    x = flow.sample(1500, seed=1)
    expected, names = flow.log_prob(x), flow.names[::-1]
    columns = dict(zip(names, x.T[::-1], strict=True))
    np.testing.assert_array_equal(flow.log_prob(columns | {"other": 1.0}), expected)
    np.testing.assert_array_equal(
        flow.log_prob(np.rec.fromarrays(x.T[::-1], names=names)), expected
    )
    minuit = Minuit(lambda *_: 0.0, *x[-1, ::-1], name=names)
    for point in (x[-1], x[-1].tolist(), minuit.values, minuit.values.to_dict()):
        assert isinstance(flow.log_prob(point), float)
        assert flow.log_prob(point) == pytest.approx(expected[-1], abs=1e-12)
    x[:, 2] = 0.5
    np.testing.assert_array_equal(flow.log_prob(columns | {"p2": 0.5}), flow.log_prob(x))


@pytest.mark.parametrize(("kind", "i", "bound"), [("walls", 4, -0.6), ("cut", 0, -2.5)])
def test_a_bound_is_inside_and_the_next_number_is_not(kind, i, bound):
    points = np.zeros((2, 5))
    points[:, i] = bound, np.nextafter(bound, -np.inf)
    on, beyond = random_flow(kind).log_prob(points)
    assert np.isfinite(on)
    assert beyond == -np.inf


@pytest.mark.parametrize("kind", KINDS)
def test_absurdly_distant_points_have_no_density(kind):
    points = np.outer([np.inf, -np.inf, 1e300, -1e300], np.ones(5))
    assert (random_flow(kind).log_prob(points) == -np.inf).all()


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.zeros(4), r"shape \(5,\) or \(N, 5\), not \(4,\)"),
        (np.zeros((5, 3)), r"not \(5, 3\)"),
        (np.zeros((2, 3, 5)), r"not \(2, 3, 5\)"),
        (1.0, r"not \(\)"),
        ([[0] * 5, [0, 0, np.nan, 0, 0]], r"NaN in the points at index \[1, 2\]"),
        ([[0] * 5, [0]], "real numbers"),
        (["a"] * 5, "real numbers"),
        ([1j] * 5, "complex"),
        ([10**400] * 5, "real numbers"),
        ({"p0": 0, "P1": 0, "p2": 0, "p3": 0, "p4": 0}, "for 'p1'; is it misspelt as 'P1'"),
        ({"p0": 0, "p1": np.nan, "p2": 0, "p3": 0, "p4": 0}, "NaN in 'p1'"),
        ({"p0": [0, 0], "p1": [0], "p2": 0, "p3": 0, "p4": 0}, "differ in shape"),
    ],
)
def test_bad_points(points, message):
    with pytest.raises(InputError, match=message):
        random_flow().log_prob(points)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"names": ["a", "b", "a"]}, "duplicate parameter names: 'a'"),
        ({"names": "ab"}, "single string"),
        ({"names": []}, "1 to 5000 parameters"),
        ({"names": ["a\nb"]}, "printable"),
        ({"names": ["a", 1]}, "printable"),
        ({"lower": [0, 0, 0]}, "there are 2 names"),
        ({"lower": [0, np.nan]}, "NaN in lower"),
        ({"lower": 1, "upper": [2, 1]}, "not below the upper for 'dial'"),
        ({"lower": {"Flux": 0}}, "did you mean 'flux'"),
        ({"lower": 0, "periodic": ["dial"]}, "need both bounds: 'dial'"),
    ],
)
def test_bad_parameters(arguments, message):
    with pytest.raises(InputError, match=message):
        Parameters(**{"names": ["flux", "dial"]} | arguments)


def test_the_largest_floats_can_be_bounds():
    parameters = Parameters(["a"], -sys.float_info.max, sys.float_info.max)
    assert parameters.contains(np.array([[1e308], [np.inf]])).tolist() == [True, False]


@pytest.mark.parametrize("value", [np.nan, object(), {1, 2}])
def test_notes_that_json_cannot_hold(value):
    with pytest.raises(InputError, match="metadata 'note'"):
        random_flow().with_metadata({"note": value})


def test_names_without_an_order_and_masked_values_are_refused():
    with pytest.raises(InputError, match="a set has no order"):
        Flow.from_gaussian([1, 2], np.eye(2), {"a", "b"})
    with pytest.raises(InputError, match="a set has no order"):
        Prior({"a", "b"}, [1, 2], np.eye(2))
    flow = Flow.from_gaussian([1, 2], np.eye(2), ["a", "b"])
    with pytest.raises(InputError, match="masked values"):
        flow.log_prob(np.ma.array([1, 2], mask=[0, 1]))
    assert flow.log_prob(np.ma.array([1, 2])) == pytest.approx(-np.log(2 * np.pi))
