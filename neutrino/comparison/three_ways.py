"""The fit three ways, and how far apart their intervals end."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nfconstraint.adapters.lookalikes import lookalikes
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.files import PathLike
from nfconstraint.flow import Flow, as_flow
from nfconstraint.neutrino.comparison.costs import Costs, added
from nfconstraint.neutrino.comparison.profiles import SIGMAS, Measurement, Profiler
from nfconstraint.neutrino.comparison.start import fit_alone
from nfconstraint.parameters import Parameters, quote_names
from nfconstraint.prior import Gaussian
from nfconstraint.training import Target

JOINT, FLOW, GAUSSIAN, STATISTICS = "joint", "flow", "gaussian", "statistics"
WAYS = {
    JOINT: "Exact joint fit",
    FLOW: "Flow",
    GAUSSIAN: "Post-fit Gaussian",
    STATISTICS: "Statistics only",
}


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `fit_three_ways` found."""

    fits: Mapping[str, Mapping[str, Measurement]]
    """By measured parameter, and then by "joint", "flow", "gaussian" or "statistics"."""

    def errors(self, name: str, way: str) -> Floats:
        """Each end's distance from the joint fit's, in its σ: a row for 1σ and one for 2σ."""
        return self.fits[name][way].errors_against(self.fits[name][JOINT])

    def worst(self, way: str) -> float:
        """The largest of the `errors` over all measured parameters."""
        return max(float(abs(self.errors(name, way)).max()) for name in self.fits)

    def widening(self, name: str) -> float:
        """The share by which the systematic uncertainties widen the 1σ interval."""
        return self.fits[name][JOINT].sigma / self.fits[name][STATISTICS].sigma - 1

    def rows(self, name: str) -> list[list[str]]:
        """A table to print, with enough digits to show 0.01σ."""
        digits = max(2 - int(np.floor(np.log10(self.fits[name][JOINT].sigma))), 0)
        titles = [f"{sigma}σ interval" for sigma in SIGMAS]
        rows = [["Near detector as", "Best fit", *titles, "Worst end is off by"]]
        for way, fit in self.fits[name].items():
            ends = [f"{low:.{digits}f} to {high:.{digits}f}" for low, high in fit.intervals]
            error = "" if way == JOINT else f"{abs(self.errors(name, way)).max():.3f}σ"
            rows.append([WAYS[way], f"{fit.best:.{digits}f}", *ends, error])
        return rows

    @property
    def numbers(self) -> dict[str, Any]:
        """For JSON."""
        return {
            name: {"widening": self.widening(name)}
            | {
                way: {
                    "best_fit": fit.best,
                    "intervals": fit.intervals.tolist(),
                    "errors_in_sigma": self.errors(name, way).tolist(),
                }
                for way, fit in fits.items()
            }
            for name, fits in self.fits.items()
        }


def fit_three_ways(
    far: Target, near: Target, flow: Flow | PathLike, measured: Iterable[str]
) -> Comparison:
    """Profile the `measured` parameters of `far`, which shares others with `near` by name.

    `near` holds the priors, and `flow` was trained on it. The Gaussian is its `best_fit` and
    `covariance`, or else the flow's. A fourth fit, of statistics only, moves only `measured`.
    """
    flow, measured = as_flow(flow), [measured] if isinstance(measured, str) else list(measured)
    own = [name for name in far.names if name not in flow.names]
    _check_names(far, near, flow, measured, own)
    parameters = _joined(own, far, near, flow)
    fitted = near.best_fit is not None and near.covariance is not None
    result: Any = (near.best_fit, near.covariance) if fitted else (flow.mode, flow.covariance)
    gaussian = Gaussian(near.names if fitted else flow.names, *result).marginal(flow.names)

    values, errors = fit_alone(far, gaussian, own)
    start = np.clip(np.append(values, gaussian.mean), *parameters.limits)
    costs = Costs(parameters, np.append(errors, np.diag(gaussian.precision) ** -0.5))
    far_cost = costs.of_target(far)
    terms = {JOINT: costs.of_target(near), FLOW: costs.of_flow(flow)}
    terms[GAUSSIAN] = costs.of_gaussian(gaussian)
    hessian = costs.hessian(added(far_cost, terms[GAUSSIAN]), start)
    everything = list(range(len(parameters)))
    profilers = {
        way: Profiler(added(far_cost, term), parameters, start, hessian, everything)
        for way, term in terms.items()
    }
    free = parameters.positions(measured)
    profilers[STATISTICS] = Profiler(far_cost, parameters, start, hessian, free)
    return Comparison(
        {name: {way: fit.measure(name) for way, fit in profilers.items()} for name in measured}
    )


def _check_names(
    far: Target, near: Target, flow: Flow, measured: list[str], own: list[str]
) -> None:
    if odd := sorted(set(near.names) ^ set(flow.names)):
        raise InputError(f"only one of the near likelihood and its flow has {quote_names(odd)}")
    if len(own) == len(far.names):
        raise InputError("the far likelihood shares no parameter with the flow: check the names")
    if not measured or not set(measured) <= set(own):
        raise InputError(f"name what is measured, from the far detector's own {quote_names(own)}")
    for name, meant in lookalikes(set(own) - set(measured), set(flow.names) - set(far.names)):
        raise InputError(
            f"the flow does not constrain {name!r}: "
            f"rename it to {meant!r}, or to something less like that if it is a separate parameter"
        )
    if periodic := [*far.parameters.periodic, *flow.periodic]:
        raise InputError(f"this fit takes no periodic parameter, such as {periodic[0]!r}")


def _joined(own: list[str], far: Target, near: Target, flow: Flow) -> Parameters:
    """The far detector's own parameters and then the flow's, within everyone's bounds."""
    whole = Parameters([*own, *flow.names])
    lower, upper = np.array(whole.limits)
    for part in (far.parameters, near.parameters, flow.model.parameters):
        places = whole.positions(part.names)
        lower[places] = np.maximum(lower[places], part.lower)
        upper[places] = np.minimum(upper[places], part.upper)
    return Parameters(whole.names, lower, upper)
