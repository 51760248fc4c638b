import pickle

import numpy as np
import pyhf
import pytest
from iminuit import Minuit
from iminuit.cost import NormalConstraint

from nfconstraint import InputError, TrainingError
from nfconstraint.training import Target

NAMES = ["a", "b"]
POINTS = np.array([[0.5, -1.0], [2.0, 3.0], [0.0, 0.25]])
LOG_L = -0.5 * (POINTS**2).sum(axis=1)


def half_square(x):
    return 0.5 * np.sum(x**2, axis=-1)


def evaluate(target, points=POINTS):
    return target.likelihood.settled(target.start[0])(points, target.likelihood.has_gradient)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(("keyword", "factor"), [("nll", 1), ("chi2", 2), ("log_likelihood", -1)])
def test_each_convention_gives_the_same_likelihood(keyword, factor, vectorized):
    function = {keyword: lambda x: factor * half_square(x)}
    target = Target(
        **function, gradient=lambda x: factor * x, names=NAMES, start=[0, 0], vectorized=vectorized
    )
    found = evaluate(target)
    np.testing.assert_allclose(found.log_likelihood, LOG_L)
    np.testing.assert_allclose(found.gradient, -POINTS)
    assert found.calls == 3


@pytest.mark.parametrize("vectorized", [False, True])
def test_value_and_gradient_from_one_function(vectorized):
    target = Target(
        nll=lambda x: (half_square(x), x),
        gradient=True,
        names=NAMES,
        start=[0, 0],
        vectorized=vectorized,
    )
    np.testing.assert_allclose(evaluate(target).gradient, -POINTS)


@pytest.mark.parametrize(
    "gradient",
    [lambda x: np.array([x[0], x[1]]), lambda x: x - x.sum() + x[..., :1] + x[..., 1:]],
    ids=["another shape", "the same shape"],
)
def test_a_one_point_gradient_beside_a_vectorized_function(gradient):
    target = Target(nll=half_square, gradient=gradient, names=NAMES, start=[1, 2], vectorized=True)
    np.testing.assert_allclose(evaluate(target, POINTS[:2]).gradient, -POINTS[:2])


def test_a_function_that_overwrites_its_argument_and_reuses_its_result():
    result = np.zeros(2)

    def both(x):
        result[:], x[:] = x, 99.0
        return half_square(result), result

    points = POINTS.copy()
    found = evaluate(Target(nll=both, gradient=True, names=NAMES, start=[0, 0]), points)
    np.testing.assert_array_equal(points, POINTS)
    np.testing.assert_allclose(found.gradient, -POINTS)


def test_the_function_sees_only_points_inside_its_range():
    seen = []
    target = Target(
        nll=lambda x: seen.append(x) or 0.0,
        names=NAMES,
        start={"b": 0, "a": 0},
        lower=[0, -1],
        upper={"a": 1, "b": 1},
        periodic=["b"],
    )
    found = evaluate(target, np.array([[2.0, 0.0], [0.5, 1.5]]))
    np.testing.assert_allclose(seen, [[0.5, -0.5]])
    assert (found.log_likelihood.tolist(), found.calls) == ([-np.inf, 0.0], 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"chi2": half_square}, "exactly one"),
        ({"nll": None}, "exactly one"),
        ({"nll": 3.0}, "must be a function"),
        ({"gradient": "yes"}, "gradient must be a function"),
        ({"names": ["a", "a"]}, "duplicate parameter names: 'a'"),
        ({"start": None}, "give start="),
        ({"start": [0, 0, 0]}, r"start must have shape \(2,\)"),
        ({"start": [0, np.nan]}, "NaN in start"),
        ({"lower": [-1, 1]}, "start is outside the bounds of 'b'"),
        ({"lower": [1, 1], "upper": [1, 2]}, "not below the upper for 'a'"),
        ({"best_fit": [[0, 0], [1, 1]]}, "one point"),
        ({"covariance": [[1, 2], [2, 1]]}, "not positive definite"),
        ({"covariance": np.eye(3)}, "shape"),
        ({"nonlinear": ["A"]}, "unknown parameter 'A'; did you mean 'a'"),
        ({"periodic": ["a"]}, "need both bounds"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(InputError, match=message):
        Target(**{"nll": half_square, "names": NAMES, "start": [0, 0]} | change)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"nll": lambda x: x}, InputError, "returned shape"),
        ({"nll": lambda x: None}, InputError, "real numbers, not None"),
        ({"nll": lambda x: 1.0, "vectorized": True}, InputError, "returned shape"),
        ({"nll": lambda x: 1.0, "gradient": True}, InputError, r"\(value, gradient\)"),
        ({"nll": lambda x: 1.0, "gradient": lambda x: [1.0]}, InputError, "gradient returned"),
        ({"nll": lambda x: -np.inf}, TrainingError, "unbounded"),
        ({"nll": lambda x: {}["key"]}, TrainingError, "raised KeyError: 'key' .at a=0.5, b=-1"),
    ],
)
def test_bad_functions(options, error, message):
    with pytest.raises(error, match=message):
        evaluate(Target(names=NAMES, start=[0, 0], **options))


