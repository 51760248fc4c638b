"""Inference through the modifier, against plain pyhf and closed forms."""

import subprocess
import sys

import jax
import numpy as np
import pyhf
import pytest
from models import KINDS, random_flow
from pyhf.infer.intervals import upper_limits
from scipy import stats
from workspaces import (
    JES,
    STAT,
    cls,
    constraint,
    modifier,
    restore_backend,  # noqa: F401
    save_gaussian,
    spec,
    use,
)

from nfconstraint import Flow, InputError
from nfconstraint.adapters.pyhf import Workspace

fit = pyhf.infer.mle.fit
PLAIN = spec(JES, STAT)
WIDTHS = {"stat[0]": (1, 0.1), "JES": (0, 1), "stat[2]": (1, 0.1), "stat[1]": (1, 0.1)}


@pytest.fixture(scope="module")
def unit(tmp_path_factory):
    """`PLAIN`, with its own terms given as a flow."""
    folder = tmp_path_factory.mktemp("unit")
    save_gaussian(folder / "nd.nfm", WIDTHS)
    return Workspace(spec(JES, STAT, constraint()), base_dir=folder)


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")

    def workspace(kind):
        random_flow(kind).save(folder / f"{kind}.nfm")
        linked = [modifier(name, "normsys", {"hi": 1.05, "lo": 0.96}) for name in ("p1", "p3")]
        return Workspace(spec(STAT, *linked, constraint(f"{kind}.nfm")), folder)

    return workspace


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize("optimizer", ["scipy", "minuit"])
def test_a_gaussian_flow_gives_the_cls_of_plain_pyhf(unit, backend, optimizer):
    use("numpy")
    expected = cls(pyhf.Workspace(PLAIN))
    use(backend, optimizer)
    assert cls(unit) == pytest.approx(expected, abs=1e-5)


def test_that_holds_with_default_tolerances_too(unit):
    assert cls(unit) == pytest.approx(cls(pyhf.Workspace(PLAIN)), abs=1e-5)


def test_a_correlated_flow_matches_the_rotated_workspace(tmp_path):
    widths = {"a": (1, 0.1), "b": (1, 0.05), "upstream_only": (3, 2)}
    flow = save_gaussian(tmp_path / "nd.nfm", widths, 0.6)
    ours = Workspace(spec(constraint(bins=["a", "b", None])), tmp_path)
    nominal, factor = np.array([50.0, 60.0, 20.0]), np.linalg.cholesky(flow.covariance)
    shifts = [nominal * [*factor[:2, k], 0] for k in range(2)]
    rotated = [
        modifier(f"z{k}", "histosys", {"hi_data": [*nominal + s], "lo_data": [*nominal - s]})
        for k, s in enumerate(shifts)
    ]
    use("numpy")
    assert cls(ours) == pytest.approx(cls(pyhf.Workspace(spec(*rotated))), abs=1e-5)


@pytest.mark.parametrize("kind", ["staterror", "shapesys", "shapefactor"])
@pytest.mark.parametrize("bins", [[1], [2, 0], [0, 1, 2]])
def test_a_flow_replaces_the_terms_of_just_the_bins_it_covers(tmp_path, kind, bins):
    flow = save_gaussian(tmp_path / "nd.nfm", {f"g[{i}]": (1.1, 0.2) for i in bins}, 0.4)
    errors, nominal = np.array([5.0, 6.0, 4.0]), np.array([50.0, 60.0, 20.0])
    own = modifier("g", kind, None if kind == "shapefactor" else errors.tolist())
    workspace = Workspace(spec(own, constraint()), tmp_path)
    model = workspace.model()
    g, mu = np.array([0.9, 1.2, 1.05]), 0.7
    pars = np.full(4, mu)
    pars[model.config.par_slice("g")] = g
    count = (nominal / errors) ** 2
    terms = {
        "staterror": stats.norm.logpdf(1, g, errors / nominal),
        "shapesys": stats.poisson.logpmf(count.round(), count * g),
        "shapefactor": np.zeros(3),
    }[kind]
    expected = stats.poisson.logpmf([58, 66, 19], nominal * g + mu * np.array([6, 10, 5])).sum()
    expected += np.delete(terms, bins).sum()
    expected += stats.multivariate_normal(flow.mode, flow.covariance).logpdf(g[bins])
    assert model.logpdf(pars, workspace.data(model))[0] == pytest.approx(expected, abs=1e-9)
    found = pyhf.infer.mle.fixed_poi_fit(mu, model.expected_data(pars), model)
    assert found == pytest.approx(pars, abs=2e-3)


