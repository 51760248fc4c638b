"""The figure of `nfconstraint demo`."""

from collections.abc import Mapping

from nfconstraint.errors import needs_extra

with needs_extra("train"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

from nfconstraint.flow import Flow
from nfconstraint.neutrino.studies.comparison import SIGMAS, Fit
from nfconstraint.neutrino.studies.small_experiment import NAMES, mean_flux_weight

# In the order of `fit_three_ways`. The exact curve is wide and pale, to show under the flow's.
STYLES = (("#a8a8a8", 6, "-"), ("#0072b2", 1.8, "-"), ("#d55e00", 1.8, "--"))
ANGLE_LABEL = r"$\sin^2 2\theta_{13}$"
THROWS = 3000


def plot(flow: Flow, fits: Mapping[str, Fit]) -> Figure:
    figure = Figure(figsize=(13, 4.2), dpi=130, layout="constrained")
    throws, profiles, intervals = figure.subplots(1, 3)
    _draw_throws(throws, flow)
    _draw_profiles(profiles, fits)
    _draw_intervals(intervals, fits)
    return figure


def _draw_throws(axes: Axes, flow: Flow) -> None:
    models = {"Post-fit Gaussian": flow.gaussian(), "Flow": flow}
    for (label, model), (colour, _, _) in zip(models.items(), reversed(STYLES), strict=False):
        x = model.sample(THROWS, seed=0)
        axes.plot(
            mean_flux_weight(x), x[:, NAMES.index("dial_0")], ".", ms=2, c=colour, label=label
        )
    axes.set(title="Near detector: throws", xlabel="Mean flux weight", ylabel="Cross-section size")
    axes.legend(markerscale=5, reverse=True)


def _draw_profiles(axes: Axes, fits: Mapping[str, Fit]) -> None:
    for sigma in SIGMAS:
        axes.axhline(sigma**2, color="0.8", linewidth=0.8)
    for (label, fit), (colour, width, dashes) in zip(fits.items(), STYLES, strict=True):
        axes.plot(fit.scan, fit.delta_chi2, dashes, color=colour, linewidth=width, label=label)
    axes.set(title="Far detector: profile", xlabel=ANGLE_LABEL, ylabel=r"$\Delta\chi^2$")
    axes.set_ylim(0, 9)
    axes.legend(loc="upper right")


def _draw_intervals(axes: Axes, fits: Mapping[str, Fit]) -> None:
    for end in next(iter(fits.values())).intervals.flat:
        axes.axvline(end, color="0.8", linewidth=0.8, zorder=0)
    for row, (fit, (colour, _, _)) in enumerate(zip(fits.values(), STYLES, strict=True)):
        axes.hlines([row] * len(SIGMAS), *fit.intervals.T, color=colour, linewidth=[9, 2.5])
        axes.plot(fit.best, row, "o", color="black", markerfacecolor="white")
    axes.set_yticks(range(len(fits)), list(fits))
    axes.set(title="Far detector: 1σ and 2σ intervals", xlabel=ANGLE_LABEL)
    axes.set_ylim(len(fits) - 0.5, -0.5)
