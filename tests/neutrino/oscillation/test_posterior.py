import numpy as np
import pytest
from closed_form import TRUTH, LogNormal, survival
from scipy import optimize, stats

from nfconstraint import InputError
from nfconstraint.neutrino.oscillation import (
    Component,
    Likelihood,
    OffGridError,
    Oscillation,
    Posterior,
    posterior,
    profile_fit,
    pseudo_experiment,
    two_flavour,
)
from nfconstraint.neutrino.oscillation.plots import plot_posterior

DENSITY, OSCILLATION = LogNormal(), two_flavour()
FIRST = {"theta": (0, np.pi / 4)}


def experiment(observed, truth=TRUTH, seed=1):
    data, count = pseudo_experiment(DENSITY, OSCILLATION, truth, observed=observed, seed=seed)
    return Likelihood(data, Component(DENSITY, count, OSCILLATION))


@pytest.fixture(scope="module")
def likelihood():
    return experiment(2000)


@pytest.mark.parametrize("seed", range(4))
def test_a_gaussian_on_a_coarse_uneven_grid_has_its_known_summaries(seed):
    rng = np.random.default_rng(seed)
    mean, correlation = rng.uniform(-0.5, 0.5, 2), rng.uniform(-0.6, 0.6)
    axes = {"a": 3.5 * np.sinh(np.linspace(-1.3, 1.3, 17)), "b": np.linspace(-6, 6, 17)}
    normal = stats.multivariate_normal(mean, [[1, correlation], [correlation, 1]])
    found = Posterior(
        axes, 7 + normal.logpdf(np.dstack(np.meshgrid(*axes.values(), indexing="ij")))
    )
    for name, centre in zip(axes, mean, strict=True):
        assert found.best_fit[name] == pytest.approx(centre, abs=0.03)
        for level in (0.68, 0.95):
            exact = stats.norm.interval(level, centre)
            assert found.interval(name, level) == pytest.approx(exact, abs=0.02)
            assert found.regions(name, level) == [pytest.approx(exact, abs=0.06)]
        assert found.probability(name, upper=centre - 1) == pytest.approx(0.1587, abs=0.003)


def test_contours_hold_what_they_say():
    axis = np.linspace(-6, 6, 200)
    found = Posterior({"a": axis, "b": 2 * axis}, -(axis[:, None] ** 2 + axis**2) / 2)
    for level in (0.68, 0.95):
        assert found.contour_level(level) == pytest.approx((1 - level) / (4 * np.pi), rel=0.01)
        assert found.area(level) == pytest.approx(2 * np.pi * stats.chi2.ppf(level, 2), rel=0.01)


def test_both_octants_are_mirror_images(likelihood):
    both, first = posterior(likelihood), posterior(likelihood, within=FIRST)
    assert both.probability("theta", upper=np.pi / 4) == pytest.approx(0.5, abs=1e-3)
    lower, upper = both.regions("theta")
    assert lower == pytest.approx(first.regions("theta")[0], abs=3e-4)
    assert upper == pytest.approx(np.pi / 2 - np.array(lower[::-1]), abs=3e-4)
    assert both.interval("theta", 0.95)[0] == pytest.approx(
        first.interval("theta", 0.9)[0], abs=1e-4
    )
    assert both.interval("dm2") == pytest.approx(first.interval("dm2"), rel=1e-4)
    assert both.best_fit == pytest.approx(first.best_fit, rel=3e-4)


def test_it_agrees_with_minuit_and_with_a_finely_binned_fit(likelihood):
    found, fit = posterior(likelihood, within=FIRST), profile_fit(likelihood).minos()
    edges = np.geomspace(0.1, 3.5, 201)
    logs = np.linspace(-2.5, 1.6, 600)
    shares = stats.norm.pdf(logs, DENSITY.mean, DENSITY.width) * (logs[1] - logs[0])
    response = np.diff(stats.norm.cdf(np.log(edges)[:, None], logs, DENSITY.smearing), axis=0)
    counts, count = np.histogram(likelihood.data["reco"], edges)[0], likelihood.components[0].count

    def binned(x):
        expected = count * response @ (shares * survival(np.exp(logs), x[0], x[1] / 1e3))
        return -stats.poisson.logpmf(counts, expected).sum()

    best = optimize.minimize(binned, [0.68, 2.4], method="Nelder-Mead", tol=1e-7).x * [1, 1e-3]
    for name, other in zip(found.names, best, strict=True):
        sigma, errors = fit.errors[name], fit.merrors[name]
        assert found.best_fit[name] == pytest.approx(fit.values[name], abs=0.02 * sigma)
        assert found.best_fit[name] == pytest.approx(other, abs=0.15 * sigma)
        ends = fit.values[name] + np.array([errors.lower, errors.upper])
        assert found.interval(name, 0.6827) == pytest.approx(ends, abs=0.08 * sigma)
        assert abs(found.best_fit[name] - TRUTH[name]) < 3 * sigma


