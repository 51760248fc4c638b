"""A far detector's expected counts, and their likelihood."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from nfconstraint import sampling
from nfconstraint.adapters.prediction import Prediction
from nfconstraint.arrays import Floats, frozen
from nfconstraint.errors import InputError
from nfconstraint.files import PathLike
from nfconstraint.flow import Flow, as_flow
from nfconstraint.neutrino.comparison import Comparison, fit_three_ways, poisson_chi2
from nfconstraint.neutrino.far.flux import checked_edges
from nfconstraint.neutrino.far.link import Link
from nfconstraint.neutrino.far.oscillation import (
    DM2_RANGE,
    MEASURED,
    UNOSCILLATED,
    OscillationPoint,
)
from nfconstraint.neutrino.near import Histogram, Systematics
from nfconstraint.neutrino.simulation import T2K_BASELINE, Events, oscillation_phase
from nfconstraint.neutrino.simulation.derived import completed
from nfconstraint.neutrino.simulation.flux import BEAMS
from nfconstraint.parameters import as_floats
from nfconstraint.training import Target

EDGES = (*np.linspace(0.3, 1, 15).round(2), 1.1, 1.25, 1.5, 2, 3)
# Far more than any experiment has, so that the systematic uncertainties matter.
EXPOSURE = 3_000_000
# Events of one bin whose phases are this close, in radians, oscillate together. At the default
# Δm² that moves a survival probability by less than 1e-4, and the error grows with its square.
PHASE_STEP = 0.03
START_GRID = 400


class FarDetector:
    """Muon events in bins of measured energy, for each beam mode. The simulation is taken as exact.

    Args:
        systematics: The near detector's. Here they act through the far flux parameters.
        events: Selected events before oscillation, as from `far_events`: with `E_reco`, `E_nu`,
            `pdg_nu` and the dials' columns. Those outside the `edges` are not counted.
        exposure: The events expected in all bins without oscillation. None leaves the weights.
    """

    def __init__(
        self,
        systematics: Systematics,
        events: Events,
        exposure: float | None = EXPOSURE,
        edges: ArrayLike = EDGES,
        baseline: float = T2K_BASELINE,
    ) -> None:
        if not (0 < baseline < np.inf and (exposure is None or 0 < exposure < np.inf)):
            raise InputError("the exposure and the baseline must be positive numbers")
        self.systematics, self.baseline = systematics, baseline
        self.edges = edges = frozen(checked_edges(edges))
        energy = events["E_reco"]
        events = completed(events).select(
            (energy >= edges[0]) & (energy < edges[-1]) & (events.each_weight > 0)
        )
        if not len(events):
            raise InputError(f"no event has an E_reco from {edges[0]:g} to {edges[-1]:g} GeV")
        if exposure is not None:
            events = events.with_weights(events.each_weight * exposure / events.total)
        flux_names = np.array(systematics.flux.names)[
            np.unique(systematics.flux.index(events, "sk"))
        ]
        self._needed = [*flux_names.tolist(), *(dial.name for dial in systematics.dials)]
        self.beams = tuple(beam for beam, pdg in BEAMS.items() if (events["pdg_nu"] == pdg).any())
        self.shape = len(self.beams), len(edges) - 1
        """Of the counts: a row for each of `beams`."""

        bins = np.searchsorted(edges, events["E_reco"], "right") - 1
        bins += self.shape[1] * (events["pdg_nu"] != BEAMS[self.beams[0]])
        # A cell holds the events of one bin and one step of the phase. Its energy is their harmonic
        # mean, and `_bins` adds the cells up.
        steps = oscillation_phase(events["E_nu"], OscillationPoint().dm2, baseline) // PHASE_STEP
        size = np.prod(self.shape)
        keys, cells = np.unique(steps.astype(np.intp) * size + bins, return_inverse=True)
        self._cells = Histogram(systematics, events, cells, len(keys), "sk")
        self._energies = self._cells.nominal / np.bincount(
            cells, events.each_weight / events["E_nu"]
        )
        places = keys % size, np.arange(len(keys))
        self._bins = sparse.csr_array((np.ones(len(keys)), places), shape=(size, len(keys)))

    def rates(self, x: Any, oscillation: OscillationPoint = UNOSCILLATED) -> Floats:
        """The expected counts at one point of the systematic parameters, or at each row."""
        return self._folded(self._cells.rates(x), oscillation)

    def pseudo_data(self, oscillation: OscillationPoint, seed: sampling.Seed = None) -> Floats:
        """Poisson counts, with the systematic parameters at their nominal values."""
        expected = self.rates(self.systematics.nominal, oscillation)
        return sampling.generator(seed).poisson(expected).astype(float)

    def predict(
        self,
        flow: Flow | PathLike,
        oscillation: OscillationPoint = UNOSCILLATED,
        count: int = 10_000,
        seed: sampling.Seed = None,
    ) -> Prediction:
        """The expected counts over throws of the near detector's flow."""
        return self._link(flow).predict(lambda x: self.rates(x, oscillation), count, seed)

    def target(self, counts: ArrayLike, flow: Flow | PathLike) -> Target:
        """The Poisson χ² of `counts` over sin²2θ, Δm² and the systematic parameters.

        It holds no prior on the flow's parameters. Far flux parameters that the flow lacks have
        their prior given the flow's.
        """
        counts, link = self._checked(counts), self._link(flow)

        def chi2(values: Floats) -> tuple[Floats, Floats]:
            oscillation, x = OscillationPoint(*values[:2]), values[2:]
            cells, jacobian = self._cells.jacobian(link.fill(x))
            survival = oscillation.survival(self._energies, self.baseline)
            expected = self._bins @ (cells * survival)
            ratio = np.divide(counts, expected, out=np.zeros_like(counts), where=expected > 0)
            pulls = 2 * (1 - ratio) @ self._bins
            prior, by_prior = link.chi2(x)
            by_oscillation = (pulls * cells) @ oscillation.slopes(self._energies, self.baseline)
            by_x = link.pick((pulls * survival) @ jacobian) + by_prior
            return poisson_chi2(counts, expected) + prior, np.append(by_oscillation, by_x)

        start = self._start(counts, self._cells.rates(link.fill(link.best_fit)))
        return Target(
            chi2=chi2,
            gradient=True,
            names=(*MEASURED, *link.names),
            start=np.append(start, link.best_fit),
            lower=np.append((0, DM2_RANGE[0]), link.pick(self.systematics.lower)),
            upper=np.append((1, DM2_RANGE[1]), link.pick(self.systematics.upper)),
        )

    def fit(self, counts: ArrayLike, near: Target, flow: Flow | PathLike) -> Comparison:
        """Measure sin²2θ and Δm² jointly with `near`, with its `flow`, and with its Gaussian."""
        flow = as_flow(flow)
        return fit_three_ways(self.target(counts, flow), near, flow, MEASURED)

    def _link(self, flow: Flow | PathLike) -> Link:
        return Link(as_flow(flow), self.systematics.prior, self._needed)

    def _folded(self, cells: Floats, oscillation: OscillationPoint) -> Floats:
        surviving = cells * oscillation.survival(self._energies, self.baseline)
        return (surviving @ self._bins.T).reshape(*cells.shape[:-1], *self.shape)

    def _start(self, counts: Floats, cells: Floats) -> tuple[float, float]:
        """The best of a coarse grid, since Δm² has a minimum for each further oscillation."""
        splittings = np.linspace(*DM2_RANGE, START_GRID)[1:-1]
        depths = np.linspace(0.05, 0.95, 19)
        whole = self._folded(cells, UNOSCILLATED).ravel()
        lost = whole - [self._folded(cells, OscillationPoint(1, own)).ravel() for own in splittings]
        chi2 = poisson_chi2(counts, whole - depths[:, None, None] * lost)
        depth, splitting = np.unravel_index(chi2.argmin(), chi2.shape)
        return depths[depth], splittings[splitting]

    def _checked(self, counts: ArrayLike) -> Floats:
        counts = as_floats(counts, "the counts")
        if counts.shape != self.shape:
            raise InputError(f"the counts must have shape {self.shape}, not {counts.shape}")
        if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.any()):
            raise InputError("the counts must be finite, not negative, and not all 0")
        if (counts.ravel()[self._bins.sum(axis=1) == 0] > 0).any():
            raise InputError("a bin has counts but no simulated event: use wider bins")
        return counts.ravel()
