"""The figure of `nfconstraint demo`."""

from nfconstraint.flow import Flow
from nfconstraint.neutrino.comparison.figures import STYLES, draw_intervals, draw_profiles
from nfconstraint.neutrino.comparison.three_ways import FLOW, GAUSSIAN, WAYS, Comparison
from nfconstraint.neutrino.plotting import Axes, Figure, new_figure
from nfconstraint.neutrino.studies.small_experiment import ANGLE, NAMES, mean_flux_weight

THROWS = 3000


def plot(flow: Flow, comparison: Comparison) -> Figure:
    figure = new_figure(13, 4.2)
    throws, profiles, intervals = figure.subplots(1, 3)
    _draw_throws(throws, flow)
    draw_profiles(profiles, ANGLE, comparison.fits[ANGLE])
    draw_intervals(intervals, ANGLE, comparison.fits[ANGLE])
    profiles.set_title("Far detector: profile")
    intervals.set_title("Far detector: 1σ and 2σ intervals")
    return figure


def _draw_throws(axes: Axes, flow: Flow) -> None:
    for way, model in ((GAUSSIAN, flow.gaussian()), (FLOW, flow)):
        x = model.sample(THROWS, seed=0)
        size = x[:, NAMES.index("dial_0")]
        axes.plot(mean_flux_weight(x), size, ".", ms=2, c=STYLES[way][0], label=WAYS[way])
    axes.set(title="Near detector: throws", xlabel="Mean flux weight", ylabel="Cross-section size")
    axes.legend(markerscale=5, reverse=True)
