"""The hadrons' columns, from the particles of generated and of read events alike."""

from typing import Any, NamedTuple

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.neutrino.simulation.columns import PIONS
from nfconstraint.neutrino.simulation.kinematics import invariant_mass, momentum

PROTON, NEUTRON, CHARGED_PION, NEUTRAL_PION = 2212, 2112, 211, 111
# Larger codes are nuclear remnants and generators' own bookkeeping.
MAX_PARTICLE = 10_000


class Particles(NamedTuple):
    """The particles of a number of `events`, in any order."""

    events: int
    event: Any
    pdg: Any
    vector: Floats

    def sum(self, values: Floats, chosen: Any) -> Floats:
        """Over each event's chosen particles."""
        return np.bincount(self.event[chosen], values[chosen], self.events).astype(float)

    def fastest(self, chosen: Any, most: int = 1) -> Floats:
        """The four-momenta (most, 4, events) of the chosen particles; zeros if absent."""
        event, vector = self.event[chosen], self.vector[:, chosen]
        order = np.lexsort((-vector[0], event))
        event, vector = event[order], vector[:, order]
        rank = np.arange(len(event)) - np.searchsorted(event, event)
        ranked, listed = np.zeros((most, 4, self.events)), rank < most
        ranked[rank[listed], :, event[listed]] = vector[:, listed].T
        return ranked


def describe(
    neutrino: Floats, final: Particles, vertex: Particles | None, remnant_mass: Any
) -> dict[str, Floats]:
    """`final` includes the lepton. `vertex` holds the particles before they cross the nucleus."""
    real, kind = abs(final.pdg) < MAX_PARTICLE, abs(final.pdg)
    missing = neutrino - [final.sum(row, real) for row in final.vector]
    nucleons = np.isin(final.pdg, (PROTON, NEUTRON))
    p_miss, proton = momentum(missing), final.fastest(final.pdg == PROTON)[0]
    # The nucleons were there before, so only their kinetic energy was paid for.
    removal = missing[0] + final.sum(invariant_mass(final.vector), nucleons)
    columns = {
        "E_pions": final.sum(final.vector[0], (kind == CHARGED_PION) | (kind == NEUTRAL_PION)),
        "E_miss": removal - p_miss**2 / (2 * remnant_mass),
        "p_miss": p_miss,
    }
    if vertex is not None:
        born = vertex.fastest(vertex.pdg == PROTON)[0]
        lost = born[0] - invariant_mass(born) - (proton[0] - invariant_mass(proton))
        columns["fsi_loss"] = np.where(born[0] > 0, lost, 0)
    pions = final.fastest(kind == CHARGED_PION, PIONS)
    tracks = {"proton": proton} | {f"pion_{i + 1}": pion for i, pion in enumerate(pions)}
    for name, vector in tracks.items():
        columns[f"p_{name}"] = size = momentum(vector)
        along = (vector[1:] * neutrino[1:]).sum(axis=0) / neutrino[0]
        columns[f"cos_{name}"] = np.clip(along / np.where(size > 0, size, 1), -1, 1)
    return columns
