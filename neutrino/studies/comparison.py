"""One far-detector fit, with the near detector taken exactly, as a flow and as a Gaussian."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from iminuit import Minuit

from nfconstraint.adapters.iminuit import NFConstraint
from nfconstraint.arrays import Floats
from nfconstraint.errors import NFConstraintError
from nfconstraint.flow import Flow
from nfconstraint.neutrino.studies.small_experiment import LOWER, NAMES, NOMINAL, UPPER, Experiment

ANGLE, ANGLE_START = "sin2_2theta13", 0.1
SIGMAS = (1, 2)
SCAN_POINTS = 41


@dataclass(frozen=True, eq=False)
class Fit:
    """A measurement of sin²2θ₁₃, profiled over the near detector's parameters."""

    best: float
    intervals: Floats
    """The lower and upper end, for each of `SIGMAS`."""
    scan: Floats
    delta_chi2: Floats

    def error_against(self, exact: "Fit") -> float:
        """The largest distance of an interval's end from the exact one, in the exact σ."""
        sigma = np.ptp(exact.intervals[0]) / 2
        return float(abs(self.intervals - exact.intervals).max() / sigma)


def fit_three_ways(experiment: Experiment, flow: Flow) -> dict[str, Fit]:
    """The exact fit comes first."""
    return {
        "Exact joint fit": joint_fit(experiment),
        "Flow": constrained_fit(experiment, flow),
        "Post-fit Gaussian": constrained_fit(experiment, flow.gaussian()),
    }


def joint_fit(experiment: Experiment) -> Fit:
    def chi2(angle: float, x: Floats) -> Floats:
        return experiment.far_chi2(angle, x) + experiment.near_chi2(x)

    minuit = Minuit(_by_name(chi2), ANGLE_START, *NOMINAL)
    minuit.limits[1:] = list(zip(LOWER, UPPER, strict=True))
    return _measure(minuit)


def constrained_fit(experiment: Experiment, flow: Flow) -> Fit:
    far_cost = _by_name(experiment.far_chi2)
    return _measure(NFConstraint(flow).minuit(far_cost, sin2_2theta13=ANGLE_START))


def _by_name(chi2: Callable[[float, Floats], Floats]) -> Callable[..., float]:
    def cost(angle: float, *x: float) -> float:
        return float(chi2(angle, np.array(x)))

    # This is how iminuit learns the names of parameters that are not in a signature.
    vars(cost)["_parameters"] = dict.fromkeys((ANGLE, *NAMES))
    return cost


def _measure(minuit: Minuit) -> Fit:
    minuit.limits[ANGLE] = (0, 1)
    minuit.tol = 0.01
    _require(minuit.migrad().valid, "MIGRAD")
    best, intervals = minuit.values[ANGLE], []
    for sigma in SIGMAS:
        errors = minuit.minos(ANGLE, cl=sigma).merrors[ANGLE]
        _require(errors.is_valid, "MINOS")
        intervals.append((best + errors.lower, best + errors.upper))
    reach = best + 1.25 * (np.array(intervals[-1]) - best)
    scan, chi2, converged = minuit.mnprofile(ANGLE, bound=tuple(reach), size=SCAN_POINTS)
    _require(converged.all(), "the profile scan")
    return Fit(best, np.array(intervals), scan, chi2 - minuit.fval)


def _require(converged: bool, step: str) -> None:
    if not converged:
        raise NFConstraintError(f"{step} did not converge in the far-detector fit")
