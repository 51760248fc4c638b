"""The surrogate paper's architecture, loss and first dataset."""

from functools import partial

import jax
import numpy as np
import pytest
from models import gaussian_flow
from scipy import stats

from nfconstraint import InputError, NFConstraint, Prior, load
from nfconstraint.layers import AffineCoupling, Spline
from nfconstraint.parameters import Parameters
from nfconstraint.training import Hybrid, Target, train
from nfconstraint.training.chain import Chain
from nfconstraint.training.first_data import chain_batch, chain_points, gaussian_batches
from nfconstraint.training.learning.symmetric_kl import symmetric_kl
from nfconstraint.training.likelihood import Evaluation
from nfconstraint.training.method import Method
from nfconstraint.training.search.curvature import Peak

NAMES = list("abcd")
MEAN, SIGMA = np.array([5.0, -200.0, 0.0, 1.0]), np.array([0.01, 30.0, 1.0, 2.0])
COVARIANCE = (0.6 * np.eye(4) + 0.4) * np.outer(SIGMA, SIGMA)
GAUSSIAN = stats.multivariate_normal(MEAN, COVARIANCE)
SMALL = {"couplings": 2, "coupling_units": 8, "splines": 1, "spline_units": 8, "bins": 6}


def curved(x, sign=1):
    """Keeps volume, so that the likelihood is normalised and its chain is known."""
    pulls = (x - MEAN) / SIGMA
    return x + sign * SIGMA * 0.12 * pulls[..., [2, 0, 0, 2]] ** 2 * [1, 0, 0, 1]


def log_likelihood(x):
    return GAUSSIAN.logpdf(curved(x))


def chain_of(count):
    return curved(GAUSSIAN.rvs(count, random_state=1), sign=-1)


def target(**options):
    return Target(
        log_likelihood=log_likelihood,
        names=NAMES,
        vectorized=True,
        best_fit=MEAN,
        covariance=COVARIANCE,
        nonlinear=["a", "b"],
        **options,
    )


def ress(flow):
    points = flow.sample(20_000, seed=2)
    weights = np.exp(log_likelihood(points) - flow.log_prob(points))
    return weights.mean() ** 2 / np.mean(weights**2)


@pytest.fixture(scope="module")
def trained():
    options = {"loss": "symmetric_kl", "first_data": chain_of(2000), "max_calls": 4000}
    return train(
        target(), architecture=Hybrid(**SMALL), **options, workers=0, seed=1, progress=False
    )


def test_the_papers_method_learns_and_is_saved(trained, tmp_path):
    trained.save(tmp_path / "paper.nfm")
    flow = load(tmp_path / "paper.nfm")
    assert ress(gaussian_flow(MEAN, COVARIANCE)) < 0.9 < 0.96 < ress(flow)
    assert flow.provenance["calls"] <= 4000
    assert (flow.provenance["architecture"], flow.provenance["loss"]) == ("paper", "symmetric_kl")
    assert flow.provenance["sizes"]["bins"] == 6


def test_hesse_agrees_with_minos_on_a_trained_model(trained):
    fit = NFConstraint(trained).minuit().migrad().hesse().minos()
    assert fit.valid
    errors = [(error.upper - error.lower) / 2 for error in fit.merrors.values()]
    np.testing.assert_allclose(fit.errors, errors, rtol=0.05)


def test_the_papers_loss_trains_the_default_model_with_a_wall():
    lower = [MEAN[0] - 0.005, -np.inf, -np.inf, -np.inf]
    options = {"loss": "symmetric_kl", "first_data": 1000, "max_calls": 3000}
    flow = train(target(lower=lower), **options, workers=0, seed=1, progress=False)
    assert flow.model.architecture.smooth
    assert ress(flow) > 0.95


def test_the_preset_has_the_sizes_of_table_5():
    parameters = Parameters(map(str, range(110)))
    family = Method(parameters, "paper").family(
        [Peak(np.zeros(110), 0.0, np.eye(110))], [*range(10)]
    )
    architecture, weights = family.stored(family.initial(np.random.default_rng(0)))
    layers = architecture.components[0].layers
    splines, couplings = (
        [x for x in layers if type(x) is kind] for kind in (Spline, AffineCoupling)
    )
    assert [(len(x.moved), len(x.given), x.bins, x.blocks, len(x.degrees)) for x in splines] == [
        (10, 100, 9, 1, 512)
    ] * 12
    assert [(len(x.moved), [h.units for h in x.hidden]) for x in couplings] == [(50, [256])] * 12
    assert weights["0.1.tail_bound"].tolist() == [6] * 10
    assert 9.5e6 < sum(weight.size for weight in weights.values()) < 1e7


@pytest.mark.parametrize("nonlinear", [[3], [1, 2, 0], [0, 1, 2, 3]])
@pytest.mark.parametrize("from_prior", [False, True])
def test_the_linear_layer_starts_as_the_chosen_gaussian(from_prior, nonlinear):
    prior = Prior(NAMES[::-1], MEAN[::-1] + 1, 4 * COVARIANCE[::-1, ::-1]) if from_prior else None
    hybrid = Hybrid(**SMALL, prior=prior, train_linear=from_prior)
    family = Method(Parameters(NAMES), hybrid).family([Peak(MEAN, 0.0, COVARIANCE)], nonlinear)
    variables = family.initial(np.random.default_rng(0))
    assert ("0.rotation" in variables) == from_prior
    start = stats.multivariate_normal(MEAN + 1, 4 * COVARIANCE) if from_prior else GAUSSIAN
    points = start.rvs(20, random_state=0)
    np.testing.assert_allclose(family.density(variables).log_prob(points), start.logpdf(points))


