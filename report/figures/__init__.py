"""The table of a report's figures. Each is a matplotlib `Figure` that pyplot does not hold."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from matplotlib.figure import Figure

from nfconstraint.report.figures import likelihood, parameters, predictions

if TYPE_CHECKING:
    from nfconstraint.report.result import Report


class Entry(NamedTuple):
    section: str
    draw: Callable[[], Figure]
    caption: str


def catalogue(report: "Report") -> dict[str, Entry]:
    """Those that the report's evidence gives, by name, in the order of the page."""
    entries = _of_parameters(report) | _of_likelihood(report)
    for n, bands in enumerate(report.predictions, start=1):
        title, ending = bands.observable.title, f"_{n}" if n > 1 else ""
        entries[f"bands{ending}"] = Entry(
            title,
            partial(predictions.bands, bands),
            "Each bin's mean and standard deviation, and the same relative to the best fit. At the "
            "bottom, the difference in width from the reference over the average width; the grey "
            "band is its statistical error for a Gaussian bin.",
        )
        entries[f"violins{ending}"] = Entry(
            title,
            partial(predictions.violins, bands),
            "Each bin's distribution, with the reference on the left, the flow on the right and a "
            f"bar at each median. At most {predictions.MOST_VIOLINS} evenly spaced bins are drawn.",
        )
        if len(bands.best_fit) > 1:
            draw = partial(predictions.correlations, bands)
            entries[f"correlations{ending}"] = Entry(title, draw, "Bin-to-bin correlations.")
    return entries


def _of_parameters(report: "Report") -> dict[str, Entry]:
    entries = {}
    if report.reference:
        entries["overview"] = Entry(
            "Parameters",
            partial(parameters.overview, report),
            "Every parameter's mean and width against the reference, whose own noise adds scatter.",
        )
    entries["marginals"] = Entry(
        "Parameters",
        partial(parameters.marginals, report),
        "Marginal distributions. Unless they were chosen by name, parameters that a check faulted "
        "come first, and then the least Gaussian. An angle's axis is centred on its best fit.",
    )
    if len(report.shown) > 1:
        entries["corner"] = Entry(
            "Parameters",
            partial(parameters.corner, report),
            "The first of those in pairs. Contours hold 68% and 95%; the reference's are black. "
            "The shading is the flow's density, on a logarithmic scale.",
        )
    return entries


def _of_likelihood(report: "Report") -> dict[str, Entry]:
    entries, measured, stored = {}, report.weights, report.flow.validation
    if measured:
        entries["weights"] = Entry(
            "Importance weights",
            partial(likelihood.weights, measured),
            "The likelihood over each density, at that density's own draws. An exact model has "
            f"equal weights. Values below {likelihood.LOWEST:g} are drawn there. Few draws flatter "
            "the rESS of a density whose Pareto k is above 0.7.",
        )
    if stored and stored.history:
        entries["training"] = Entry(
            "Importance weights",
            partial(likelihood.training, stored, measured),
            "From the model's file. Each point is estimated from the draws of one stretch of "
            "training, before the model was fitted to them.",
        )
    if report.scans:
        entries["scans"] = Entry(
            "Scans and profiles",
            partial(likelihood.curves, report.scans, profiles=False),
            "Scans: one parameter moves, and the others stay at the best fit.",
        )
        entries["profiles"] = Entry(
            "Scans and profiles",
            partial(likelihood.curves, report.profiles, profiles=True),
            "Profiles: Δχ² is minimised over the other parameters. Where the calls did not allow "
            "that for the likelihood, open circles give its values at the flow's minima.",
        )
    return entries
