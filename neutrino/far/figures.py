"""Figures of the far detector's predictions."""

from collections.abc import Mapping

import numpy as np

from nfconstraint.adapters.prediction import Prediction
from nfconstraint.arrays import Floats
from nfconstraint.neutrino.far.detector import FarDetector
from nfconstraint.neutrino.plotting import BLUE, GREEN, Axes, Figure, two_rows

BAND_COLOURS = (BLUE, GREEN)
BEAM_TITLES = {"numode": "Neutrino beam", "anumode": "Antineutrino beam"}


def plot_flux(edges: Floats, predictions: Mapping[str, Mapping[str, Prediction]]) -> Figure:
    """`predictions` of `predict_far_flux`, by beam mode and then by their label."""
    figure, panels = two_rows(len(predictions))
    for pair, (beam, own) in zip(panels, predictions.items(), strict=True):
        _draw_bands(pair, edges, {label: _band(one) for label, one in own.items()})
        pair[0].set(title=BEAM_TITLES[beam], ylabel=r"Far flux / (cm$^2$ GeV $10^{21}$ POT)")
        pair[1].set_xlabel("True neutrino energy (GeV)")
    return figure


def plot_rates(
    detector: FarDetector, predictions: Mapping[str, Prediction], counts: Floats | None = None
) -> Figure:
    """`predictions` of `detector.predict` by their label, and perhaps the observed `counts`."""
    figure, panels = two_rows(len(detector.beams))
    edges, widths = detector.edges, np.diff(detector.edges)
    for row, (pair, beam) in enumerate(zip(panels, detector.beams, strict=True)):
        if counts is not None:
            values, errors = counts[row] / widths, np.sqrt(counts[row]) / widths
            pair[0].errorbar(edges[:-1] + widths / 2, values, errors, fmt="k.", label="Data")
        _draw_bands(pair, edges, {label: _band(one)[:, row] for label, one in predictions.items()})
        pair[0].set(title=BEAM_TITLES[beam], ylabel="Far-detector events / GeV")
        pair[1].set_xlabel("Measured neutrino energy (GeV)")
    return figure


def _band(prediction: Prediction) -> Floats:
    return np.array([prediction.median, *prediction.band()])


def _draw_bands(pair: list[Axes], edges: Floats, bands: Mapping[str, Floats]) -> None:
    """Per GeV above, and as shares of the median below."""
    above, below = pair
    for i, (label, band) in enumerate(bands.items()):
        colour = BAND_COLOURS[i % len(BAND_COLOURS)]
        median, lower, upper = band / np.diff(edges)
        above.stairs(median, edges, baseline=None, color=colour, label=label.capitalize())
        above.stairs(upper, edges, baseline=lower, fill=True, color=colour, alpha=0.3)
        for side in 100 * (band[1:] - band[0]) / np.where(band[0] > 0, band[0], 1):
            below.stairs(side, edges, baseline=None, color=colour, linestyle=("-", "--")[i % 2])
    above.set_ylim(bottom=0)
    above.legend()
    below.axhline(0, color="0.8", linewidth=0.8)
    below.set_ylabel("1σ band (%)")