@pytest.mark.parametrize("errordef", [0.5, 1.0])
@pytest.mark.parametrize("takes_array", [False, True])
def test_from_minuit(errordef, takes_array):
    def cost(a, fixed, b):
        return errordef * ((a - fixed) ** 2 + 4 * b**2)

    def gradient(a, fixed, b):
        return errordef * np.array([2 * (a - fixed), 2 * (fixed - a), 8 * b])

    if takes_array:
        names = ["a", "fixed", "b"]
        fit = Minuit(lambda x: cost(*x), [0, 1.5, 1], grad=lambda x: gradient(*x), name=names)
    else:
        fit = Minuit(cost, a=0, fixed=1.5, b=1, grad=gradient)
    fit.errordef, fit.fixed["fixed"], fit.limits["b"] = errordef, True, (-9, None)
    assert Target.from_minuit(fit).best_fit is None
    target = Target.from_minuit(fit.migrad().hesse())
    assert target.names == ("a", "b")
    assert target.parameters.lower.tolist() == [-np.inf, -9]
    np.testing.assert_allclose(target.best_fit, [1.5, 0], atol=0.02)
    np.testing.assert_allclose(target.covariance, np.diag([1, 0.25]), atol=0.01)
    found, pulls = evaluate(target), (POINTS - [1.5, 0]) * [1, 2]
    np.testing.assert_allclose(found.log_likelihood, -half_square(pulls))
    np.testing.assert_allclose(found.gradient, -pulls * [1, 2])


def test_a_bound_given_by_name_leaves_the_other_limits_of_a_fit():
    fit = Minuit(NormalConstraint(NAMES, [0, 0], [1, 1]), a=1, b=1)
    fit.limits["a"] = (0, 4)
    parameters = Target.from_minuit(fit, lower={"b": -3}, upper={"b": 3}).parameters
    assert (parameters.lower.tolist(), parameters.upper.tolist()) == ([0, -3], [4, 3])


def test_from_minuit_refuses_a_bare_cost():
    with pytest.raises(InputError, match=r"takes an iminuit\.Minuit, not NormalConstraint"):
        Target.from_minuit(NormalConstraint(NAMES, [0, 0], [1, 1]))


def test_from_minuit_with_a_cost_object():
    target = Target.from_minuit(Minuit(NormalConstraint(NAMES, [0, 0], [1, 1]), a=1, b=1))
    np.testing.assert_allclose(evaluate(target).log_likelihood, LOG_L)


def test_from_pyhf_matches_the_numpy_backend_and_leaves_it_in_place():
    simple = pyhf.simplemodels.uncorrelated_background([5.0, 8.0], [50.0, 40.0], [6.0, 5.0])
    spec = dict(pyhf.Workspace.build(simple, [55, 44, *simple.config.auxdata]))
    spec["measurements"][0]["config"]["parameters"] = [{"name": "mu", "fixed": True, "inits": [2]}]
    backend = pyhf.tensorlib.name
    target = Target.from_pyhf(spec)
    assert target.names == ("uncorr_bkguncrt[0]", "uncorr_bkguncrt[1]")
    point, data = np.array([0.9, 1.2]), [55, 44, *simple.config.auxdata]
    found = pickle.loads(pickle.dumps(target.likelihood))(point[None], gradients=True)
    assert pyhf.tensorlib.name == backend

    def log_likelihood(x):
        return float(simple.logpdf([2.0, *x], data)[0])

    slopes = [
        (log_likelihood(point + h) - log_likelihood(point - h)) / 2e-6 for h in 1e-6 * np.eye(2)
    ]
    assert found.log_likelihood[0] == pytest.approx(log_likelihood(point), abs=1e-10)
    np.testing.assert_allclose(found.gradient[0], slopes, rtol=1e-6)


def test_from_pyhf_refuses_other_json():
    with pytest.raises(InputError, match="not a usable pyhf workspace"):
        Target.from_pyhf({"channels": []})


class Sampler:
    """As GUNDAM is driven: -ln L with its two parts, and -1 beyond a limit."""

    postfit_parameter_values, postfit_covariance_matrix = (0.1, 0.2), ((1, 0.5), (0.5, 2))

    def get_parameter_names(self):
        return ["Flux/#0_bin 1", "Cross section/#0_MaQE"]

    def inject_params_and_compute_likelihood(self, values, extend_continue=True):
        if values[0] > 1:
            return (7.0, 0, 7.0) if extend_continue else (-1, -1, 0)
        return half_square(np.array(values)), None, None


def test_from_gundam():
    target = Target.from_gundam(Sampler(), lower=-5)
    assert target.names == ("Flux/#0_bin 1", "Cross section/#0_MaQE")
    assert target.best_fit.tolist() == [0.1, 0.2]
    assert target.covariance.tolist() == [[1, 0.5], [0.5, 2]]
    assert evaluate(target).log_likelihood.tolist() == [LOG_L[0], -np.inf, LOG_L[2]]


def test_from_gundam_with_a_plain_value():
    sampler = Sampler()
    sampler.inject_params_and_compute_likelihood = lambda values: half_square(np.array(values))
    np.testing.assert_allclose(evaluate(Target.from_gundam(sampler)).log_likelihood, LOG_L)


@pytest.mark.parametrize(
    ("given", "message"), [(Sampler, "takes the object itself"), ({}, "no get_parameter_names")]
)
def test_from_gundam_refuses_other_things(given, message):
    with pytest.raises(InputError, match=message):
        Target.from_gundam(given)


@pytest.mark.parametrize("odd", [{"names": None}, {"periodic": None}, {"nonlinear": True}])
def test_names_that_are_not_a_list(odd):
    with pytest.raises(InputError, match="list of parameter names"):
        Target(**{"nll": sum, "names": ["a"], "start": [0.0]} | odd)