def test_leaving_the_old_term_in_would_be_seen(unit, tmp_path):
    save_gaussian(tmp_path / "nd.nfm", {k: (m, s / 2**0.5) for k, (m, s) in WIDTHS.items()})
    twice = Workspace(dict(unit), tmp_path)
    assert abs(cls(twice) - cls(unit))[0] > 0.01


def test_asimov_data_without_their_auxiliary_part_would_be_seen(unit):
    model = unit.model()
    truth = np.array([0.8, 0.5, 1.1, 0.95, 1.0])
    asimov = model.expected_data(truth)
    assert asimov == pytest.approx(pyhf.Workspace(PLAIN).model().expected_data(truth), abs=1e-9)
    use("numpy")
    assert fit(asimov, model) == pytest.approx(truth, abs=1e-4)
    assert abs(fit([*asimov[:3], *model.config.auxdata], model) - truth).max() > 0.1


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_flow_is_the_constraint_term(kinds, kind):
    flow, workspace = random_flow(kind), kinds(kind)
    model, batched = workspace.model(), workspace.model(batch_size=4)
    data, names = workspace.data(model), model.config.par_names
    points = np.tile(model.config.suggested_init(), (4, 1))
    throws = points[:, [names.index(name) for name in flow.names]] = flow.sample(4, seed=1)
    expected = [
        model.mainlogpdf(np.array(data[:3]), point) + 3 * stats.norm.logpdf(1, 1, 0.1) + log_q
        for point, log_q in zip(points, flow.log_prob(throws), strict=True)
    ]
    assert [model.logpdf(point, data)[0] for point in points] == pytest.approx(expected, abs=1e-9)
    assert batched.logpdf(points, np.tile(data, (4, 1))) == pytest.approx(expected, abs=1e-9)
    assert batched.logpdf(points, data) == pytest.approx(expected, abs=1e-9)
    use("jax")  # after the model was built and used
    assert jax.jit(model.logpdf)(points[0], np.array(data))[0] == pytest.approx(
        expected[0], abs=1e-9
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_to_asimov_data_finds_the_truth(kinds, kind):
    flow, model = random_flow(kind), kinds(kind).model()
    truth = np.array(model.config.suggested_init())
    columns = [model.config.par_names.index(name) for name in flow.names]
    truth[columns] += 0.15 * (flow.sample(1, seed=2)[0] - flow.mode).clip(-1, 1)
    use("numpy")
    assert fit(model.expected_data(truth), model) == pytest.approx(truth, abs=1e-3)


def test_the_term_is_centred_on_the_mode_and_not_the_mean(kinds):
    flow, model = random_flow("plain"), kinds("plain").model()
    columns = [model.config.par_names.index(name) for name in flow.names]
    at_mode = np.array(model.config.suggested_init())
    at_mean = at_mode.copy()
    at_mean[columns] = flow.sample(20_000, seed=1).mean(axis=0)
    use("numpy")
    mu = [
        fit([*model.expected_actualdata(point), *model.config.auxdata], model)[
            model.config.poi_index
        ]
        for point in (at_mode, at_mean)
    ]
    assert mu[0] == pytest.approx(1, abs=1e-4)
    assert abs(mu[1] - 1) > 0.005
    assert model.expected_auxdata(at_mode) == pytest.approx(model.config.auxdata, abs=1e-6)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_toys_of_a_gaussian_flow_have_its_covariance(tmp_path, backend):
    flow = save_gaussian(tmp_path / "nd.nfm", {"JES": (0.3, 0.5), "a": (1.1, 0.1)}, -0.7)
    workspace = Workspace(spec(JES, constraint(bins=["a", None, "a"])), tmp_path)
    use(backend)
    model, truth = workspace.model(), np.array([1.0, 0.6, 0.9])
    assert model.config.par_names == ["mu", "JES", "a"]
    np.random.seed(1)  # noqa: NPY002
    toys = np.asarray(model.make_pdf(pyhf.tensorlib.astensor(truth)).sample((20_000,)))
    assert toys.mean(axis=0) == pytest.approx(np.asarray(model.expected_data(truth)), rel=0.02)
    assert np.cov(toys[:, 3:].T) == pytest.approx(flow.covariance, rel=0.04)
    batched, points = workspace.model(batch_size=2), np.array([truth, [2, -0.1, 1.2]])
    assert batched.make_pdf(pyhf.tensorlib.astensor(points)).sample((7,)).shape == (7, 2, 5)
    rows = [np.asarray(model.expected_data(point)) for point in points]
    assert np.asarray(batched.expected_data(points)) == pytest.approx(np.array(rows))


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_toy_cls_is_that_of_plain_pyhf_toy_for_toy(tmp_path, backend):
    save_gaussian(tmp_path / "nd.nfm", {"JES": (0, 1)})
    use(backend)
    found = []
    for workspace in (Workspace(spec(JES, constraint()), tmp_path), pyhf.Workspace(spec(JES))):
        np.random.seed(3)  # noqa: NPY002
        found.append(cls(workspace, calctype="toybased", ntoys=25, track_progress=False))
    assert 0 < found[0][0] < 1
    # Toys that tie at q = 0 are ordered by rounding, which only the top of the band feels.
    assert found[0][:4] == pytest.approx(found[1][:4], abs=1e-9)


@pytest.mark.parametrize(("backend", "level"), [("numpy", 0.1), ("jax", 0.05)])
def test_the_automatic_scan_finds_the_limit_at_the_level_asked_for(tmp_path, backend, level):
    save_gaussian(tmp_path / "nd.nfm", {"JES": (0, 1)})
    workspace, plain = Workspace(spec(JES, constraint()), tmp_path), pyhf.Workspace(spec(JES))
    use(backend)
    model = workspace.model()
    observed, band = upper_limits.upper_limit(workspace.data(model), model, level=level)
    use("numpy")
    model = plain.model()
    at_limit, _ = pyhf.infer.hypotest(
        float(observed), plain.data(model), model, return_expected=True
    )
    _, median = pyhf.infer.hypotest(float(band[2]), plain.data(model), model, return_expected=True)
    assert [at_limit, median] == pytest.approx([level, level], abs=1e-4)


@pytest.mark.parametrize("setting", [{"fixed": True}, {"fixed": True, "inits": [0.7]}])
def test_a_fixed_parameter_stays_where_plain_pyhf_has_it(tmp_path, setting):
    save_gaussian(tmp_path / "nd.nfm", {"JES": (0.4, 0.5), "a": (1, 0.1)}, 0.8)
    settings = [{"name": "JES", **setting}]
    ours = Workspace(spec(JES, constraint(bins=["a"] * 3), settings=settings), tmp_path)
    centre = 1 + 0.8 * 0.1 * (setting.get("inits", [0])[0] - 0.4) / 0.5
    given = {
        "name": "lumi",
        "auxdata": [centre],
        "sigmas": [0.06],
        "inits": [1],
        "bounds": [[0, 2]],
    }
    plain = pyhf.Workspace(spec(JES, modifier("lumi", "lumi"), settings=[*settings, given]))
    use("numpy")
    assert cls(ours) == pytest.approx(cls(plain), abs=1e-5)
    prefit = ours.model().prefit()
    assert (prefit.bestfit[-1], prefit.uncertainty[-1]) == pytest.approx((centre, 0.06))


def test_a_bin_without_an_error_of_its_own_floats_under_the_flow(tmp_path):
    save_gaussian(tmp_path / "nd.nfm", {"stat[0]": (1, 0.1)})
    empty = modifier("stat", "staterror", [0.0, 0.0, 2.0])
    model = Workspace(spec(empty, constraint()), tmp_path).model()
    assert model.config.suggested_fixed() == [False, False, True, False]


@pytest.mark.parametrize("optimizer", ["scipy", "minuit"])
def test_wider_bounds_do_not_carry_a_fit_past_the_flows(tmp_path, optimizer):
    save_gaussian(tmp_path / "nd.nfm", {"JES": (0, 1)}, upper=[0.2])
    workspace = Workspace(spec(JES, constraint(), observed=(80, 90, 25)), tmp_path)
    use("numpy", optimizer)
    model = workspace.model()
    data = workspace.data(model)
    assert model.config.suggested_bounds()[1] == (-5, 0.2)
    assert fit(data, model, par_bounds=[(0, 10), (-5, 5)])[1] == pytest.approx(0.2, abs=1e-4)
    assert model.logpdf([1, 0.3], data)[0] == -np.inf
    with pytest.raises(InputError, match=r"fixes 'JES' at 1, outside the flow's bounds"):
        fit(data, model, [1, 1], [(0, 10), (-5, 5)], [False, True])


@pytest.mark.parametrize(
    ("backend", "optimizer"),
    [("numpy", "scipy"), ("jax", "scipy"), ("numpy", "minuit"), ("jax", "minuit")],
)
def test_a_fit_does_not_depend_on_the_units_of_the_flow(tmp_path, backend, optimizer):
    widths = {
        "JES": (0, 1),
        "wide": (500, 3e3),
        "narrow": (2e-3, 1e-5),
        "near_zero": (1e-14, 1),
        "on_bound": (0, 1),
    }
    save_gaussian(tmp_path / "nd.nfm", widths, 0.7, lower={"on_bound": 0})
    observed = (80, 90, 25)
    workspace, plain = (
        Workspace(spec(JES, constraint(), observed=observed), tmp_path),
        pyhf.Workspace(spec(JES, observed=observed)),
    )
    use("numpy")
    expected = pyhf.infer.mle.fixed_poi_fit(0, plain.data(plain.model()), plain.model())[1]
    pyhf.set_backend(backend, optimizer)  # with its default tolerance
    model, (mean, sigma) = workspace.model(), np.array(list(widths.values())).T
    for stitch in (False, True):
        found = pyhf.infer.mle.fixed_poi_fit(0, workspace.data(model), model, do_stitch=stitch)
        pulls = (np.asarray(found[1:]) - mean) / sigma
        assert pulls == pytest.approx(expected * np.array([1, 0.7, 0.7, 0.7, 0.7]), abs=0.03)


def test_an_angle_may_cross_its_seam(tmp_path):
    flow = Flow.from_gaussian(
        [0, 3.0],
        [[1, 0.24], [0.24, 0.09]],
        ["JES", "phase"],
        [None, -np.pi],
        [None, np.pi],
        ["phase"],
    )
    flow.save(tmp_path / "nd.nfm")
    workspace = Workspace(spec(JES, constraint(), observed=(80, 90, 25)), tmp_path)
    model = workspace.model()
    _, jes, phase = pyhf.infer.mle.fixed_poi_fit(0, workspace.data(model), model)
    assert jes > 2
    assert phase % (2 * np.pi) == pytest.approx(3 + 0.24 * jes, abs=1e-3)
    across = {"name": "phase", "fixed": True, "inits": [3.2 - 2 * np.pi]}
    prefit = Workspace(spec(JES, constraint(), settings=[across]), tmp_path).model().prefit()
    assert prefit.bestfit[1] == pytest.approx(0.2 * 0.24 / 0.09)


def test_two_flows_and_repeated_modifiers_all_act(tmp_path):
    one = save_gaussian(tmp_path / "nd.nfm", {"a": (1, 0.1), "b": (1, 0.2)}, 0.5)
    two = save_gaussian(tmp_path / "xs.nfm", {"c": (1, 0.3)})
    weights = [constraint(bins=["a", "a", None]), constraint(bins=[None, "b", "b"])]
    workspace = Workspace(
        spec(*weights, constraint("xs.nfm", "xs", bins=["c", None, None])), tmp_path
    )
    model, pars = workspace.model(), np.array([0, 1.1, 1.2, 1.3])
    assert model.expected_actualdata(pars) == pytest.approx(
        [50 * 1.1 * 1.3, 60 * 1.1 * 1.2, 20 * 1.2]
    )
    found = model.constraint_logpdf(np.array(model.config.auxdata), pars)
    assert found == pytest.approx(one.log_prob([1.1, 1.2]) + two.log_prob([1.3]))


def test_the_jax_backend_is_in_float64_each_time_it_is_chosen(unit):
    model = unit.model()
    for _ in range(2):
        pyhf.set_backend("numpy")
        jax.config.update("jax_enable_x64", False)
        pyhf.set_backend("jax")
        assert model.nominal_rates.dtype == np.float64


def test_float32_is_refused(unit):
    model = unit.model()
    pyhf.set_backend("numpy", precision="32b")
    with pytest.raises(InputError, match="not numpy in float32"):
        fit(unit.data(model), model)


def test_importing_leaves_the_precision_of_jax_alone():
    code = "import nfconstraint.adapters.pyhf, jax; assert not jax.config.jax_enable_x64"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("optimizer", "stitch"), [("scipy", 0), ("scipy", 1), ("minuit", 0)])
