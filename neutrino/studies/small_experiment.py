"""An invented long-baseline experiment, small enough to fit exactly.

The near detector counts muon neutrinos, and so measures flux times cross section far better than
either alone. That leaves a thin, curved valley in the parameters, which no Gaussian follows. The
far detector counts electron neutrinos from the same beam, in proportion to sin²2θ₁₃.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from nfconstraint.arrays import Floats
from nfconstraint.neutrino.comparison import poisson_chi2
from nfconstraint.neutrino.simulation import oscillation_phase
from nfconstraint.training import Target

EDGES = np.linspace(0.35, 0.95, 7)  # GeV
ENERGIES = (EDGES[1:] + EDGES[:-1]) / 2
PEAK_ENERGY, BEAM_WIDTH, RESOLUTION = 0.6, 0.17, 0.05  # GeV
MASS_SPLITTING = 2.5e-3  # eV²
SIN2_THETA23 = 0.5
BEAM_ELECTRON_SHARE = 0.004
NEAR_EVENTS, FAR_UNOSCILLATED_EVENTS = 20_000, 70_000

# One weight for each energy bin; then the cross section's size, and its power of the energy.
NAMES = (*(f"flux_{i}" for i in range(len(ENERGIES))), "dial_0", "dial_1")
NOMINAL = np.ones(len(NAMES))
# The power's bounds are far out, and only keep a minimiser's wildest steps from overflowing.
LOWER, UPPER = np.array([(0, np.inf)] * (len(NAMES) - 1) + [(-4, 6)]).T
TRUTH = np.array([1.04, 1.06, 1.05, 1.02, 1.0, 0.98, 0.92, 1.1])
ANGLE, ANGLE_START, TRUE_SIN2_2THETA13 = "sin2_2theta13", 0.1, 0.085

SPECTRUM = np.exp(-0.5 * ((ENERGIES - PEAK_ENERGY) / BEAM_WIDTH) ** 2)
SPECTRUM /= SPECTRUM.sum()
# From true energy (rows) to measured energy (columns).
SMEARING = np.diff(ndtr((EDGES - ENERGIES[:, None]) / RESOLUTION), axis=1)


def _prior_covariance() -> Floats:
    covariance = 0.3**2 * np.eye(len(NAMES))
    neighbours = np.exp(-abs(ENERGIES - ENERGIES[:, None]) / 0.3)
    covariance[:-2, :-2] = 0.14**2 + 0.05**2 * neighbours
    return covariance


PRIOR_COVARIANCE = _prior_covariance()
_PRIOR_PRECISION = np.linalg.inv(PRIOR_COVARIANCE)


def _interactions(x: Floats) -> Floats:
    flux, size, power = x[..., :-2], x[..., -2:-1], x[..., -1:]
    return SPECTRUM * flux * size * (ENERGIES / PEAK_ENERGY) ** power


def mean_flux_weight(x: Floats) -> Floats:
    return x[..., :-2] @ SPECTRUM


def near_events(x: Floats) -> Floats:
    """The expected count in each bin, for one point or for rows of them."""
    return NEAR_EVENTS * _interactions(x) @ SMEARING


def far_events(sin2_2theta13: Floats | float, x: Floats) -> Floats:
    """The same at the far detector, with the leading term of the appearance probability."""
    phase = oscillation_phase(ENERGIES, MASS_SPLITTING)
    share = SIN2_THETA23 * sin2_2theta13 * np.sin(phase) ** 2 + BEAM_ELECTRON_SHARE
    return FAR_UNOSCILLATED_EVENTS * (share * _interactions(x)) @ SMEARING


@dataclass(frozen=True, eq=False)
class Experiment:
    """The counts in both detectors, and their likelihoods as -2 ln L."""

    near_counts: Floats
    far_counts: Floats

    @classmethod
    def simulated(cls, seed: int) -> "Experiment":
        rng = np.random.default_rng(seed)
        expected = [near_events(TRUTH), far_events(TRUE_SIN2_2THETA13, TRUTH)]
        return cls(*rng.poisson(expected).astype(float))

    def near_chi2(self, x: Floats) -> Floats:
        """With the prior, which the far detector's likelihood therefore leaves out."""
        pulls = x - NOMINAL
        prior = ((pulls @ _PRIOR_PRECISION) * pulls).sum(axis=-1)
        return poisson_chi2(self.near_counts, near_events(x)) + prior

    def near_target(self) -> Target:
        return Target(
            chi2=self.near_chi2,
            names=NAMES,
            start=NOMINAL,
            lower=LOWER,
            upper=UPPER,
            vectorized=True,
        )

    def far_chi2(self, sin2_2theta13: Floats | float, x: Floats) -> Floats:
        return poisson_chi2(self.far_counts, far_events(sin2_2theta13, x))

    def far_target(self) -> Target:
        return Target(
            chi2=lambda values: self.far_chi2(values[..., :1], values[..., 1:]),
            names=(ANGLE, *NAMES),
            start=(ANGLE_START, *NOMINAL),
            lower={ANGLE: 0},
            upper={ANGLE: 1},
            vectorized=True,
        )
