"""The paper's cross-check: a histogram of the simulation, interpolated (equations 35-39)."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import RegularGridInterpolator

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.density.sample import blocks
from nfconstraint.neutrino.oscillation.basis import EnergyBasis
from nfconstraint.neutrino.simulation import as_events
from nfconstraint.neutrino.simulation.events import as_names
from nfconstraint.sampling import checked_count

MAX_CELLS = 50_000_000
# Every cell gets this share of one simulated event, with the whole spectrum's energies. An event
# in an empty region then says as little as it can, where a density of zero would end the fit.
FLOOR = 1e-6


class HistogramDensity:
    """Stands in for a learned density in a `Component`.

    Each axis is cut into bins of equal content: `bins` for each observable, or one number for all,
    and `energy_bins`. Contents are interpolated linearly between the centres of the bins.
    """

    nuisances: tuple[str, ...] = ()

    def __init__(
        self,
        simulation: Any,
        observables: Sequence[str] = ("p_mu", "theta_mu"),
        *,
        energy: str = "E_nu",
        bins: int | Sequence[int] = 50,
        energy_bins: int = 100,
    ) -> None:
        self.observables, self.energy = tuple(as_names(observables)), energy
        events = as_events(simulation, names := (*self.observables, energy))
        sizes = [*(bins if isinstance(bins, Iterable) else [bins] * (len(names) - 1)), energy_bins]
        sizes = [checked_count(size, "a number of bins", least=2) for size in sizes]
        if len(sizes) != len(names) or np.prod(sizes, dtype=float) > MAX_CELLS:
            raise InputError(
                f"a histogram takes one number of bins for each observable, and has at most "
                f"{MAX_CELLS:,} cells; it was given {sizes} for {names}"
            )
        if not events.total:
            raise InputError("the simulation is empty")
        weights = events.each_weight / events.total
        cuts = [_cut(name, events[name], weights, n) for name, n in zip(names, sizes, strict=True)]
        *self._edges, _ = (edges for edges, _ in cuts)
        shape = tuple(len(edges) - 1 for edges, _ in cuts)
        cells = np.ravel_multi_index([places for _, places in cuts], shape)
        self._contents: Any = np.bincount(cells, weights, np.prod(shape)).reshape(shape)
        self._shares: Any = np.bincount(cuts[-1][1], weights)
        # The phase is linear in 1/E, so that is what to average in a bin.
        self._energies = self._shares / np.bincount(cuts[-1][1], weights / events[energy])
        self._contents = self._contents + FLOOR / len(events) * self._shares

    def spectrum(self) -> tuple[Floats, Floats]:
        return self._energies, self._shares

    def covers(self, x: Floats) -> NDArray[np.bool_]:
        """Data may lie a little beyond the most extreme simulated event, and get its bin."""
        lowest, highest = np.array([edges[[0, -1]] for edges in self._edges]).T
        margin = (highest - lowest) / 2
        return ((x >= lowest - margin) & (x <= highest + margin)).all(axis=1)

    def check(self, data: Any, excused: Any = False) -> None:
        x = as_events(data, self.observables).array(self.observables)
        if len(rows := np.flatnonzero(~(self.covers(x) | excused))):
            first = dict(zip(self.observables, x[rows[0]].tolist(), strict=True))
            raise InputError(
                f"{len(rows):,} events lie far outside the histogram, such as {first}. Check their "
                "units, and that the data have the simulation's cuts"
            )

    def moments(self, x: Floats, basis: EnergyBasis) -> Floats:
        """For each row of `x`, the integral of the joint density times each term of the basis."""
        terms = basis.moments(self._energies[:, None], np.ones(1))
        centres = [np.arange(len(edges) - 1) + 0.5 for edges in self._edges]
        interpolate = RegularGridInterpolator(centres, self._contents @ terms)
        places, volumes = np.empty_like(x), np.ones(len(x))
        for axis, edges in enumerate(self._edges):
            place = np.interp(x[:, axis], edges, np.arange(len(edges)))
            places[:, axis] = np.clip(place, 0.5, len(edges) - 1.5)
            volumes *= np.diff(edges)[places[:, axis].astype(int)]
        return np.concatenate([interpolate(block) for block in blocks(places)]) / volumes[:, None]


def _cut(name: str, values: Floats, weights: Floats, bins: int) -> tuple[Floats, NDArray[np.intp]]:
    """The edges of bins of equal weight, and each value's bin."""
    levels = np.linspace(0, 1, bins + 1)
    edges = np.unique(np.quantile(values, levels, weights=weights, method="inverted_cdf"))
    if len(edges) < 3:
        raise InputError(f"{name!r} has too few different values for a histogram")
    return edges, np.searchsorted(edges[1:-1], values, side="right")