@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_strong_correlations_cost_few_steps_even_with_a_bound_and_a_fixed_value(
    tmp_path, backend, optimizer, stitch
):
    rng, size = np.random.default_rng(0), 12
    axes = np.linalg.qr(rng.normal(size=(size, size)))[0] * np.geomspace(1e-3, 1, size)
    covariance, names = axes @ axes.T, [f"p{i}" for i in range(size)]
    Flow.from_gaussian(np.zeros(size), covariance, names).save(tmp_path / "nd.nfm")
    pyhf.set_backend(backend, optimizer)
    no_effect = modifier("p0", "normsys", {"hi": 1.0, "lo": 1.0})
    workspace = Workspace(spec(no_effect, constraint()), tmp_path)
    model = workspace.model()
    columns = [model.config.par_names.index(name) for name in names]
    start, bounds = model.config.suggested_init(), model.config.suggested_bounds()
    fixed = [column == columns[3] for column in range(len(start))]
    # With p3 fixed, p7 would lie at `unbounded`, and its bound stops it half-way.
    start[columns[3]], unbounded = 0.3, 0.3 * covariance[3, 7] / covariance[3, 3]
    bounds[columns[7]] = sorted([-unbounded, unbounded / 2])
    options = {"do_stitch": bool(stitch), "return_result_obj": True}
    found, result = fit(workspace.data(model), model, start, bounds, fixed, **options)
    held = np.linalg.solve(covariance[np.ix_([3, 7], [3, 7])], [0.3, unbounded / 2])
    assert np.asarray(found)[columns] == pytest.approx(covariance[:, [3, 7]] @ held, abs=1e-4)
    assert result.get("nit", 0) < 20


