import numpy as np
import pytest
from toy_events import log_density, toy_events

from nfconstraint.neutrino.density import fit_density, vary


@pytest.fixture(scope="package")
def density():
    """Trained on events of another density, whose weights make up the difference."""
    events = toy_events(40_000, seed=1, scale=0.15)
    weights = np.exp(log_density(events) - log_density(events, scale=0.15))
    return fit_density(events.with_weights(3 * weights), steps=1000, progress=False)


@pytest.fixture(scope="package")
def conditional():
    """`scale` moves the energy, and `norm` only multiplies the rate."""

    def reweight(events, throw):
        return throw[1] * np.exp(log_density(events, throw[0]) - log_density(events))

    throws = np.random.default_rng(0).normal([0, 1], [0.1, 0.2], (400, 2))
    names = ["scale", "norm"]
    events = vary(toy_events(60_000, seed=2), reweight, throws, names)
    nominal = {"norm": 1, "scale": 0}
    return fit_density(events, nuisances=names, nominal=nominal, steps=1000, progress=False)
