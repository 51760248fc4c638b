"""The far detector's figures."""

from collections.abc import Mapping

import numpy as np

from nfconstraint.errors import needs_extra

with needs_extra("train"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

from nfconstraint.adapters.prediction import Prediction
from nfconstraint.arrays import Floats
from nfconstraint.neutrino.far.comparison import FLOW, GAUSSIAN, JOINT, STATISTICS, WAYS, Comparison
from nfconstraint.neutrino.far.detector import FarDetector
from nfconstraint.neutrino.far.profiles import SIGMAS, Measurement

# The exact curve is wide and pale, to show under the flow's.
STYLES = {
    JOINT: ("#a8a8a8", 6, "-"),
    FLOW: ("#0072b2", 1.8, "-"),
    GAUSSIAN: ("#d55e00", 1.8, "--"),
    STATISTICS: ("#333333", 1.2, ":"),
}
BAND_COLOURS = ("#0072b2", "#009e73")
LABELS = {
    "sin2_2theta": (r"$\sin^2 2\theta$", 1),
    "sin2_2theta13": (r"$\sin^2 2\theta_{13}$", 1),
    "dm2": (r"$\Delta m^2$ ($10^{-3}$ eV$^2$)", 1e3),
}
BEAM_TITLES = {"numode": "Neutrino beam", "anumode": "Antineutrino beam"}


def fit(comparison: Comparison) -> Figure:
    """Each measured parameter's profiles, above its intervals."""
    figure, panels = _panels(len(comparison.fits))
    for (above, below), (name, fits) in zip(panels, comparison.fits.items(), strict=True):
        draw_profiles(above, name, fits)
        draw_intervals(below, name, fits)
        above.set(xlabel="", title=f"Systematics widen it by {comparison.widening(name):.0%}")
    return figure


def flux(edges: Floats, predictions: Mapping[str, Mapping[str, Prediction]]) -> Figure:
    """`predictions` of `predict_far_flux`, by beam mode and then by their label."""
    figure, panels = _panels(len(predictions))
    for pair, (beam, own) in zip(panels, predictions.items(), strict=True):
        _draw_bands(pair, edges, {label: _band(one) for label, one in own.items()})
        pair[0].set(title=BEAM_TITLES[beam], ylabel=r"Far flux / (cm$^2$ GeV $10^{21}$ POT)")
        pair[1].set_xlabel("True neutrino energy (GeV)")
    return figure


def rates(
    detector: FarDetector, predictions: Mapping[str, Prediction], counts: Floats | None = None
) -> Figure:
    """`predictions` of `detector.predict` by their label, and perhaps the observed `counts`."""
    figure, panels = _panels(len(detector.beams))
    edges, widths = detector.edges, np.diff(detector.edges)
    for row, (pair, beam) in enumerate(zip(panels, detector.beams, strict=True)):
        if counts is not None:
            values, errors = counts[row] / widths, np.sqrt(counts[row]) / widths
            pair[0].errorbar(edges[:-1] + widths / 2, values, errors, fmt="k.", label="Data")
        _draw_bands(pair, edges, {label: _band(one)[:, row] for label, one in predictions.items()})
        pair[0].set(title=BEAM_TITLES[beam], ylabel="Far-detector events / GeV")
        pair[1].set_xlabel("Measured neutrino energy (GeV)")
    return figure


def draw_profiles(axes: Axes, name: str, fits: Mapping[str, Measurement]) -> None:
    scale = _label(axes, name)
    for sigma in SIGMAS:
        axes.axhline(sigma**2, color="0.8", linewidth=0.8)
    for way, own in fits.items():
        colour, width, dashes = STYLES[way]
        axes.plot(scale * own.scan, own.delta_chi2, dashes, c=colour, lw=width, label=WAYS[way])
    axes.set(ylabel=r"$\Delta\chi^2$", ylim=(0, 10))
    axes.legend(loc="upper center", ncols=2, fontsize="small")


def draw_intervals(axes: Axes, name: str, fits: Mapping[str, Measurement]) -> None:
    scale = _label(axes, name)
    for end in fits[JOINT].intervals.flat:
        axes.axvline(scale * end, color="0.8", linewidth=0.8, zorder=0)
    for row, (way, own) in enumerate(fits.items()):
        ends = scale * own.intervals.T
        axes.hlines([row] * len(SIGMAS), *ends, color=STYLES[way][0], linewidth=[9, 2.5])
        axes.plot(scale * own.best, row, "o", color="black", markerfacecolor="white")
    axes.set_yticks(range(len(fits)), [WAYS[way] for way in fits])
    axes.set_ylim(len(fits) - 0.5, -0.5)


def _label(axes: Axes, name: str) -> float:
    """Name the x axis, and give the factor to its unit."""
    label, scale = LABELS.get(name, (name, 1))
    axes.set_xlabel(label, parse_math=name in LABELS)
    axes.locator_params("x", nbins=5)
    return scale


def _panels(count: int) -> tuple[Figure, list[list[Axes]]]:
    figure = Figure(figsize=(6 * count, 5.5), dpi=130, layout="constrained")
    grid = figure.subplots(2, count, sharex="col", squeeze=False, height_ratios=(2, 1))
    return figure, grid.T.tolist()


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
        lower, upper = 100 * ((band[1:] - band[0]) / np.where(band[0] > 0, band[0], 1))
        below.stairs(upper, edges, baseline=lower, fill=True, color=colour, alpha=0.3)
    above.set_ylim(bottom=0)
    above.legend()
    below.use_sticky_edges = False
    below.set_ylabel("1σ band (%)")
