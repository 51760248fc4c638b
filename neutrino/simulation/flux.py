"""Neutrino fluxes, and a release of them with its uncertainties."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nfconstraint.arrays import Floats, frozen
from nfconstraint.errors import InputError
from nfconstraint.flow import Flow
from nfconstraint.neutrino.simulation.columns import MAX_MEDIAN_GEV
from nfconstraint.parameters import as_floats, quote_names

DETECTORS = ("nd280", "sk")
BEAMS = {"numode": 14, "anumode": -14}
"""The beam modes, each with the PDG code of its main neutrino."""
FLAVOURS = ("numu", "numub", "nue", "nueb")
MAIN_FLAVOUR = {"numode": "numu", "anumode": "numub"}


class Flux:
    """A histogram in GeV. `density` is per GeV, and not each bin's content."""

    def __init__(self, edges: ArrayLike, density: ArrayLike) -> None:
        self.edges = frozen(as_floats(edges, "the flux's edges"))
        self.density = frozen(as_floats(density, "the flux"))
        if self.density.ndim != 1 or self.edges.shape != (self.density.size + 1,):
            raise InputError("a flux is a list of values, with one more edge than it has values")
        if not (self.edges[0] >= 0 and (np.diff(self.edges) > 0).all() and self.edges[-1] < np.inf):
            raise InputError("a flux's edges must rise, from 0 or more to a finite energy")
        self._cumulative = np.append(0, np.cumsum(self.density * np.diff(self.edges)))
        if (self.density < 0).any() or not 0 < self.total < np.inf:
            raise InputError("a flux must be finite, nowhere negative and somewhere positive")
        if (median := self.quantile(0.5)) > MAX_MEDIAN_GEV:
            raise InputError(f"the flux's median energy is {median:.4g}: give GeV, not MeV")

    @property
    def centres(self) -> Floats:
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def total(self) -> float:
        return float(self._cumulative[-1])

    def __call__(self, energy: ArrayLike) -> Floats:
        """The flux per GeV, which is 0 outside the edges."""
        bins = np.searchsorted(self.edges, as_floats(energy, "the energies"), side="right")
        return np.pad(self.density, 1)[bins]

    def integrals(self, edges: ArrayLike) -> Floats:
        """The flux in each bin of another binning."""
        return np.diff(np.interp(as_floats(edges, "the edges"), self.edges, self._cumulative))

    def quantile(self, share: Any) -> Any:
        """The energy below which this share of the flux lies."""
        return np.interp(share * self.total, self._cumulative, self.edges)

    def between(self, low: float, high: float) -> "Flux":
        edges = np.unique(np.clip(self.edges, low, high))
        if not low < high or not self.integrals([low, high])[0] > 0:
            raise InputError(f"there is no flux from {low} to {high} GeV")
        return Flux(edges, self((edges[1:] + edges[:-1]) / 2))


def flux_key(detector: str, beam: str, flavour: str | None) -> str:
    """Such as "sk_numode_numu". No `flavour` means the beam's main one."""
    flavour = flavour or MAIN_FLAVOUR.get(beam, "")
    for value, choices in ((detector, DETECTORS), (beam, BEAMS), (flavour, FLAVOURS)):
        if value not in choices:
            raise InputError(f"{value!r} is not one of {quote_names(choices)}")
    return f"{detector}_{beam}_{flavour}"


class FluxRelease:
    """Fluxes at both detectors, and the covariance of their weights in coarse energy bins.

    Both mappings are by `flux_key`, and `binnings` is in the order of the covariance.
    """

    def __init__(
        self, fluxes: Mapping[str, Flux], binnings: Mapping[str, ArrayLike], covariance: ArrayLike
    ) -> None:
        self._fluxes = dict(fluxes)
        self._binnings = {key: frozen(edges) for key, edges in binnings.items()}
        self.names = tuple(
            f"{key}_{i}" for key, edges in self._binnings.items() for i in range(len(edges) - 1)
        )
        self.covariance = frozen(covariance)
        """Fractional: every weight's central value is 1."""

    def flux(self, detector: str, beam: str, flavour: str | None = None) -> Flux:
        """Unoscillated, per cm², GeV and 1e21 protons on target."""
        if (key := flux_key(detector, beam, flavour)) not in self._fluxes:
            raise InputError(
                f"the flux files hold no {key} flux, only {quote_names(self._fluxes)}: "
                "give the files for both detectors, in each beam mode that is used"
            )
        return self._fluxes[key]

    def edges(self, detector: str, beam: str, flavour: str | None = None) -> Floats:
        """Of the bins that have a weight each."""
        return self._binnings[flux_key(detector, beam, flavour)]

    def parameters(
        self, detector: str, beam: str | None = None, flavour: str | None = None
    ) -> tuple[str, ...]:
        """The names of one flux's weights or, without a `beam`, of all the detector's."""
        key = flux_key(detector, beam or "numode", flavour)
        start = f"{key if beam else detector}_"
        return tuple(name for name in self.names if name.startswith(start))

    def bins(self, detector: str, beam: str, flavour: str | None = None) -> tuple[int, Floats]:
        """The position in `names` of a flux's first weight, and the energies between its bins."""
        first = self.names.index(self.parameters(detector, beam, flavour)[0])
        return first, self.edges(detector, beam, flavour)[1:-1]

    def prior(self) -> Flow:
        return Flow.from_gaussian(np.ones(len(self.names)), self.covariance, self.names)
