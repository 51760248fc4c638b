"""The analysis bins: slices of the muon's momentum, each cut in its angle."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nfconstraint.arrays import Floats, frozen
from nfconstraint.neutrino.simulation import Events
from nfconstraint.neutrino.simulation.columns import check_cosine, check_gev
from nfconstraint.sampling import checked_count

# The Barlow-Beeston lite term takes a bin's simulated rate to be Gaussian.
MIN_EVENTS = 50


def equal_cuts(values: Floats, bins: int) -> Floats:
    """The inner edges of up to `bins` equally filled bins. Ties leave fewer, and none empty."""
    levels = np.arange(1, checked_count(bins, "bins", least=1)) / bins
    cuts = np.unique(np.quantile(values, levels, method="higher"))
    return cuts[cuts > values.min()]


@dataclass(frozen=True, eq=False)
class Grid:
    """One sample's bins, as inner edges: the outermost bins have no end."""

    momentum_cuts: Floats
    cos_cuts: tuple[Floats, ...]
    """For each slice of momentum."""

    @classmethod
    def equally_filled(cls, p: Floats, cos: Floats, bins: float) -> "Grid":
        angles = max(1, int(np.sqrt(bins)))
        cuts = equal_cuts(p, max(1, round(bins / angles)))
        slices = np.searchsorted(cuts, p, "right")
        return cls(cuts, tuple(equal_cuts(cos[slices == i], angles) for i in range(len(cuts) + 1)))

    def __len__(self) -> int:
        return sum(len(cuts) + 1 for cuts in self.cos_cuts)

    def index(self, p: Floats, cos: Floats) -> NDArray[np.intp]:
        slices = np.searchsorted(self.momentum_cuts, p, "right")
        index, first = np.empty(len(p), np.intp), 0
        for i, cuts in enumerate(self.cos_cuts):
            inside = slices == i
            index[inside] = first + np.searchsorted(cuts, cos[inside], "right")
            first += len(cuts) + 1
        return index


@dataclass(frozen=True, eq=False)
class Binning:
    """A grid for each sample, for events from `Detector.observe`."""

    grids: dict[int, Grid]

    @classmethod
    def for_events(cls, events: Events, bins: int = 1400) -> "Binning":
        """About `bins` equally filled bins, or fewer if they would hold under about 50 events."""
        per_bin = max(len(events) / checked_count(bins, "bins", least=1), MIN_EVENTS)
        grids = {}
        for sample in np.unique(events["sample"]):
            p, cos = _muons(events, events["sample"] == sample)
            grids[int(sample)] = Grid.equally_filled(p, cos, len(p) / per_bin)
        return cls(grids)

    def __len__(self) -> int:
        return sum(map(len, self.grids.values()))

    def index(self, events: Events) -> NDArray[np.intp]:
        """Each event's bin, or -1 if its sample has no grid."""
        # The outermost bins have no end, so they would take any mistake.
        check_gev("p_reco", events["p_reco"])
        check_cosine("cos_reco", events["cos_reco"])
        index, first = np.full(len(events), -1), 0
        for sample, grid in self.grids.items():
            inside = events["sample"] == sample
            index[inside] = first + grid.index(*_muons(events, inside))
            first += len(grid)
        return index

    def count(self, events: Events) -> Floats:
        """The sum of the events' weights in each bin."""
        return frozen(np.bincount(self.index(events) + 1, events.each_weight, len(self) + 1)[1:])


def _muons(events: Events, chosen: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    return events["p_reco"][chosen], events["cos_reco"][chosen]
