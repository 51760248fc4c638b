"""The parameters that scale the flux in bins of true neutrino energy.

Every neutrino counts as the neutrino beam's, and every antineutrino as the other beam's.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.near.binning import equal_cuts
from nfconstraint.neutrino.simulation import Events, FluxRelease
from nfconstraint.neutrino.simulation.flux import BEAMS, DETECTORS

SIGMA = 0.03
# The share of a bin's variance that it has in common with its neighbours, the change in ln E over
# which that falls by e, and what is left of it between the beam modes.
SHARED, LOG_ENERGY_SCALE, BETWEEN_BEAMS = 0.9, 1.0, 0.5


@dataclass(frozen=True, eq=False)
class FluxParameters:
    """Each parameter multiplies the weight of the events in its bin, and has a prior mean of 1."""

    names: tuple[str, ...]
    covariance: Floats
    bins: Mapping[tuple[str, str], tuple[int, Floats]]
    """For a detector and a beam mode: its first parameter, and the energies between its bins."""

    @classmethod
    def in_energy_bins(cls, events: Events, bins: int = 50) -> "FluxParameters":
        """The paper's: equally filled bins for each beam mode, the same at both detectors."""
        names: list[str] = []
        layout: dict[tuple[str, str], tuple[int, Floats]] = {}
        centres, neutrinos = [], []
        for beam, neutrino in BEAMS.items():
            energies = events["E_nu"][events["pdg_nu"] == neutrino]
            if not len(energies):
                continue
            cuts = equal_cuts(energies, bins)
            count = len(cuts) + 1
            layout |= {(detector, beam): (len(names), cuts) for detector in DETECTORS}
            names += [f"flux_{beam}_{i}" for i in range(count)]
            centres.append(np.quantile(energies, (np.arange(count) + 0.5) / count))
            neutrinos += [neutrino] * count
        if not names:
            raise InputError("no event is from a muon neutrino or antineutrino (pdg_nu = ±14)")
        log_energy = np.log(np.concatenate(centres))
        shared = np.exp(-abs(log_energy[:, None] - log_energy) / LOG_ENERGY_SCALE)
        shared *= np.where(np.equal.outer(neutrinos, neutrinos), 1, BETWEEN_BEAMS)
        correlation = SHARED * shared + (1 - SHARED) * np.eye(len(names))
        return cls(tuple(names), SIGMA**2 * correlation, layout)

    @classmethod
    def from_release(cls, release: FluxRelease) -> "FluxParameters":
        """All of a release's. Those that scale no event are constrained through the covariance."""
        layout = {key: release.bins(*key) for key in product(DETECTORS, BEAMS)}
        return cls(release.names, release.covariance, layout)

    def index(self, events: Events, detector: str = "nd280") -> NDArray[np.intp]:
        """The position in `names` of each event's parameter. The outermost bins have no end."""
        if detector not in DETECTORS:
            raise InputError(f"the detector must be one of {DETECTORS}, not {detector!r}")
        index = np.full(len(events), -1)
        for (place, beam), (first, cuts) in self.bins.items():
            if place == detector:
                inside = events["pdg_nu"] == BEAMS[beam]
                index[inside] = first + np.searchsorted(cuts, events["E_nu"][inside], "right")
        if (index < 0).any():
            neutrino = events["pdg_nu"][index < 0][0]
            raise InputError(f"no flux parameter covers the events with pdg_nu = {neutrino:g}")
        return index
