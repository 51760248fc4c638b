"""The figures by which an event density is judged."""

from itertools import combinations
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.neutrino.density.event_density import EventDensity
from nfconstraint.neutrino.plotting import (
    BLUE,
    ORANGE,
    Axes,
    Circle,
    Figure,
    LogNorm,
    new_figure,
    plain,
)
from nfconstraint.neutrino.simulation import as_events
from nfconstraint.neutrino.simulation.derived import with_derived

LABELS = {
    "p_mu": r"$p_\mu$ (GeV)",
    "theta_mu": r"$\theta_\mu$ (rad)",
    "cos_theta_mu": r"$\cos\theta_\mu$",
    "E_nu": r"$E_\nu$ (GeV)",
}
MAX_EVENTS, MAX_PAIRS, LATENT_REACH = 1_000_000, 6, 4.5


def plot_training(density: EventDensity) -> Figure:
    """Mean ln q against the step, on fitted events and on those kept apart."""
    figure = new_figure(6, 4)
    axes, curve = figure.subplots(), density.description.curve
    steps = [review.step for review in curve]
    axes.plot(steps, [review.training for review in curve], ".-", c=BLUE, label="Training")
    axes.plot(steps, [r.validation for r in curve], ".--", c=ORANGE, label="Validation")
    axes.set(xlabel="Step", ylabel="Mean log-density", xlim=(0, None))
    axes.legend()
    return figure


def plot_latent(density: EventDensity, events: Any) -> Figure:
    """Pairs of columns of simulated `events` above, and their images in the latent space below.

    A right density makes every lower panel a round unit Gaussian. Circles mark 1, 2 and 3σ.
    """
    names = (*density.observables, density.energy)
    events = with_derived(as_events(events), names)
    events = events.select(slice(None, None, 1 + len(events) // MAX_EVENTS))
    points, latent, weights = events.array(names), density.latent(events), events.each_weight
    ranges = np.quantile(points, [0.0, 0.998], axis=0, weights=weights, method="inverted_cdf").T
    pairs = list(combinations(range(len(names)), 2))[-MAX_PAIRS:]
    figure = new_figure(3.6 * len(pairs), 6.8)
    panels = figure.subplots(2, len(pairs), squeeze=False)
    labels = [LABELS.get(name, plain(name)) for name in names]
    for (upper, lower), (i, j) in zip(panels.T, pairs, strict=True):
        _draw_counts(upper, points[:, [i, j]], weights, ranges[[i, j]])
        upper.set(xlabel=labels[i], ylabel=labels[j])
        _draw_counts(lower, latent[:, [i, j]], weights, np.outer([1, 1], [-1, 1]) * LATENT_REACH)
        lower.set(xlabel=f"$u_{{{i + 1}}}$", ylabel=f"$u_{{{j + 1}}}$", aspect="equal")
        for radius in (1, 2, 3):
            lower.add_patch(Circle((0, 0), radius, fill=False, color="white", linewidth=0.7))
    return figure


def _draw_counts(axes: Axes, pairs: Floats, weights: Floats, ranges: Floats) -> None:
    bins = int(np.clip(len(pairs) ** 0.4, 20, 100))
    x, y = pairs.T
    axes.hist2d(x, y, bins=bins, range=ranges, weights=weights, norm=LogNorm(), rasterized=True)
