"""A simplified water-Cherenkov detector: it keeps single muon rings, and infers their energy."""

from typing import Any

import numpy as np

from nfconstraint import sampling
from nfconstraint.errors import InputError
from nfconstraint.neutrino.near import pseudo_data
from nfconstraint.neutrino.simulation import Events, FluxRelease, as_events, t2k_like_release
from nfconstraint.neutrino.simulation.derived import completed
from nfconstraint.neutrino.simulation.flux import BEAMS
from nfconstraint.neutrino.simulation.kinematics import elastic_energy

MUON_THRESHOLD, PION_THRESHOLD = 0.2, 0.16  # GeV
MOMENTUM_RESOLUTION = 0.03


def far_events(
    interactions: Any = 400_000, seed: sampling.Seed = 1, release: FluxRelease | None = None
) -> Events:
    """Selected far-detector events before oscillation, with their measured energy `E_reco`.

    `interactions` is a number to generate, or events or a file. Either way they follow the near
    detector's flux, and are weighted by the far flux over the near one.
    """
    rng = sampling.generator(seed)
    if np.isscalar(interactions) and not isinstance(interactions, str):
        count = sampling.checked_count(interactions, "interactions", least=2)
        interactions = pseudo_data.generate(count, rng, release)
    events = _single_rings(completed(as_events(interactions)))
    release, ratio = release or t2k_like_release(), np.zeros(len(events))
    for beam, neutrino in BEAMS.items():
        if (own := events["pdg_nu"] == neutrino).any():
            far, near = (release.flux(at, beam)(events["E_nu"][own]) for at in ("sk", "nd280"))
            ratio[own] = np.divide(far, near, out=np.zeros_like(far), where=near > 0)
    p_reco = events["p_mu"] * rng.normal(1, MOMENTUM_RESOLUTION, len(events))
    measured = np.maximum(elastic_energy(p_reco, events["cos_theta_mu"]), 0)
    return events.with_columns(E_reco=measured).with_weights(events.each_weight * ratio)


def _single_rings(events: Events) -> Events:
    if "p_pion_1" in events:
        no_pion = f"p_pion_1 < {PION_THRESHOLD}"
    elif "flagCC0pi" in events:
        no_pion = "flagCC0pi"
    else:
        raise InputError("the far detector vetoes pions, so the events need p_pion_1 or flagCC0pi")
    return events.select(f"abs(pdg_lepton) == 13 and p_mu > {MUON_THRESHOLD} and {no_pion}")
