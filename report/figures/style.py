"""What the figures share."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nfconstraint.report.sample import Sample

if TYPE_CHECKING:
    from nfconstraint.report.result import Report

WIDTH = 10.0
FLOW: dict[str, Any] = {"color": "#0072b2", "label": "Flow"}
REFERENCE: dict[str, Any] = {"color": "#333333", "label": "Reference"}
GAUSSIAN: dict[str, Any] = {"color": "#d55e00", "label": "Post-fit Gaussian", "linestyle": "--"}
FILL = "#cfcfcf"
TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For users' words, in which `$` is not the start of a formula."""


def labelled(look: dict[str, Any], label: str, **more: Any) -> dict[str, Any]:
    return look | {"label": label} | more


def shortened(name: str, most: int = 30) -> str:
    """Long names often differ only at their ends."""
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"


def panels(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    """`height` is that of one row."""
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    size = min(WIDTH, 1.5 + 4 * columns), 0.5 + rows * height
    figure = Figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(rows, columns, n + 1) for n in range(count)]
    for own in axes:
        own.xaxis.set_major_locator(MaxNLocator(4))
    return figure, axes


def add_legend(figure: Figure) -> Figure:
    """One for all panels, above them."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    place: Any = "outside upper center"
    figure.legend(entries.values(), entries, loc=place, ncols=4, frameon=False)
    return figure


def samples(report: "Report") -> Iterator[tuple[Sample, dict[str, Any]]]:
    """Each with its style, in the order that they are drawn."""
    if report.reference:
        label = "Reference chain" if report.chain else "Likelihood (weighted draws)"
        yield report.reference, labelled(REFERENCE, label)
    yield report.throws, FLOW
    yield report.gaussian_throws, GAUSSIAN


def span(found: list[Sample], i: int) -> tuple[float, float]:
    """The range that holds nearly all of column `i` in every sample."""
    ends = [s.with_points(s.points[:, [i]]).quantile([0.001, 0.999]) for s in found]
    low, high = float(np.min(ends)), float(np.max(ends))
    return (low, high) if low < high else (low - 1, high + 1)
