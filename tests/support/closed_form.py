"""An event density with a closed form, and its integrals by brute force.

ln E is Gaussian, and ln(reco) is ln E with Gaussian smearing. A conditional density has the
nuisance parameter `shift`, which adds to ln E but not to ln(reco), and makes the rate 1 + 2 shift.
"""

from types import SimpleNamespace

import numpy as np
from scipy import stats

from nfconstraint import InputError
from nfconstraint.arrays import namespace
from nfconstraint.neutrino.simulation import Events

TRUTH = {"theta": 0.6847, "dm2": 2.463e-3}


def survival(energy, theta, dm2, baseline=295.0):
    return 1 - np.sin(2 * theta) ** 2 * np.sin(1.266932679 * dm2 * baseline / energy) ** 2


class LogNormal:
    observables, energy = ("reco",), "E_nu"

    def __init__(self, peak=0.65, width=0.3, smearing=0.1, conditional=False, support=(0.02, 9)):
        self.mean, self.width, self.smearing, self.support = np.log(peak), width, smearing, support
        self.spread = np.hypot(width, smearing)
        self.nuisances = ("shift",) if conditional else ()
        self.simulated_range = {"shift": (-0.2, 0.2)}
        self.rows_evaluated = 0

    def rate(self, nuisance):
        return 1 + 2 * nuisance[0]

    def given(self, x, nuisance=None):
        self.rows_evaluated += len(x)
        xp = namespace(x if nuisance is None else nuisance)
        offset = xp.log(x) - self.mean
        centre = self.mean + offset * (self.width / self.spread) ** 2
        centre = centre + (0 if nuisance is None else nuisance[0])
        scale = self.width * self.smearing / self.spread
        log = -((offset / self.spread) ** 2) / 2 - xp.log(x * self.spread * np.sqrt(2 * np.pi))
        return SimpleNamespace(
            log_marginal=log[:, 0], energies=lambda scores: xp.exp(centre + scale * scores)
        )

    def quasi_sample(self, points, nuisance=None):
        x = np.exp(self.mean + self.spread * stats.norm.ppf((np.arange(points) + 0.5) / points))
        return x[:, None] if nuisance is None else namespace(nuisance).asarray(x[:, None])

    def spectrum(self):
        scores = np.linspace(-5.5, 5.5, 2001)
        weights = stats.norm.pdf(scores)
        return np.exp(self.mean + self.width * scores), weights / weights.sum()

    def covers(self, x):
        return (x[:, 0] > self.support[0]) & (x[:, 0] < self.support[1])

    def check(self, events, excused=False):
        if not (self.covers(events.array(["reco"])) | excused).all():
            raise InputError("outside the density's support")

    def sample(self, count, seed):
        return self.from_scores(np.random.default_rng(seed).standard_normal((count, 2)))

    def from_scores(self, scores):
        energy = np.exp(self.mean + self.width * scores[:, 0])
        return Events({"reco": energy * np.exp(self.smearing * scores[:, 1]), "E_nu": energy})

    def brute_force(self, reco, factor, shift=0.0):
        """The integral of density × factor(E, reco) at each reco, and over them all."""
        logs = np.linspace(self.mean - 9 * self.width, self.mean + 7 * self.width, 20_001)
        energy, reco = np.exp(logs + shift), np.asarray(reco)[:, None]
        weights = stats.norm.pdf(logs, self.mean, self.width) * (logs[1] - logs[0])
        smeared = np.exp(-(((np.log(reco) - logs) / self.smearing) ** 2) / 2)
        smeared /= reco * self.smearing * np.sqrt(2 * np.pi)
        scores, shares = np.polynomial.hermite_e.hermegauss(12)
        recos = np.exp(logs + self.smearing * scores[:, None])
        total = shares @ (factor(energy, recos) * np.ones_like(recos)) @ weights / shares.sum()
        return (smeared * factor(energy, reco)) @ weights, total
