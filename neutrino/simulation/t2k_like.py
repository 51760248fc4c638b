"""A stand-in for T2K's flux release, from formulas, so that nothing needs downloading."""

from functools import cache
from itertools import product

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.neutrino.simulation.flux import (
    BEAMS,
    DETECTORS,
    FLAVOURS,
    Flux,
    FluxRelease,
    flux_key,
)

# Bins so fine that the flux is smooth.
EDGES = np.append(np.arange(0, 1.2, 0.002), np.geomspace(1.2, 30, 400))
# The main flavour's flux per cm² and 1e21 protons on target, and its peak's place and width.
TOTALS = {"nd280": 1.9e13, "sk": 1.2e7}
PEAKS = {"nd280": (0.63, 0.125), "sk": (0.635, 0.105)}
ANTINEUTRINO_BEAM = 0.8
# For the main flavour, its antiparticle, and the two electron flavours likewise.
SHARES = (1, 0.08, 0.011, 0.002)
BINNINGS = (
    (0, 0.4, 0.5, 0.6, 0.7, 1, 1.5, 2.5, 3.5, 5, 7, 30),
    (0, 0.7, 1, 1.5, 2.5, 30),
    (0, 0.5, 0.7, 0.8, 1.5, 2.5, 4, 30),
    (0, 2.5, 30),
)
# Between weights that differ only in their detector, their beam, or their flavour.
CORRELATIONS = (0.97, 0.8, 0.7)


@cache
def t2k_like_flux(
    detector: str = "nd280", beam: str = "numode", flavour: str | None = None
) -> Flux:
    """An off-axis flux that peaks at 0.6 GeV. No `flavour` means the beam's main one."""
    role = _role(*flux_key(detector, beam, flavour).split("_")[1:])
    energy = (EDGES[1:] + EDGES[:-1]) / 2
    x = energy / 0.6
    if role:
        shape = x / (1 + x**2) ** 1.6 * np.exp(-energy / 8)
    else:
        shape = 0.66 * _bump(energy, *PEAKS[detector]) + 0.43 * _bump(energy, 0.44, 0.17)
        shape += 0.15 * x / (1 + x**3) * np.exp(-energy / 10)
    total = TOTALS[detector] * SHARES[role] * (ANTINEUTRINO_BEAM if beam == "anumode" else 1)
    return Flux(EDGES, total * shape / (shape @ np.diff(EDGES)))


@cache
def t2k_like_release() -> FluxRelease:
    """With the names and bins of the T2K release, errors of 5% to 12%, and smooth correlations."""
    keys = list(product(DETECTORS, BEAMS, FLAVOURS))
    binnings = {key: np.array(BINNINGS[_role(*key[1:])]) for key in keys}
    labels = np.array([key for key, edges in binnings.items() for _ in edges[1:]])
    centres = np.concatenate([(edges[1:] + edges[:-1]) / 2 for edges in binnings.values()])
    position = np.log(centres / 0.6)
    correlation = 0.25 + 0.75 * np.exp(-abs(position - position[:, None]) / 1.2)
    for label, between in zip(labels.T, CORRELATIONS, strict=True):
        correlation *= np.where(label == label[:, None], 1, between)
    errors = 0.05 + 0.02 * abs(position)
    return FluxRelease(
        {flux_key(*key): t2k_like_flux(*key) for key in keys},
        {flux_key(*key): edges for key, edges in binnings.items()},
        correlation * np.outer(errors, errors),
    )


def _role(beam: str, flavour: str) -> int:
    """The position in `SHARES`: the antineutrino beam swaps particles and antiparticles."""
    return FLAVOURS.index(flavour) ^ (beam == "anumode")


def _bump(energy: Floats, centre: float, width: float) -> Floats:
    return np.exp(-0.5 * ((energy - centre) / width) ** 2)
