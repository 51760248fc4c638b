"""Thresholds, the six samples, and the smearing of the muon."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.simulation import PIONS, Events
from nfconstraint.neutrino.simulation.derived import completed
from nfconstraint.sampling import Seed, generator

SAMPLES = tuple(
    f"{beam} CC {topology}" for beam in ("FHC", "RHC") for topology in ("0π", "1π", "other")
)
TOPOLOGY_FLAGS = ("flagCC0pi", "flagCC1pip", "flagCC1pim")

Resolution = Callable[[Floats, Floats], Floats]


def momentum_resolution(p: Floats, cos: Floats) -> Floats:
    """Scattering at low momentum and curvature at high, worse for steep tracks. In GeV."""
    return p * np.minimum(np.hypot(0.03, 0.08 * p) / np.sqrt(np.maximum(cos, 0.1)), 0.3)


def cos_resolution(p: Floats, cos: Floats) -> Floats:
    angle = np.minimum(np.hypot(0.01, 0.012 / p), 0.3)
    return np.hypot(np.sqrt(1 - cos**2) * angle, angle**2 / 2)


@dataclass(frozen=True)
class Detector:
    """A particle is seen if its true momentum, in GeV, and its cos θ are above the thresholds.

    The resolutions are standard deviations, as functions of the muon's true momentum and cos θ.
    """

    muon_threshold: float = 0.01
    pion_threshold: float = 0.2
    cos_threshold: float = 0.5
    momentum_resolution: Resolution = momentum_resolution
    cos_resolution: Resolution = cos_resolution

    def observe(self, events: Events, seed: Seed = None) -> Events:
        """The selected events, with `sample` (a place in `SAMPLES`), `p_reco` and `cos_reco`."""
        events = completed(events)
        neutrino, lepton = events["pdg_nu"], events["pdg_lepton"]
        muon = ((neutrino == 14) & (lepton == 13)) | ((neutrino == -14) & (lepton == -13))
        seen = (events["p_mu"] > self.muon_threshold) & (
            events["cos_theta_mu"] > self.cos_threshold
        )
        events = events.select(muon & seen & (events.each_weight > 0))
        p, cos = events["p_mu"], np.clip(events["cos_theta_mu"], -1, 1)
        rng = generator(seed)
        p_reco = rng.normal(p, self.momentum_resolution(p, cos))
        cos_reco = rng.normal(cos, self.cos_resolution(p, cos))
        return events.with_columns(
            sample=3 * (events["pdg_nu"] < 0) + np.minimum(self._pions(events), 2),
            p_reco=abs(p_reco),
            cos_reco=np.maximum(1 - abs(1 - cos_reco), -1),
        )

    def _pions(self, events: Events) -> NDArray[np.intp]:
        if "p_pion_1" in events:
            seen = [
                (events[f"p_pion_{i}"] > self.pion_threshold)
                & (events[f"cos_pion_{i}"] > self.cos_threshold)
                for i in range(1, PIONS + 1)
                if f"p_pion_{i}" in events
            ]
            return np.sum(seen, axis=0)
        if not all(flag in events for flag in TOPOLOGY_FLAGS):
            raise InputError(
                "the samples count charged pions, so the events need either p_pion_1, cos_pion_1 "
                f"and so on, or the flags {', '.join(TOPOLOGY_FLAGS)}"
            )
        none, positive, negative = (events[flag] != 0 for flag in TOPOLOGY_FLAGS)
        return np.select([none, positive | negative], [0, 1], 2)
