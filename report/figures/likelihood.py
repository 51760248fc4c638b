"""Figures of the model against the likelihood's values."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from nfconstraint.document import Validation
from nfconstraint.report.curves import Curve
from nfconstraint.report.figures import style
from nfconstraint.report.figures.style import FLOW, GAUSSIAN, REFERENCE, TEXT, labelled
from nfconstraint.report.weights import Weights, log_mean

LOWEST = -30.0
"""Lower log-weights, and zero weights, are drawn here."""


def weights(measured: Weights) -> Figure:
    figure, (whole, near) = style.panels(2, 2, 3.6)
    both = measured.flow, measured.gaussian
    shown = [
        np.maximum(own.log_weights - (log_mean(own.log_weights) if own.ress else 0), LOWEST)
        for own in both
    ]
    everything, (low, high) = np.concatenate(shown), np.quantile(shown[0], [0.005, 0.995])
    spans = (everything.min() - 0.1, everything.max() + 0.1), (low - 0.05, high + 0.05)
    for own, values, look in zip(both, shown, (FLOW, GAUSSIAN), strict=True):
        k = "" if own.pareto_k is None else f", Pareto k {own.pareto_k:.2f}"
        look = labelled(look, f"{look['label']}: rESS {own.ress:.1%}{k}", linewidth=1.5)
        for axes, span in zip((whole, near), spans, strict=True):
            counts, edges = np.histogram(values, 70, span)
            axes.stairs(counts / len(values) / np.diff(edges), edges, **look)
    for axes in whole, near:
        axes.axvline(0, linewidth=0.8, **labelled(REFERENCE, "Exact"))
        axes.set_xlabel("ln(w / mean w), with w = L / q")
    whole.set(yscale="log", ylabel="Density of draws", title="All draws")
    near.set_title("The flow's range")
    return style.add_legend(figure)


def training(stored: Validation, measured: Weights | None) -> Figure:
    figure, (axes,) = style.panels(1, 1, 3.4)
    figure.set_figwidth(8)
    calls, ress = np.transpose(np.array(stored.history))
    axes.plot(calls, ress, marker="o", markersize=3, **labelled(FLOW, "Flow, in training"))
    if (final := measured.flow.ress if measured else stored.ress) is not None:
        axes.axhline(final, linewidth=1, **labelled(REFERENCE, f"Finished flow: {final:.1%}"))
    if (plain := measured.gaussian.ress if measured else stored.gaussian_ress) is not None:
        axes.axhline(plain, **labelled(GAUSSIAN, f"{GAUSSIAN['label']}: {plain:.1%}"))
    axes.set(xlabel="Likelihood calls in training", ylabel="rESS", xlim=(0, None), ylim=(0, 1.02))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return style.add_legend(figure)


def curves(found: Sequence[Curve], profiles: bool) -> Figure:
    figure, panels = style.panels(len(found), 3, 2.7)
    for axes, curve in zip(panels, found, strict=True):
        if curve.likelihood is not None:
            look = labelled(REFERENCE, "Likelihood", marker="o", markersize=4)
            if profiles and not curve.minimised:
                look = labelled(look, "Likelihood on the flow's path", markerfacecolor="none")
            axes.plot(curve.values, curve.likelihood, linestyle="", **look)
        axes.plot(curve.values, curve.flow, **FLOW)
        axes.plot(curve.values, curve.gaussian, **GAUSSIAN)
        sigmas = np.arange(1, 6)
        axes.set_yticks(sigmas**2, [f"{n * n} ({n}σ)" for n in sigmas])
        axes.grid(axis="y", color="#e6e6e6")
        axes.set(ylim=(-0.7, 30), ylabel="Δχ²")
        axes.set_xlabel(style.shortened(curve.name), **TEXT)
        axes.tick_params(axis="y", labelsize=8)
    return style.add_legend(figure)
