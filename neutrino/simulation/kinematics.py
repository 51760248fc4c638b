"""A neutrino along z that scatters off a moving target. Four-vectors are rows E, px, py, pz."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from nfconstraint.arrays import Floats

NUCLEON, MUON, PION = 0.938919, 0.1056584, 0.1395704  # GeV
BINDING = 0.027  # GeV, to take a nucleon out of carbon or oxygen
LEPTON_MASSES = {11: 0.000511, 13: MUON, 15: 1.77693}
# The proton momentum, in GeV, over which the column `pauli` fades.
SLOW_PROTON = 0.4


class Vertices(NamedTuple):
    """Interactions before the hadrons decay or leave the nucleus."""

    energy: Floats
    lepton: Floats
    hadrons: Floats
    free_energy: Floats
    """The neutrino's energy in the same collision with a free target at rest."""
    free_q2: Floats

    def take(self, rows: Any) -> "Vertices":
        return Vertices(*(values.take(rows, axis=-1) for values in self))

    def lepton_angle(self) -> Floats:
        _, x, y, z = self.lepton
        return np.arctan2(np.sqrt(x * x + y * y), z)


def momentum(vector: Floats) -> Floats:
    return np.sqrt(vector[1] ** 2 + vector[2] ** 2 + vector[3] ** 2)


def invariant_mass(vector: Floats) -> Floats:
    return np.sqrt(np.maximum(vector[0] ** 2 - momentum(vector) ** 2, 0))


def along_beam(energy: Floats) -> Floats:
    return energy * np.array([[1], [0], [0], [1]])


def bound_target(mass: float, binding: float, spread: float, uniform: Floats) -> Floats:
    """A target with Gaussian momenta of this `spread`, turned so that py is 0.

    A target that meets the beam is hit more often, by 1 - pz/E. To first order that shifts pz.
    """
    along = spread * ndtri(uniform[0]) - spread**2 / mass
    across = spread * np.sqrt(-2 * np.log1p(-uniform[1]))
    return np.array([np.full_like(along, mass - binding), across, np.zeros_like(along), along])


class Collision:
    """ν + target → lepton + hadrons of mass `w`.

    Binding lowers the invariant mass of the collision. Its Q² is that of a free target of `mass`
    at the same invariant mass and scattering angle.
    """

    def __init__(self, energy: Floats, target: Floats, mass: float, lepton: float, w: Any) -> None:
        self._energy, self._target = energy, target
        self._product = energy * (target[0] - target[3])
        s = target[0] ** 2 - target[1] ** 2 - target[3] ** 2 + 2 * self._product
        self.allowed = s > (w + lepton) ** 2
        # Any value above the threshold keeps the forbidden collisions free of NaN.
        s = np.where(self.allowed, s, (w + lepton + 1) ** 2)
        self._root_s = np.sqrt(s)
        self.free_energy = (s - mass**2) / (2 * mass)
        self._lepton_energy = (s + lepton**2 - w**2) / (2 * self._root_s)
        self._lepton_momentum = np.sqrt(np.maximum(self._lepton_energy**2 - lepton**2, 0))
        twice_neutrino = (s - mass**2) / self._root_s
        self._least_q2 = twice_neutrino * (self._lepton_energy - self._lepton_momentum) - lepton**2
        self._q2_span = 2 * twice_neutrino * self._lepton_momentum

    def draw_q2(self, scale: Any, uniform: Floats) -> tuple[Floats, Floats]:
        """Q² distributed as (1 + Q²/scale)⁻², and the inverse of its density."""
        top = 1 / (scale + self._least_q2)
        span = top - 1 / (scale + self._least_q2 + self._q2_span)
        shifted = 1 / (top - span * uniform)
        return shifted - scale, span * shifted**2

    def vertices(self, q2: Floats, uniform: Floats) -> Vertices:
        """`uniform` gives the azimuth."""
        cosine = np.clip(1 - 2 * (q2 - self._least_q2) / self._q2_span, -1, 1)
        along = self._lepton_momentum * cosine
        across = self._lepton_momentum * np.sqrt(1 - cosine**2)
        x, y = across * np.cos(2 * np.pi * uniform), across * np.sin(2 * np.pi * uniform)
        # The lepton is a sum of the total four-momentum, the neutrino's, and (0, x, y, 0).
        total = self._target + along_beam(self._energy)
        lepton = total * ((self._lepton_energy - along) / self._root_s)
        beam = self._energy * (along * self._root_s + x * self._target[1]) / self._product
        lepton += (beam, x, y, beam)
        return Vertices(self._energy, lepton, total - lepton, self.free_energy, q2)


def transfer(e_nu: Floats, p_mu: Floats, cosine: Floats) -> Floats:
    """The size of the three-momentum given to the nucleus."""
    return np.sqrt((e_nu - p_mu) ** 2 + 2 * e_nu * p_mu * np.maximum(1 - cosine, 0))


def elastic_energy(p_mu: Floats, cosine: Floats) -> Floats:
    """The neutrino's energy if it hit a bound nucleon at rest. Negative if it cannot have."""
    bound, e_mu = NUCLEON - BINDING, np.hypot(p_mu, MUON)
    numerator = NUCLEON**2 - bound**2 - MUON**2 + 2 * bound * e_mu
    return numerator / (2 * (bound - e_mu + p_mu * cosine))


def hadronic_mass(q0: Floats, q2: Floats) -> Floats:
    """W for a nucleon at rest, or 0 where that could not have given the event."""
    return np.sqrt(np.maximum(NUCLEON**2 + 2 * NUCLEON * q0 - q2, 0))


def pauli(p_proton: Floats, pdg_nu: Any) -> Floats:
    """±2 without a fast proton, fading to 0 with one; negative for antineutrinos."""
    return 2 * np.sign(pdg_nu) * np.exp(-((p_proton / SLOW_PROTON) ** 2))


def lepton_mass(pdg: Any) -> Floats:
    return np.select([abs(pdg) == code for code in LEPTON_MASSES], list(LEPTON_MASSES.values()))
