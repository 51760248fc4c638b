"""A control region of a published ATLAS search, carried by a flow into its signal region.

Through each framework the result must be that of fitting both regions together.
"""

import copy
import json
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pyhf
from scipy import optimize
from workspaces import (
    constraint,
    modifier,
    restore_backend,  # noqa: F401
    use,
)

from nfconstraint import Flow, NFConstraint
from nfconstraint.adapters.jax import log_prob
from nfconstraint.adapters.pyhf import Workspace
from nfconstraint.training import Target, train

POI = "mu_SIG"
SIGMAS = (-2, -1, 1, 2)
TOLERANCE = 0.05


def result(best, chi2_at):
    """The best fit by name, and the ends of the 1σ and 2σ intervals of a profile."""
    centre = best[POI]
    lowest = chi2_at(centre)

    def end(sigmas):
        def miss(mu):
            return np.sqrt(chi2_at(mu) - lowest) - abs(sigmas)

        return optimize.newton(miss, centre + 0.5 * sigmas, x1=centre + 0.6 * sigmas, tol=1e-4)

    return SimpleNamespace(best=best, ends=np.array([end(sigmas) for sigmas in SIGMAS]))


def through_pyhf(workspace):
    model = workspace.model()
    data, mle = workspace.data(model), pyhf.infer.mle
    best = dict(zip(model.config.par_names, mle.fit(data, model).tolist(), strict=True))
    return result(
        best, lambda mu: float(mle.fixed_poi_fit(mu, data, model, return_fitted_val=True)[1])
    )


def signal_region_chi2(workspace, without):
    """Plain pyhf's χ², less the Gaussian terms of the names `without`; and its configuration."""
    model = workspace.model()
    config, data = model.config, jnp.array(workspace.data(model))
    sets = [config.param_set(name) for name in config.auxdata_order if name in without]
    columns = np.array([config.par_names.index(p.name) for p in sets], int)
    centres, widths = np.array([p.auxdata[0] for p in sets]), np.array([p.width()[0] for p in sets])

    def chi2(x):
        return -2 * model.logpdf(x, data)[0] - jnp.sum(((x[columns] - centres) / widths) ** 2)

    return chi2, config


def through_iminuit(workspace, flow):
    chi2, config = signal_region_chi2(workspace, flow.names)
    minuit = NFConstraint(flow).minuit(
        jax.jit(chi2),
        config.suggested_init(),
        name=config.par_names,
        grad=jax.jit(jax.grad(chi2)),
    )
    minuit.limits[POI], minuit.tol = (-5, 10), 1e-3
    assert minuit.migrad().valid
    best, ends = minuit.values.to_dict(), {}
    for sigmas in (1, 2):
        error = minuit.minos(POI, cl=sigmas).merrors[POI]
        assert error.is_valid
        ends |= {-sigmas: best[POI] + error.lower, sigmas: best[POI] + error.upper}
    return SimpleNamespace(best=best, ends=np.array([ends[sigmas] for sigmas in SIGMAS]))


def through_jax(workspace, flow, count_twice=False):
    chi2, config = signal_region_chi2(workspace, () if count_twice else flow.names)
    start = dict(zip(config.par_names, config.suggested_init(), strict=True)) | {POI: 0.0}
    start |= dict(zip(flow.names, flow.mode, strict=True))
    names, density = list(start), log_prob(flow)
    columns = np.array([names.index(name) for name in flow.names])
    total = jax.jit(jax.value_and_grad(lambda x: chi2(x[: config.npars]) - 2 * density(x[columns])))
    bounds = dict(zip(config.par_names, config.suggested_bounds(), strict=True))
    bounds |= dict(zip(flow.names, zip(flow.lower, flow.upper, strict=True), strict=True))

    def fit(**fixed):
        ranges = bounds | {name: (value, value) for name, value in fixed.items()}
        found = optimize.minimize(
            total,
            list((start | fixed).values()),
            jac=True,
            method="SLSQP",
            tol=1e-11,
            bounds=[ranges[name] for name in names],
            options={"maxiter": 1000},
        )
        assert found.success
        return found

    return result(dict(zip(names, fit().x, strict=True)), lambda mu: fit(**{POI: mu}).fun)


def post_fit_gaussian(workspace):
    """From the best fit and the Hessian of the likelihood itself."""
    model = workspace.model(poi_name=None)
    config, data = model.config, jnp.array(workspace.data(model))
    best = pyhf.infer.mle.fit(data, model)
    hessian = jax.jit(jax.hessian(lambda x: -model.logpdf(x, data)[0]))(best)
    covariance = np.linalg.inv(hessian)
    lower, upper = np.transpose(config.suggested_bounds())
    return Flow.from_gaussian(best, (covariance + covariance.T) / 2, config.par_names, lower, upper)


def test_closure_on_the_atlas_workspace(shared, tmp_path):
    spec = json.loads((shared / "data/pyhf/ATLAS-SUSY-2018-31_BkgOnlyA.json").read_text())
    joint = pyhf.Workspace(spec).prune(channels=["VRtt_meff"])
    control = joint.prune(channels=["SR_meff"])
    flow = train(Target.from_pyhf(control), workers=0, seed=1, progress=False)
    flow.save(tmp_path / "nd.nfm")

    (channel,) = (c for c in joint["channels"] if c["name"] == "SR_meff")
    channel["samples"].append(
        {"name": "signal", "data": [4, 2, 1], "modifiers": [modifier(POI, "normfactor")]}
    )
    settings = joint["measurements"][0]["config"]["parameters"]
    settings.append({"name": POI, "bounds": [[-5, 10]], "inits": [0]})
    alone = pyhf.Workspace(joint).prune(channels=["CRtt_meff"])
    carried = copy.deepcopy(dict(alone))
    carried["channels"][0]["samples"][0]["modifiers"].append(constraint("nd.nfm"))

    use("jax")
    truth = through_pyhf(pyhf.Workspace(joint)).ends
    sigma = (truth[2] - truth[1]) / 2
    right = [
        through_pyhf(Workspace(carried, tmp_path)),
        through_iminuit(alone, flow),
        through_jax(alone, flow),
    ]
    wrong = [
        through_jax(alone, post_fit_gaussian(control)),
        through_jax(alone, flow, count_twice=True),
    ]
    widths = dict(zip(flow.names, np.sqrt(np.diag(flow.covariance)), strict=True)) | {POI: sigma}
    best = np.array([[fit.best[name] / widths[name] for name in widths] for fit in right])
    misses = [abs(fit.ends - truth).max() / sigma for fit in right + wrong]
    print(f"best fits within {np.ptp(best, axis=0).max():.1e}σ; ends off by {np.round(misses, 3)}σ")
    assert np.ptp(best, axis=0).max() < 0.01
    assert max(misses[:3]) < TOLERANCE
    assert min(misses[3:]) > TOLERANCE
