"""How the simplified generator's hadrons break up, and what the nucleus does to them."""

from dataclasses import dataclass

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.neutrino.simulation.final_state import (
    CHARGED_PION,
    NEUTRAL_PION,
    NEUTRON,
    PROTON,
    Particles,
)
from nfconstraint.neutrino.simulation.kinematics import NUCLEON, PION, Vertices, invariant_mass

ABSORBED_PIONS, RESCATTERED_NUCLEONS = 0.2, 0.35
MEAN_LOSS = 0.05  # GeV
# A pion more for about this much hadronic mass, in GeV.
MASS_PER_PION = 0.45


@dataclass(frozen=True)
class Products:
    nucleons: int
    pions: int
    """At most."""
    charged: float = 0.72
    """The share of the pions."""
    in_nucleus: bool = True


def leave_nucleus(
    vertices: Vertices, products: Products, pdg_lepton: int, rng: np.random.Generator
) -> tuple[Particles, Particles]:
    """The particles at the vertex, and those that get out."""
    count = len(vertices.energy)
    nucleons, pions = _break_up(vertices.hadrons, products, rng)
    # Without pions the current decides the first nucleon's charge.
    protons = np.full((len(nucleons), 1), 0.8 if pdg_lepton == 13 else 0.5)
    if abs(pdg_lepton) == 13 and not products.pions:
        protons[:] = 0.8 if pdg_lepton > 0 else 0.2
        protons[0] = pdg_lepton > 0
    pdg = [
        np.full(count, pdg_lepton),
        *np.where(rng.random((len(nucleons), count)) < protons, PROTON, NEUTRON),
        *np.where(rng.random((len(pions), count)) < products.charged, CHARGED_PION, NEUTRAL_PION),
    ]

    def listed(*vectors: Floats) -> Particles:
        joined = np.concatenate([vertices.lepton, *vectors], axis=1)
        event, present = np.tile(np.arange(count), len(pdg)), joined[0] > 0
        return Particles(count, event[present], np.concatenate(pdg)[present], joined[:, present])

    born = listed(*nucleons, *pions)
    if not products.in_nucleus:
        return born, born
    slowed = [_slowed(nucleon, rng) for nucleon in nucleons]
    escaped = [pion * (rng.random(count) > ABSORBED_PIONS) for pion in pions]
    return born, listed(*slowed, *escaped)


def _break_up(
    system: Floats, products: Products, rng: np.random.Generator
) -> tuple[list[Floats], list[Floats]]:
    """Nucleons and pions, by shedding one at a time. An absent pion is all zeros."""
    if products.nucleons == 2:
        return list(_decay(system, NUCLEON, NUCLEON, rng)), []
    count, pions = system.shape[1], []
    spare = invariant_mass(system) - NUCLEON
    left = np.minimum(1 + rng.poisson(np.maximum(spare / MASS_PER_PION - 0.5, 0)), spare // PION)
    left = np.minimum(left, products.pions)
    system = system.copy()
    for _ in range(products.pions):
        pion, rows = np.zeros((4, count)), left > 0
        more, parent = left[rows] - 1, system[:, rows]
        kinetic = invariant_mass(parent) - NUCLEON - left[rows] * PION
        rest = NUCLEON + more * PION + kinetic * (more > 0) * rng.beta(1.5 * more + 0.1, 1.5)
        pion[:, rows], system[:, rows] = _decay(parent, PION, rest, rng)
        pions.append(pion)
        left = left - 1
    return [system], pions


def _decay(
    parent: Floats, first: float, second: Floats | float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Into two particles of these masses, with no direction preferred."""
    mass = invariant_mass(parent)
    energy = (mass**2 + first**2 - second**2) / (2 * mass)
    direction = rng.standard_normal((3, len(mass)))
    at_rest = direction * np.sqrt(np.maximum(energy**2 - first**2, 0) / (direction**2).sum(axis=0))
    boosted = (parent[0] * energy + (parent[1:] * at_rest).sum(axis=0)) / mass
    one = np.vstack([boosted, at_rest + parent[1:] * (energy + boosted) / (mass + parent[0])])
    return one, parent - one


def _slowed(nucleon: Floats, rng: np.random.Generator) -> Floats:
    count, kinetic = nucleon.shape[1], np.maximum(nucleon[0] - NUCLEON, 1e-12)
    loss = rng.exponential(MEAN_LOSS, count) * (rng.random(count) < RESCATTERED_NUCLEONS)
    left = kinetic * np.exp(-loss / kinetic)
    shrink = np.sqrt(left * (left + 2 * NUCLEON) / (kinetic * (kinetic + 2 * NUCLEON)))
    return np.vstack([NUCLEON + left, nucleon[1:] * shrink])
