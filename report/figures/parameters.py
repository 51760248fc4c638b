"""Figures of the parameters."""

import itertools
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import ndimage

from nfconstraint.arrays import Floats
from nfconstraint.report.comparison import MEAN, WIDTH
from nfconstraint.report.figures import style
from nfconstraint.report.figures.style import FILL, FLOW, GAUSSIAN, TEXT, shortened
from nfconstraint.report.sample import Sample, width_difference

if TYPE_CHECKING:
    from nfconstraint.report.result import Report

CORNER, GRID = 5, 48
NAMED = 30
"""Up to this many parameters, the overview names them all."""


def overview(report: "Report") -> Figure:
    reference, names = report.reference, report.flow.names
    assert reference is not None
    figure = Figure(figsize=(style.WIDTH, 5.5), layout="constrained")
    means, widths = figure.subplots(2, sharex=True)
    positions, size = np.arange(len(names)), 5 if len(names) <= NAMED else 2.5
    for sample, look, marker in (report.gaussian_throws, GAUSSIAN, "x"), (report.throws, FLOW, "o"):
        look = look | {"linestyle": "", "marker": marker, "markersize": size}
        scale = (sample.std + reference.std) / 2
        means.plot(positions, (sample.mean - reference.mean) / scale, **look)
        widths.plot(positions, 100 * width_difference(sample, reference), **look)
    for axes, harmless in (means, MEAN.harmless), (widths, 100 * WIDTH.harmless):
        axes.axhspan(-harmless, harmless, color="#e4f1e4", zorder=0, label="Too small to matter")
        axes.axhline(0, linewidth=0.8, **style.REFERENCE)
    means.set_ylabel("Mean − reference (σ)")
    widths.set_ylabel("Δσ/σ̄ to reference (%)")
    named = positions[:: -(-len(names) // NAMED)]
    labels = [shortened(names[i], 22) for i in named]
    widths.set_xticks(named, labels, rotation=50, ha="right", rotation_mode="anchor", **TEXT)
    return style.add_legend(figure)


def marginals(report: "Report") -> Figure:
    figure, panels = style.panels(len(report.shown), 4, 2.2)
    for axes, i in zip(panels, report.shown, strict=True):
        _marginal(axes, report, i, _span(report, i))
        axes.set_xlabel(shortened(report.flow.names[i], 26), **TEXT)
    return style.add_legend(figure)


def corner(report: "Report") -> Figure:
    shown = report.shown[:CORNER]
    spans, size = [_span(report, i) for i in shown], len(shown)
    figure = Figure(figsize=(max(7, 2 * size),) * 2, layout="constrained")
    grid = figure.add_gridspec(size, size)
    for column, row in itertools.combinations_with_replacement(range(size), 2):
        axes = figure.add_subplot(grid[row, column], xlim=spans[column])
        axes.xaxis.set_major_locator(MaxNLocator(3))
        if row == column:
            _marginal(axes, report, shown[row], spans[row])
        else:
            _joint(axes, report, [shown[column], shown[row]], [spans[column], spans[row]])
            axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.tick_params(labelbottom=row == size - 1, labelleft=column == 0)
        if row == size - 1:
            axes.set_xlabel(shortened(report.flow.names[shown[column]], 20), **TEXT)
        if column == 0 < row:
            axes.set_ylabel(shortened(report.flow.names[shown[row]], 20), **TEXT)
    return style.add_legend(figure)


def _span(report: "Report", i: int) -> tuple[float, float]:
    return style.span([sample for sample, _ in style.samples(report)], i)


def _marginal(axes: Axes, report: "Report", i: int, span: tuple[float, float]) -> None:
    for sample, look in style.samples(report):
        is_reference = sample is report.reference
        worth = report.chain.effective[i] if is_reference and report.chain else sample.worth
        bins = int(np.clip(1.5 * worth ** (1 / 3), 15, 60))
        shares, edges = np.histogram(sample.points[:, i], bins, span, weights=sample.weights)
        density = shares / np.diff(edges)
        if is_reference:
            axes.stairs(density, edges, fill=True, facecolor=FILL, label=look["label"])
        else:
            axes.plot((edges[1:] + edges[:-1]) / 2, density, **look)
    axes.set(yticks=[], xlim=span, ylim=(0, None))


def _joint(axes: Axes, report: "Report", pair: list[int], spans: list[tuple[float, float]]) -> None:
    edges = [np.linspace(low, high, GRID + 1) for low, high in spans]
    centres = [(own[1:] + own[:-1]) / 2 for own in edges]
    for sample, look in style.samples(report):
        shares = np.histogramdd(sample.points[:, pair], edges, weights=sample.weights)[0].T
        if not shares.any():
            continue
        if sample is report.throws:
            norm = LogNorm(shares.max() / 1000, 20 * shares.max())
            axes.pcolormesh(*edges, shares, cmap="Blues", norm=norm, rasterized=True)
        smooth = ndimage.gaussian_filter(shares, _smoothing(report))
        lines = {"colors": look["color"], "linestyles": look.get("linestyle", "-")}
        axes.contour(*centres, smooth, _levels(smooth), linewidths=1.1, **lines)
    axes.set_ylim(spans[1])


def _smoothing(report: "Report") -> float:
    """In cells. It is the same for all samples, since it widens their contours."""
    reference: Sample = report.reference or report.throws
    worth = report.chain.effective.min() if report.chain else reference.worth
    return float(np.clip(5 * worth ** (-1 / 6), 0.7, 1.6))


def _levels(shares: Floats) -> Floats:
    """Those within which 95% and 68% of the mass lie."""
    rising = np.sort(shares, axis=None)
    return np.unique(rising[np.searchsorted(np.cumsum(rising) / rising.sum(), [0.05, 0.32])])