def test_a_prior_multiplies_and_may_end_the_posterior(likelihood):
    flat = posterior(likelihood, within=FIRST)
    values, density = flat.marginal("dm2")
    centre, width = flat.best_fit["dm2"] + 4e-5, 2e-5
    product = np.cumsum(density * stats.norm.pdf(values, centre, width))
    found = posterior(likelihood, prior=lambda theta, dm2: stats.norm.pdf(dm2, centre, width))
    exact = np.interp([0.025, 0.975], product / product[-1], values)
    assert found.interval("dm2") == pytest.approx(exact, abs=0.02 * width)

    cut = flat.best_fit["dm2"]
    half = posterior(likelihood, within={"dm2": (0, cut)}, prior=lambda theta, dm2: dm2 <= cut)
    below = flat.probability("dm2", upper=half.interval("dm2")[0])
    assert below == pytest.approx(0.025 * flat.probability("dm2", upper=cut), rel=0.01)


def test_a_peak_far_narrower_than_the_search_is_found_and_resolved():
    data = experiment(1000).data
    count = experiment(1000).components[0].count
    heavy = Likelihood(
        data.with_weights(np.full(len(data), 1500.0)), Component(DENSITY, 1500 * count, OSCILLATION)
    )
    found, fit = posterior(heavy), profile_fit(heavy)
    assert len(found.axes["theta"]) > 200
    assert np.ptp(found.interval("dm2", 0.6827)) / 2 == pytest.approx(fit.errors["dm2"], rel=0.02)
    assert found.best_fit["dm2"] == pytest.approx(fit.values["dm2"], abs=0.1 * fit.errors["dm2"])


def test_maximal_mixing_is_a_wall_and_not_an_edge():
    likelihood = experiment(3000, TRUTH | {"theta": np.pi / 4})
    assert posterior(likelihood, within=FIRST).interval("theta")[1] > 0.78
    assert profile_fit(likelihood, within=FIRST).values["theta"] > 0.76


def test_any_function_goes_on_a_grid_of_one_or_three_parameters(likelihood):
    def damped(energy, depth, dm2, floor):
        return floor + (1 - floor) * (1 - depth * (1 - survival(energy, np.pi / 4, dm2)))

    ranges = {"depth": (0, 1), "dm2": (1e-3, 4e-3), "floor": (0, 0.01)}
    oscillation = Oscillation(damped, ranges, walls=ranges, vectorized=True)
    own = Likelihood(
        likelihood.data, Component(DENSITY, likelihood.components[0].count, oscillation)
    )
    depth = np.sin(2 * TRUTH["theta"]) ** 2
    line = posterior(own, fixed={"depth": depth, "floor": 0.0})
    exact = posterior(likelihood, fixed={"theta": TRUTH["theta"]})
    assert line.interval("dm2") == pytest.approx(exact.interval("dm2"), rel=1e-5)
    cube = posterior(own)
    assert cube.interval("dm2") == pytest.approx(posterior(likelihood).interval("dm2"), rel=3e-4)
    assert [len(plot_posterior(found).axes) for found in (line, cube)] == [1, 3]


def test_the_plot_draws_the_contours_where_they_are(likelihood):
    found = posterior(likelihood, within=FIRST)
    (contours,) = plot_posterior({"$a": found}, TRUTH).axes[0].collections
    for path, level in zip(contours.get_paths(), (0.95, 0.68), strict=True):
        points = np.dstack(np.meshgrid(found.axes["theta"], found.axes["dm2"] * 1e3, indexing="ij"))
        inside = found.density.ravel()[path.contains_points(points.reshape(-1, 2))]
        assert inside.sum() / found.density.sum() == pytest.approx(level, abs=0.005)


ANGLES, SPLITTINGS = np.linspace(0.6, 0.75, 60), np.linspace(2.2e-3, 2.7e-3, 60)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"theta": ANGLES, "dm2": SPLITTINGS[:30]}}, "runs off the grid at dm2 = 0.00244"),
        ({"within": {"theta": (0, 0.5)}}, "runs off the grid at theta = 0.5"),
        ({"grid": {"theta": ANGLES[::8], "dm2": SPLITTINGS}}, "too coarse: one step of 'theta'"),
        ({"grid": {"theta": ANGLES, "dm2": SPLITTINGS * 1e3}}, "Check the unit"),
        ({"grid": {"theta": ANGLES}}, "no values of 'dm2'"),
        ({"grid": {"theta": (0, 1), "dm2": SPLITTINGS}}, "use within="),
        ({"within": {"dm": (0, 1e-3)}}, "did you mean 'dm2'"),
        ({"fixed": {"thta": 0.7}}, "did you mean 'theta'"),
        ({"fixed": {"theta": 0.7}, "within": FIRST}, "cannot be on the grid"),
        ({"prior": lambda theta, dm2: -theta}, "not a logarithm"),
        ({"prior": lambda theta, dm2: dm2 > 1}, "zero all over"),
    ],
)
def test_mistakes_are_named(likelihood, options, message):
    with pytest.raises(OffGridError if "runs off" in message else InputError, match=message):
        posterior(likelihood, **options)


def test_a_fit_that_runs_off_its_range_and_a_level_in_percent_are_refused(likelihood):
    with pytest.raises(InputError, match="runs off the range of 'dm2'"):
        profile_fit(likelihood, within={"dm2": (1e-3, 2.2e-3)})
    with pytest.raises(InputError, match=r"such as 0\.95"):
        posterior(likelihood).interval("dm2", 95)