@pytest.mark.filterwarnings("ignore:.*`disp` and `iprint`")  # pyhf passes the first
@pytest.mark.parametrize(
    ("gap", "held", "method"),
    [(gap, held, "SLSQP") for gap in (1e-7, 1e-10) for held in (None, "fixed", "bounded")]
    + [(1e-7, None, "L-BFGS-B")],
)
def test_a_nearly_singular_flow_fits_as_one_shared_parameter(tmp_path, gap, held, method):
    names = ["a", "b", "c"]
    save_gaussian(tmp_path / "nd.nfm", dict.fromkeys(names, (0, 1)), 1 - gap)
    setting = {"fixed": {"fixed": True, "inits": [0.5]}, "bounded": {"bounds": [[-5, 0.1]]}}
    settings = [{"name": "b", **setting[held]}] if held else []

    def shifts(name, size):
        nominal = np.array([50.0, 60.0, 20.0])
        ends = {"hi_data": [*nominal * (1 + size)], "lo_data": [*nominal * (1 - size)]}
        return modifier(name, "histosys", ends)

    def best(workspace):
        model = workspace.model()
        found = fit(workspace.data(model), model, maxiter=200, method=method)
        return [found[model.config.par_slice(name)][0] for name in ("mu", "b")]

    common = {"settings": settings, "observed": (70, 82, 27)}
    ours = Workspace(spec(*(shifts(n, 0.04) for n in names), constraint(), **common), tmp_path)
    shared = pyhf.Workspace(spec(shifts("b", 0.12), **common))
    assert best(ours) == pytest.approx(best(shared), abs=3e-3)
