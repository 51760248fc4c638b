"""Figures of the fits."""

from collections.abc import Mapping

from nfconstraint.neutrino.comparison.profiles import SIGMAS, Measurement
from nfconstraint.neutrino.comparison.three_ways import (
    FLOW,
    GAUSSIAN,
    JOINT,
    STATISTICS,
    WAYS,
    Comparison,
)
from nfconstraint.neutrino.plotting import BLUE, ORANGE, Axes, Figure, plain, two_rows

# The exact curve is wide and pale, to show under the flow's.
STYLES = {
    JOINT: ("#a8a8a8", 6, "-"),
    FLOW: (BLUE, 1.8, "-"),
    GAUSSIAN: (ORANGE, 1.8, "--"),
    STATISTICS: ("#333333", 1.2, ":"),
}
LABELS = {
    "sin2_2theta": (r"$\sin^2 2\theta$", 1),
    "sin2_2theta13": (r"$\sin^2 2\theta_{13}$", 1),
    "dm2": (r"$\Delta m^2$ ($10^{-3}$ eV$^2$)", 1e3),
}


def plot_fits(comparison: Comparison) -> Figure:
    """Each measured parameter's profiles, above its intervals."""
    figure, panels = two_rows(len(comparison.fits))
    for (above, below), (name, fits) in zip(panels, comparison.fits.items(), strict=True):
        draw_profiles(above, name, fits)
        draw_intervals(below, name, fits)
        above.set(
            xlabel="", title=f"Systematics widen the interval by {comparison.widening(name):.0%}"
        )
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
    off = {way: abs(own.errors_against(fits[JOINT])).max() for way, own in fits.items()}
    labels = [WAYS[way] + f"\noff by {off[way]:.3f}σ" * (way != JOINT) for way in fits]
    axes.set_yticks(range(len(fits)), labels, fontsize="small")
    axes.set_ylim(len(fits) - 0.5, -0.5)


def _label(axes: Axes, name: str) -> float:
    """Name the x axis, and give the factor to its unit."""
    label, scale = LABELS.get(name, (plain(name), 1))
    axes.set_xlabel(label)
    axes.locator_params("x", nbins=5)
    return scale
