"""The prior is counted once. The truth here is a linear fit, solved as least squares."""

import pickle

import numpy as np
import pytest
from models import random_flow

from nfconstraint import Flow, FormatError, InputError, Prior, load

pytestmark = pytest.mark.usefixtures("no_refit")

NAMES = ["s0", "s1", "a", "b", "theta"]
FIRST, SECOND = ["a", "s0", "theta", "s1"], ["s1", "b", "s0", "theta"]


def joint_prior(seed, own_correlation=0.0):
    """Each side's own parameter follows the shared ones; `theta` has no prior."""
    rng = np.random.default_rng(seed)
    factor = np.tril(0.5 * rng.normal(size=(4, 4)), -1) + np.eye(4)
    factor[3, 2] = own_correlation
    return Prior(NAMES[:4], rng.normal(size=4), factor @ factor.T)


def part_of(prior, names):
    at = [i for i, name in enumerate(prior.names) if name in names]
    return Prior(np.array(prior.names)[at], prior.mean[at], prior.covariance[np.ix_(at, at)])


def measurements(names, seed, count=3):
    """Rows of a design matrix over `NAMES`, and their data, with unit errors."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 5)) * np.isin(NAMES, names), rng.normal(size=count)


def fit(names, prior, *data):
    prior = part_of(prior, names)
    whiten = np.linalg.inv(np.linalg.cholesky(prior.covariance))
    rows = whiten @ np.eye(5)[[NAMES.index(name) for name in prior.names]], whiten @ prior.mean
    design, values = map(np.concatenate, zip(rows, *data, strict=True))
    design = design[:, [NAMES.index(name) for name in names]]
    mean, covariance = np.linalg.lstsq(design, values)[0], np.linalg.inv(design.T @ design)
    return Flow.from_gaussian(mean, covariance, names).with_prior(prior)


def assert_same(found, expected):
    expected = expected.marginal(found.names)
    np.testing.assert_allclose(found.mode, expected.mode, atol=1e-9)
    np.testing.assert_allclose(found.covariance, expected.covariance, atol=1e-9)
    assert set(found.prior.names) == set(expected.prior.names)
    prior = expected.prior.marginal(found.prior.names)
    np.testing.assert_allclose(found.prior.mean, prior.mean, atol=1e-9)
    np.testing.assert_allclose(found.prior.covariance, prior.covariance, atol=1e-9)


def experiments(prior, seed=0):
    data = measurements(FIRST, seed), measurements(SECOND, seed + 100)
    return fit(FIRST, prior, data[0]), fit(SECOND, prior, data[1]), fit(NAMES, prior, *data)


@pytest.mark.parametrize("seed", range(5))
def test_a_combination_is_the_joint_fit(seed):
    first, second, joint = experiments(joint_prior(seed), seed)
    assert first.combine(second).names == (*FIRST, "b")
    assert_same(first.combine(second), joint)
    assert_same(second.combine(first), joint)


def test_a_joint_prior_can_correlate_the_two_sides():
    prior = joint_prior(0, own_correlation=2.0)
    first, second, joint = experiments(prior)
    assert_same(first.combine(second, prior=prior), joint)
    with pytest.raises(InputError, match="the joint prior and a constraint's own do not match"):
        first.combine(second, prior=joint_prior(0))


def test_reshaping_carries_the_prior_along():
    first, second, joint = experiments(joint_prior(1))
    shared, fixed = ["s0", "s1", "theta"], {"s1": 0.7}
    assert_same(first.marginal(shared).combine(second.profile(shared)), joint)
    assert_same(first.condition(fixed).combine(second.condition(fixed)), joint.condition(fixed))
    new = {"s0": "flux"}
    assert_same(first.rename(new).gaussian().combine(second.rename(new)), joint.rename(new))
    assert first.marginal("theta").prior.names == ()


def test_replacing_the_prior_is_fitting_again():
    data, old, new = measurements(NAMES, 0, count=6), joint_prior(0), joint_prior(1)
    flow = fit(NAMES, old, data)
    assert_same(flow.replace_prior(new), fit(NAMES, new, data))
    assert_same(flow.replace_prior(flat=old.names), fit(NAMES, Prior(), data))


def test_a_prior_that_is_not_named_stays_unless_it_is_correlated():
    data = measurements(NAMES, 0, count=6)
    flow = fit(NAMES, Prior(["a", "b"], [0, 1], np.diag([1, 2])), data)
    expected = fit(NAMES, Prior(["a", "b"], [5, 1], np.diag([9, 2])), data)
    assert_same(flow.replace_prior(Prior(["a"], [5], [[9]])), expected)
    with pytest.raises(InputError, match="correlates 's0', 's1', 'b' with"):
        fit(NAMES, joint_prior(0), data).replace_prior(Prior(["a"], [5], [[9]]))


def test_an_improper_result_is_refused():
    flow = fit(FIRST, Prior(["a"], [0], [[1]]), measurements(["s0", "s1", "theta"], 0))
    with pytest.raises(InputError, match=r"improper.*nothing constrains 'a'"):
        flow.replace_prior(flat="a")
    too_tight = flow.with_prior(Prior(["a"], [0], [[0.2]]))
    with pytest.raises(InputError, match="improper"):
        too_tight.combine(too_tight)


def test_a_trained_flow_is_not_stretched_far_beyond_what_it_has_seen():
    flow = random_flow("plain", 4)
    nearly_all = Prior(["p0"], flow.mode[:1], 1.02 * flow.covariance[:1, :1])
    with pytest.raises(InputError, match=r"7\.14 times wider than the trained model"):
        flow.with_prior(nearly_all).replace_prior(flat="p0")


def test_missing_and_mismatched_priors_are_refused():
    first, second, _ = experiments(joint_prior(0))
    bare, prior = Flow.from_gaussian(second.mode, second.covariance, SECOND), second.prior
    with pytest.raises(InputError, match="second constraint does not record the prior"):
        first.combine(bare)
    with pytest.raises(InputError, match="does not record the prior"):
        bare.replace_prior(prior)
    diagonal = np.diag(np.diag(prior.covariance))
    for wrong, message in [
        (Prior(), "only one of them covers 's0', 's1'"),
        (Prior(prior.names, prior.mean + np.array([0, 0.01, 0]), prior.covariance), "mean of 's1'"),
        (Prior(prior.names, prior.mean, 1.01 * prior.covariance), "width of 's0', 's1'"),
        (Prior(prior.names, prior.mean, diagonal), "correlations of 's0', 's1'"),
    ]:
        with pytest.raises(InputError, match=message):
            first.combine(second.with_prior(wrong))


def test_a_shared_parameter_that_one_side_has_lost_is_refused():
    first, second, _ = experiments(joint_prior(0))
    for one, other in [
        (first.marginal(["a", "s0", "theta"]), second),
        (first, second.condition({"s1": 0})),
        (first.marginal(["s0", "theta"]), second.marginal(["s0", "theta"])),
        (first.condition({"s1": 1}), second.condition({"s1": 0})),
    ]:
        with pytest.raises(InputError, match="both constraints depended on 's1'"):
            one.combine(other)


def test_bounds_are_intersected_and_conflicts_named():
    def unit(lower, upper, periodic=()):
        return Flow.from_gaussian([1], [[0.01]], ["x"], lower, upper, periodic).with_prior(Prior())

    both = unit(0, 2).combine(unit(1, 3))
    assert (both.lower, both.upper) == (1, 2)
    for other, message in [(unit(2, 3), "do not overlap"), (unit(0, 2, "x"), "one is periodic")]:
        with pytest.raises(InputError, match=f"bounds of 'x' conflict.*{message}"):
            unit(0, 2).combine(other)
    with pytest.raises(InputError, match="different periods"):
        unit(0, 2, "x").combine(unit(0, 4, "x"))


def test_angles_combine_across_the_seam():
    first, second = (
        Flow.from_gaussian([mean], [[0.04]], ["x"], -np.pi, np.pi, "x").with_prior(Prior())
        for mean in (np.pi - 0.1, 0.3 - np.pi)
    )
    assert first.combine(second).mode == pytest.approx([0.1 - np.pi])


@pytest.mark.parametrize("prior", [Prior(), Prior(["p2", "p0"], [1, 2], [[2, 1], [1, 3]])])
def test_the_prior_survives_a_file_and_a_pickle(prior, tmp_path):
    random_flow("plain", 4).with_prior(prior).save(tmp_path / "a.nfm")
    found = pickle.loads(pickle.dumps(load(tmp_path / "a.nfm"))).prior
    assert found.names == prior.names
    np.testing.assert_array_equal(found.mean, prior.mean)
    np.testing.assert_array_equal(found.covariance, prior.covariance)


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'[\\"p2\\"]', b'[\\"p1\\"]'), (np.float64(7).tobytes(), np.float64(8).tobytes())],
)
def test_the_checksum_covers_the_prior(old, new, tmp_path):
    path = tmp_path / "a.nfm"
    random_flow("plain", 4).with_prior(Prior(["p2"], [7], [[1]])).save(path)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(FormatError, match="checksum"):
        load(path)


def test_bad_priors_are_named():
    flow = random_flow("periodic", 4)
    with pytest.raises(InputError, match="did you mean 'p0'"):
        flow.with_prior(Prior(["P0"], [0], [[1]]))
    with pytest.raises(InputError, match="cannot cover the periodic 'p3'"):
        flow.with_prior(Prior(["p3"], [0], [[1]]))
    with pytest.raises(InputError, match="expected a Prior"):
        flow.with_prior({"p0": 1})
    with pytest.raises(InputError, match="give a new prior"):
        flow.with_prior(Prior()).replace_prior(Prior())
    with pytest.raises(InputError, match="'p0' cannot both"):
        flow.with_prior(Prior()).replace_prior(Prior(["p0"], [0], [[1]]), flat="p0")


def test_a_chain_of_steps_with_numpy_names_and_numbers_can_be_saved(tmp_path):
    first, second, joint = experiments(joint_prior(0))
    theta, a, z = np.array(["theta", "a", "z"])
    result = first.combine(second).condition({theta: np.float32(0.5)}).rename({a: z})
    result.marginal(np.array(["z", "b"])).save(tmp_path / "a.nfm")
    found = load(tmp_path / "a.nfm")
    assert_same(found, joint.condition({"theta": 0.5}).rename({"a": "z"}))
    steps = [step["operation"] for step in found.provenance["operations"]]
    assert steps == ["combine", "condition", "rename", "marginal"]
