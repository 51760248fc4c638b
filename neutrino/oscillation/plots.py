"""Contours and marginals of posteriors."""

from collections.abc import Mapping

from nfconstraint.errors import InputError
from nfconstraint.neutrino.oscillation.probability import UNITS
from nfconstraint.neutrino.oscillation.summary import Posterior
from nfconstraint.neutrino.plotting import (
    BLUE,
    GREEN,
    ORANGE,
    PINK,
    Axes,
    Figure,
    Line2D,
    new_figure,
    plain,
)

STYLES = ((ORANGE, "*"), (BLUE, "+"), (GREEN, "1"), (PINK, "2"))
LEVELS = {0.95: "-", 0.68: "--"}
# Axes show where the marginal density is above this share of its peak.
SHOWN = 1e-3

Posteriors = Mapping[str, Posterior]
Truth = Mapping[str, float] | None


def plot_posterior(posteriors: Posterior | Posteriors, truth: Truth = None) -> Figure:
    """One posterior, or up to four by their labels: the contours, if in 2-D, and each marginal."""
    labelled = {"Posterior": posteriors} if isinstance(posteriors, Posterior) else posteriors
    if not 1 <= len(labelled) <= len(STYLES) or len({p.names for p in labelled.values()}) > 1:
        raise InputError(f"a plot takes 1 to {len(STYLES)} posteriors of the same parameters")
    names = next(iter(labelled.values())).names
    count = len(names) + (len(names) == 2)
    figure = new_figure(4.4 * count, 4.2)
    panels = figure.subplots(1, count, squeeze=False)[0]
    if len(names) == 2:
        draw_contours(panels[0], labelled, truth)
    for axes, name in zip(panels[-len(names) :], names, strict=True):
        _draw_marginals(axes, name, labelled, truth)
    draw_legend(figure, labelled, truth)
    return figure


def draw_contours(axes: Axes, posteriors: Posteriors, truth: Truth = None) -> None:
    """The 68% and 95% highest-density contours and the best fits."""
    x, y = next(iter(posteriors.values())).names
    (x_label, x_scale), (y_label, y_scale) = _unit(x), _unit(y)
    for found, (colour, marker) in zip(posteriors.values(), STYLES, strict=False):
        axes.contour(
            found.axes[x] * x_scale,
            found.axes[y] * y_scale,
            found.density.T,
            [found.contour_level(level) for level in LEVELS],
            colors=colour,
            linestyles=list(LEVELS.values()),
            linewidths=1.3,
        )
        axes.plot(found.best_fit[x] * x_scale, found.best_fit[y] * y_scale, marker, c=colour, ms=9)
    if truth:
        axes.plot(truth[x] * x_scale, truth[y] * y_scale, "x", color="black")
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.locator_params(nbins=6)
    axes.set(xlim=_shown(x, posteriors, truth), ylim=_shown(y, posteriors, truth))


def draw_legend(figure: Figure, posteriors: Posteriors, truth: Truth = None) -> None:
    entries = [
        Line2D([], [], color=colour, marker=marker, ms=9, label=plain(label))
        for label, (colour, marker) in zip(posteriors, STYLES, strict=False)
    ]
    for level, dashes in reversed(LEVELS.items()):
        entries.append(Line2D([], [], color="0.4", ls=dashes, label=f"{level:.0%}"))
    if truth:
        entries.append(Line2D([], [], color="black", marker="x", ls=":", label="Truth"))
    figure.legend(handles=entries, loc="outside upper center", ncols=len(entries), frameon=False)


def _draw_marginals(axes: Axes, name: str, posteriors: Posteriors, truth: Truth) -> None:
    label, scale = _unit(name)
    for found, (colour, _) in zip(posteriors.values(), STYLES, strict=False):
        values, density = found.marginal(name)
        axes.plot(values * scale, density / scale, color=colour)
        for level, dashes in LEVELS.items():
            for end in found.interval(name, level):
                axes.axvline(end * scale, color=colour, ls=dashes, lw=0.7, alpha=0.6)
    if truth:
        axes.axvline(truth[name] * scale, color="black", ls=":")
    axes.set(xlabel=label, ylabel="Posterior density", xlim=_shown(name, posteriors, truth))
    axes.set_ylim(bottom=0)
    axes.locator_params(nbins=6)


def _shown(name: str, posteriors: Posteriors, truth: Truth) -> tuple[float, float]:
    places = [truth[name]] if truth else []
    for found in posteriors.values():
        values, density = found.marginal(name)
        places.extend(values[density > SHOWN * density.max()][[0, -1]])
    margin, scale = 0.05 * (max(places) - min(places)), _unit(name)[1]
    return (min(places) - margin) * scale, (max(places) + margin) * scale


def _unit(name: str) -> tuple[str, float]:
    return UNITS.get(name, (plain(name), 1.0))
