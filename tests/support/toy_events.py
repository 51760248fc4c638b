"""Events whose density is known in closed form, for tests of the learned one."""

from types import SimpleNamespace

import numpy as np
from scipy import stats

from nfconstraint.neutrino.simulation import Events

ANGLE = stats.beta(2, 4, scale=np.pi)


def momentum_given(theta):
    return stats.lognorm(0.3, scale=0.8 / (1 + theta))


def energy_given(p, theta, scale=0.0):
    return stats.lognorm(0.35, loc=p, scale=(0.05 + 0.2 * theta) * np.exp(scale))


def toy_events(count, seed, scale=0.0):
    rng = np.random.default_rng(seed)
    theta = ANGLE.rvs(count, random_state=rng)
    p = momentum_given(theta).rvs(random_state=rng)
    energy = energy_given(p, theta, scale).rvs(random_state=rng)
    return Events({"p_mu": p, "theta_mu": theta, "E_nu": energy})


def log_density(events, scale=0.0):
    p, theta = events["p_mu"], events["theta_mu"]
    muon = ANGLE.logpdf(theta) + momentum_given(theta).logpdf(p)
    return muon + energy_given(p, theta, scale).logpdf(events["E_nu"])


class TrueDensity:
    """As much of an `EventDensity` as the χ² test uses."""

    observables, energy = ("p_mu", "theta_mu"), "E_nu"
    flow = SimpleNamespace(provenance={})

    def latent(self, events):
        p, theta = events["p_mu"], events["theta_mu"]
        energy = energy_given(p, theta).cdf(events["E_nu"])
        return stats.norm.ppf(np.c_[momentum_given(theta).cdf(p), ANGLE.cdf(theta), energy])
