"""What the figures share. Only this module imports matplotlib, which is in an extra."""

from collections.abc import Mapping
from pathlib import Path

from nfconstraint.errors import needs_extra
from nfconstraint.files import atomic_path

with needs_extra("train"):
    from matplotlib.axes import Axes
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Circle

__all__ = ["Axes", "Circle", "Figure", "Line2D", "LogNorm"]

# Colour-blind readers can tell these apart.
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#d55e00", "#009e73", "#cc79a7"
DPI = 130


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=DPI, layout="constrained")


def two_rows(count: int) -> tuple[Figure, list[list[Axes]]]:
    """`count` pairs of a tall panel above a low one."""
    figure = new_figure(6 * count, 6)
    grid = figure.subplots(2, count, sharex="col", squeeze=False, height_ratios=(2, 1))
    return figure, grid.T.tolist()


def plain(text: str) -> str:
    """A user's words, in which `$` does not start a formula."""
    return text.replace("$", r"\$")


def save_figures(figures: Mapping[str, Figure], folder: Path) -> None:
    """Each as a PNG file under its name."""
    for name, figure in figures.items():
        with atomic_path(folder / f"{name}.png") as scratch:
            figure.savefig(scratch, dpi=DPI)
