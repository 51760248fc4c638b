"""The far detector's whole part in a study of a near-detector flow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nfconstraint import sampling
from nfconstraint.adapters.prediction import Prediction
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.files import PathLike
from nfconstraint.flow import Flow, as_flow
from nfconstraint.neutrino.comparison import Comparison
from nfconstraint.neutrino.far.detector import EXPOSURE, FarDetector
from nfconstraint.neutrino.far.flux import predict_far_flux
from nfconstraint.neutrino.far.link import FAR_PREFIX
from nfconstraint.neutrino.far.oscillation import UNOSCILLATED, OscillationPoint
from nfconstraint.neutrino.far.selection import far_events
from nfconstraint.neutrino.near import NearDetector
from nfconstraint.neutrino.simulation import FluxRelease, t2k_like_release

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FLUX_EDGES = np.linspace(0.2, 1.5, 27)
TRUTH = OscillationPoint()
STAGES = {"unoscillated": UNOSCILLATED, "oscillated": TRUTH}


@dataclass(frozen=True, eq=False)
class FarStudy:
    """What `study_far_detector` found."""

    detector: FarDetector
    counts: Floats
    """The pseudo-data, with the default `OscillationPoint`."""
    comparison: Comparison
    flux: Mapping[str, Mapping[str, Prediction]]
    """By beam mode, and then "unoscillated" or "oscillated", in the bins `FLUX_EDGES`."""
    rates: Mapping[str, Prediction]
    """By "unoscillated" or "oscillated", with a row for each beam mode."""

    @property
    def numbers(self) -> dict[str, Any]:
        """For JSON."""
        return {
            "events": int(self.counts.sum()),
            "truth": vars(TRUTH),
            "fits": self.comparison.numbers,
            "flux": {beam: _bands(own, FLUX_EDGES) for beam, own in self.flux.items()},
            "rates": {"beams": self.detector.beams} | _bands(self.rates, self.detector.edges),
        }

    def figures(self) -> dict[str, "Figure"]:
        from nfconstraint.neutrino.comparison.figures import plot_fits
        from nfconstraint.neutrino.far.figures import plot_flux, plot_rates

        return {
            "far_flux": plot_flux(FLUX_EDGES, self.flux),
            "far_rates": plot_rates(self.detector, self.rates, self.counts),
            "far_fit": plot_fits(self.comparison),
        }


def study_far_detector(
    near: NearDetector,
    flow: Flow | PathLike,
    seed: sampling.Seed = 1,
    release: FluxRelease | None = None,
    interactions: Any = 400_000,
    exposure: float = EXPOSURE,
    throws: int = 10_000,
) -> FarStudy:
    """Predict the far flux and counts from `flow`, and fit pseudo-data three ways.

    `release` is the one that `near` was built with. `interactions` is as for `far_events`.
    """
    flow, rng = as_flow(flow), sampling.generator(seed)
    if release is None and any(name.startswith(FAR_PREFIX) for name in near.names):
        raise InputError("the near detector was built with a flux release: give it here too")
    far = FarDetector(near.systematics, far_events(interactions, rng, release), exposure)
    counts = far.pseudo_data(TRUTH, rng)
    comparison = far.fit(counts, near.target(), flow)
    options: dict[str, Any] = {"parameters": near.systematics.flux, "count": throws, "seed": rng}
    release = release or t2k_like_release()
    flux = {
        beam: {
            stage: predict_far_flux(flow, release, FLUX_EDGES, beam, None, own, **options)
            for stage, own in STAGES.items()
        }
        for beam in far.beams
    }
    rates = {stage: far.predict(flow, own, throws, rng) for stage, own in STAGES.items()}
    return FarStudy(far, counts, comparison, flux, rates)


def _bands(predictions: Mapping[str, Prediction], edges: Floats) -> dict[str, Any]:
    return {"edges": edges.tolist()} | {
        stage: {"median": own.median.tolist(), "band": np.array(own.band()).tolist()}
        for stage, own in predictions.items()
    }
