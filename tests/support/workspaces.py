"""Small pyhf workspaces, and what every test that uses pyhf needs."""

import jax
import numpy as np
import pyhf
import pytest

from nfconstraint import Flow


@pytest.fixture(autouse=True)
def restore_backend():
    """pyhf's backend is global, and its JAX backend switches JAX to float64 on import."""
    before = jax.config.jax_enable_x64
    yield
    pyhf.set_backend("numpy")
    jax.config.update("jax_enable_x64", before)


def use(backend, optimizer="scipy"):
    """Choose a backend, with tolerances so tight that the fits' own errors do not count."""
    if optimizer == "scipy":
        pyhf.set_backend(backend, pyhf.optimize.scipy_optimizer(tolerance=1e-11))
    else:
        pyhf.set_backend(backend, pyhf.optimize.minuit_optimizer(tolerance=1e-6, strategy=1))


def modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def constraint(file="nd.nfm", name="nd", **data):
    return modifier(name, "nfconstraint", {"file": str(file), **data})


JES = modifier("JES", "normsys", {"hi": 1.1, "lo": 0.88})
STAT = modifier("stat", "staterror", [5.0, 6.0, 2.0])


def spec(*modifiers, settings=(), channel="SR", observed=(58, 66, 19)):
    """One channel of three bins, with these modifiers on its background."""
    samples = [
        {"name": "signal", "data": [6.0, 10.0, 5.0], "modifiers": [modifier("mu", "normfactor")]},
        {"name": "background", "data": [50.0, 60.0, 20.0], "modifiers": list(modifiers)},
    ]
    return {
        "channels": [{"name": channel, "samples": samples}],
        "observations": [{"name": channel, "data": list(observed)}],
        "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": list(settings)}}],
        "version": "1.0.0",
    }


def save_gaussian(path, parameters, correlation=0.0, **bounds):
    """`parameters` gives the mean and width by name. All pairs have the same correlation."""
    mean, sigma = np.array(list(parameters.values()), float).T
    matrix = np.where(np.eye(len(mean)), 1.0, correlation) * np.outer(sigma, sigma)
    flow = Flow.from_gaussian(mean, matrix, list(parameters), **bounds)
    flow.save(path)
    return flow


def cls(workspace, model=None, **options):
    """The observed CLs at μ = 1, then the expected band."""
    model = model or workspace.model()
    found = pyhf.infer.hypotest(
        1, workspace.data(model), model, return_expected_set=True, **options
    )
    return np.array([found[0], *found[1]], float)