@pytest.mark.parametrize("lower", [-np.inf, 0.0])
def test_the_loss_is_the_mean_of_both_divergences(lower):
    """Two proposals, an unknown normalisation, and a bound that halves both densities."""
    rng, width = np.random.default_rng(0), 1.4
    spreads = np.repeat([1.2, 2.0], [150_000, 50_000])
    points = rng.normal(size=len(spreads)) * spreads
    rows = {
        "points": points[:, None],
        "log_likelihood": np.where(points >= lower, 7 - points**2 / 2, -np.inf),
        "log_proposal": stats.norm.logpdf(points, scale=spreads),
    }
    model = gaussian_flow([0.0], [[width**2]], lower=[lower]).model
    uncut = model.architecture.model_copy(update={"log_mass": 0.0})
    with jax.enable_x64():
        density = type(model.density)(model.parameters, uncut, model.weights)
        found = jax.jit(partial(symmetric_kl, density.converted(jax.numpy.asarray)))(rows)
    assert found == pytest.approx((width - 1 / width) ** 2 / 4, rel=0.03)


class InProcess:
    """What a first dataset needs of the workers."""

    def __init__(self, **bounds):
        self.likelihood = target(**bounds).likelihood
        self.parameters, self.calls = self.likelihood.parameters, 0

    def evaluate(self, points, gradients):
        self.calls += len(points)
        return Evaluation(log_likelihood(points) + 3, None, len(points))


def test_first_datasets_carry_their_proposals_density():
    peak, lower = Peak(MEAN, 0.0, COVARIANCE), [MEAN[0], -np.inf, -np.inf, -np.inf]
    workers = InProcess(lower=lower)
    batches = list(gaussian_batches(workers, peak, 3000, np.random.default_rng(0)))
    assert sum(len(batch.points) for batch in batches) == workers.calls == 3000
    for batch in batches:
        assert (batch.points >= lower).all()
        expected = GAUSSIAN.logpdf(batch.points) + np.log(2)
        np.testing.assert_allclose(batch.log_proposal, expected, atol=0.05)
    batch = chain_batch(InProcess(), peak, chain_of(5000))
    np.testing.assert_allclose(batch.log_proposal, log_likelihood(batch.points), atol=0.05)


def test_a_chain_is_read_by_name_and_weight_without_its_burn_in():
    table = np.column_stack([np.zeros(1000), np.arange(1000.0), -np.arange(1000.0)])
    chain = Chain.from_arrays(
        table, ["other", "y", "x"], weights=np.arange(1000) % 2 * (1 + 2 * (table[:, 1] > 600))
    )
    points = chain_points(chain, Parameters(["x", "y"]))
    assert (points[:, 0] == -points[:, 1]).all()
    assert (points[:, 1] % 2 == 1).all()
    assert points[:, 1].min() == 201
    assert (points[:, 1] > 600).mean() == pytest.approx(0.75, abs=0.002)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "papre"}, "'smooth', 'paper' or a Hybrid"),
        ({"architecture": Hybrid(prior=Prior(["z"], [0], [[1]]))}, "unknown parameter 'z'"),
        ({"architecture": Hybrid(spline_units=16_000)}, "weights; at most"),
        ({"loss": "kl"}, "'regression' or 'symmetric_kl'"),
        ({"first_data": -1}, "first_data must be at least 0"),
        ({"first_data": "gaussian"}, "a number of throws"),
        ({"first_data": 5000}, "asks for 5,000 throws"),
        ({"first_data": np.zeros((9, 3))}, "must have shape"),
        ({"first_data": Chain.from_arrays(np.zeros((9, 1)), ["a"])}, "no column for 'b'"),
        ({"first_data": chain_of(50) - [1, 0, 0, 0]}, "not a chain of it"),
    ],
)
def test_bad_choices_get_one_clear_error(options, message):
    bounded = target(lower=[4.9, -np.inf, -np.inf, -np.inf])
    with pytest.raises(InputError, match=message):
        train(bounded, **options, max_calls=3000, workers=0, progress=False)


@pytest.mark.parametrize(
    "sizes",
    [
        {"splines": 0},
        {"bins": 1},
        {"couplings": 10**9},
        {"spline_layers": 1},
        {"tail_bound": np.nan},
        {"spline_units": 2.5},
        {"train_linear": "no"},
    ],
)
def test_bad_sizes_are_refused_by_name(sizes):
    with pytest.raises(InputError, match=next(iter(sizes))):
        Hybrid(**sizes)


def test_the_papers_architecture_refuses_an_angle():
    with pytest.raises(InputError, match=r"no periodic parameters.*'delta'"):
        Method(Parameters(["delta"], [0], [1], ["delta"]), "paper")
