"""Figures of a prediction."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import ndimage

from nfconstraint.arrays import Floats
from nfconstraint.report.figures import style
from nfconstraint.report.figures.style import FILL, FLOW, GAUSSIAN, REFERENCE, TEXT
from nfconstraint.report.predictions import Bands
from nfconstraint.report.sample import Sample

MOST_VIOLINS, VIOLIN_BINS = 24, 60


def bands(found: Bands) -> Figure:
    figure = Figure(figsize=(style.WIDTH, 7.5), layout="constrained")
    top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=[3, 2.5, 2])
    edges, (unit, label) = found.edges, _relative(found)
    for sample, look in _samples(found):
        relative = (sample.mean - found.best_fit) / unit, sample.std / unit
        for axes, (mean, std) in (top, (sample.mean, sample.std)), (middle, relative):
            if sample is found.reference:
                fill = {"fill": True, "facecolor": FILL, "label": look["label"]}
                axes.stairs(mean + std, edges, baseline=mean - std, **fill)
                axes.stairs(mean, edges, baseline=None, color=look["color"], linewidth=1.5)
                continue
            for values, width in (mean, 1.5), (mean - std, 0.8), (mean + std, 0.8):
                axes.stairs(values, edges, baseline=None, linewidth=width, **look)
    if found.reference:
        noise = 100 * np.sqrt(1 / found.effective + 1 / len(found.flow)) / np.sqrt(2)
        bottom.stairs(noise, edges, baseline=-noise, fill=True, facecolor=FILL)
        for key, look in ("flow", FLOW), ("gaussian", GAUSSIAN):
            difference = 100 * found.width_difference(key)
            bottom.stairs(difference, edges, baseline=None, linewidth=1.5, **look)
    for axes in top, middle, bottom:
        axes.use_sticky_edges = False
    top.set_title(found.observable.title, **TEXT)
    top.set_ylabel(found.observable.y_label, **TEXT)
    middle.set_ylabel(label)
    bottom.set(ylabel="Δσ/σ̄ to reference (%)", xlim=edges[[0, -1]])
    bottom.set_xlabel(found.observable.x_label, **TEXT)
    if found.observable.edges is None:
        bottom.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return style.add_legend(figure)


def violins(found: Bands) -> Figure:
    figure = Figure(figsize=(style.WIDTH, 4.5), layout="constrained")
    axes, (unit, label) = figure.subplots(), _relative(found)
    chosen = np.arange(len(unit))[:: -(-len(unit) // MOST_VIOLINS)]
    centre, unit = found.best_fit[chosen], unit[chosen]
    drawn = [
        (sample.with_points((sample.points[:, chosen] - centre) / unit), look)
        for sample, look in _samples(found)
    ]
    for place in range(len(chosen)):
        _violin(axes, place, drawn)
    axes.axhline(0, color=GAUSSIAN["color"], linewidth=0.6, linestyle=":")
    edges = found.edges
    ticks = [
        f"{i}" if found.observable.edges is None else f"{edges[i]:.3g}–{edges[i + 1]:.3g}"
        for i in chosen
    ]
    slant: dict[str, Any] = (
        {} if found.observable.edges is None else {"rotation": 45, "ha": "right"}
    )
    axes.set_xticks(range(len(chosen)), ticks, **slant)
    axes.set_title(found.observable.title, **TEXT)
    axes.set_xlabel(found.observable.x_label, **TEXT)
    axes.set_ylabel(label)
    return style.add_legend(figure)


def correlations(found: Bands) -> Figure:
    figure = Figure(figsize=(style.WIDTH, 6.4 if found.reference else 4), layout="constrained")
    drawn = list(_samples(found))
    rows = figure.subplots(2 if found.reference else 1, len(drawn), squeeze=False)
    for axes, (sample, look) in zip(rows[0], drawn, strict=True):
        image = _matrix(axes, sample.correlation, 1.0, look["label"])
    figure.colorbar(image, ax=rows[0], shrink=0.8, label="Correlation")
    if found.reference:
        rows[1, 0].set_axis_off()
        differences = [sample.correlation - found.reference.correlation for sample, _ in drawn[1:]]
        most = max(np.abs(differences).max(), 0.01)
        for axes, difference, name in zip(
            rows[1, 1:], differences, ("Flow", "Gaussian"), strict=True
        ):
            image = _matrix(axes, difference, most, f"{name} − reference")
        figure.colorbar(image, ax=rows[1], shrink=0.8, label="Difference")
    figure.suptitle(found.observable.title, **TEXT)
    return figure


def _samples(found: Bands) -> Iterator[tuple[Sample, dict[str, Any]]]:
    if found.reference:
        yield found.reference, REFERENCE
    yield found.flow, FLOW
    yield found.gaussian, GAUSSIAN


def _relative(found: Bands) -> tuple[Floats, str]:
    """A unit for each bin's distance from the best fit, and a label for that."""
    size, std = abs(found.best_fit), found.flow.std
    if (size >= std).all():
        return np.where(size > 0, size / 100, 1.0), "From the best fit (%)"
    return np.where(std > 0, std, 1.0), "From the best fit (σ)"


def _violin(axes: Axes, place: int, drawn: list[tuple[Sample, dict[str, Any]]]) -> None:
    """The reference on the left, the flow on the right, and the Gaussian's outline on both."""
    if not any(sample.std[place] for sample, _ in drawn):
        return
    span = style.span([sample for sample, _ in drawn], place)
    levels = np.linspace(*span, 2 * VIOLIN_BINS + 1)[1::2]
    shares = [
        np.histogram(s.points[:, place], VIOLIN_BINS, span, weights=s.weights)[0] for s, _ in drawn
    ]
    widths = ndimage.gaussian_filter1d(shares, 1.2, axis=1)
    for (sample, look), width in zip(drawn, 0.46 * widths / widths.max(), strict=True):
        if look is GAUSSIAN:
            axes.plot(place - width, levels, place + width, levels, linewidth=0.8, **look)
            continue
        side, median = 1 if look is FLOW else -1, sample.median[place]
        axes.fill_betweenx(levels, place, place + side * width, alpha=0.4, linewidth=0, **look)
        reach = side * np.interp(median, levels, width)
        axes.plot([place, place + reach], [median, median], color=look["color"])


def _matrix(axes: Axes, matrix: Floats, most: float, title: str) -> Any:
    axes.set(title=title, xlabel="Bin")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(5, integer=True))
    return axes.imshow(matrix, cmap="RdBu_r", vmin=-most, vmax=most, origin="lower")
