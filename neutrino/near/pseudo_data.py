"""Interactions for the simulation, and independent ones that stand for data."""

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.neutrino.simulation import (
    Events,
    FluxRelease,
    concatenate,
    generate_interactions,
)
from nfconstraint.neutrino.simulation.flux import BEAMS


def generate(interactions: int, rng: np.random.Generator, release: FluxRelease | None) -> Events:
    """Half of them in each beam mode."""
    parts = []
    for beam, neutrino in BEAMS.items():
        flux = release.flux("nd280", beam) if release else None
        seed = int(rng.integers(2**63))
        parts.append(generate_interactions(interactions // 2, seed, flux, neutrino < 0))
    return concatenate(parts)


def halve(events: Events, rng: np.random.Generator) -> tuple[Events, Events]:
    """A simulation and unweighted pseudo-data with the same expectation, and no event in common."""
    if not events.total > 0:
        raise InputError("there is no event with a positive weight")
    simulation, data = events.split(len(events) // 2, seed=int(rng.integers(2**63)))
    if events.weights is None:
        return simulation, data
    # A sum of weights is not a Poisson count, so the data are kept or dropped by their weight.
    largest = events.weights.max()
    kept = rng.random(len(data)) * largest < data.each_weight
    simulation = simulation.with_weights(simulation.each_weight / largest)
    return simulation, data.select(kept).with_weights(None)
