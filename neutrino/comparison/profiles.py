"""Profile-likelihood intervals in a fit with many nuisance parameters.

MINOS would difference the whole Hessian many times. Here one Hessian steers every minimisation.
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from nfconstraint.arrays import Floats
from nfconstraint.errors import NFConstraintError
from nfconstraint.parameters import Parameters
from nfconstraint.reshape.cost import Cost
from nfconstraint.reshape.minimise import SNAP, minimise

SIGMAS = (1, 2)
# A scan goes out to REACH σ in steps of about STRIDE σ.
REACH, STRIDE, MAX_POINTS = 2.5, 0.3, 200
CURVE_POINTS = 101
# In -ln L: where a minimisation stops, and the most that it may then still be able to fall.
TOLERANCE, MAX_DISTANCE = 1e-8, 1e-3
RESTARTS = 3


@dataclass(frozen=True, eq=False)
class Measurement:
    """One parameter, profiled over all others."""

    best: float
    intervals: Floats
    """The lower and upper end for each of `SIGMAS`. An end stops at the parameter's bound."""
    scan: Floats
    delta_chi2: Floats

    @property
    def sigma(self) -> float:
        return float(np.ptp(self.intervals[0]) / 2)

    def errors_against(self, exact: "Measurement") -> Floats:
        """How far each end lies from the exact one, in the exact σ."""
        return (self.intervals - exact.intervals) / exact.sigma


class Profiler:
    """Profiles `cost`, which is -ln L, moving only `free`. The `hessian` need only be rough."""

    def __init__(
        self, cost: Cost, parameters: Parameters, start: Floats, hessian: Floats, free: list[int]
    ) -> None:
        self._cost, self._parameters, self._hessian, self._free = cost, parameters, hessian, free
        self._best, self._lowest = self._minimum(start, free)

    def measure(self, name: str) -> Measurement:
        (i,) = self._parameters.positions([name])
        best = float(self._best[i])
        scan, rises = np.array([*self._walk(i, -1)[::-1], (best, 0.0), *self._walk(i, 1)]).T
        curve, intervals = CubicSpline(scan, rises), []
        for sigma in SIGMAS:
            roots = curve.solve(sigma**2, extrapolate=False)
            lower = roots[roots < best].max(initial=scan[0])
            intervals.append((lower, roots[roots > best].min(initial=scan[-1])))
        grid = np.linspace(scan[0], scan[-1], CURVE_POINTS)
        return Measurement(best, np.array(intervals), grid, curve(grid))

    def _walk(self, i: int, side: int) -> list[tuple[float, float]]:
        """Values of parameter `i` and their Δχ², out to `REACH` or to its bound."""
        name, others = self._parameters.names[i], [k for k in self._free if k != i]
        bound = self._parameters.limits[side > 0][i]
        # How all parameters move with this one: from the Hessian, and then from the last step.
        drift = np.zeros(len(self._best))
        drift[self._free] = self._covariance(self._free)[self._free.index(i)]
        step, drift = STRIDE * np.sqrt(drift[i]), drift / drift[i]
        point, height, found = self._best, 0.0, list[tuple[float, float]]()
        for _ in range(MAX_POINTS):
            room = abs(bound - point[i])
            if height > REACH or room < SNAP * step:
                return found
            move = side * (room if room < 1.5 * step else step)
            trial, value = self._minimum(point + move * drift, others)
            rise = 2 * (value - self._lowest)
            if rise < -10 * MAX_DISTANCE:
                raise NFConstraintError(f"the fit has a better minimum near {name} = {trial[i]:g}")
            if (climb := np.sqrt(max(rise, 0)) - height) > 2 * STRIDE:
                step /= 2
                continue
            found.append((trial[i], rise))
            point, height, drift = trial, height + climb, (trial - point) / move
            step *= 1.5 if climb < STRIDE / 2 else 1
        raise NFConstraintError(f"the data do not constrain {name}: its profile does not rise")

    def _covariance(self, free: list[int]) -> Floats:
        return np.asarray(np.linalg.inv(self._hessian[np.ix_(free, free)]), float)

    def _minimum(self, start: Floats, free: list[int]) -> tuple[Floats, float]:
        point = np.clip(start, *self._parameters.limits)
        if not free:
            return point, float(self._cost(point[None])[0][0])
        covariance = self._covariance(free)
        for _ in range(RESTARTS):
            found = minimise(self._cost, point, self._parameters, free, covariance, TOLERANCE)
            point, slope = found.points, found.gradients
            ahead = np.where(slope > 0, *self._parameters.limits)
            # What a bound stops cannot fall by more than this.
            gain = abs(ahead - point) * np.where(slope == 0, 1, abs(slope))
            loose = [k for k in free if gain[k] > MAX_DISTANCE]
            if slope[loose] @ self._covariance(loose) @ slope[loose] / 2 < MAX_DISTANCE:
                return point, float(found.values)
        raise NFConstraintError("a minimisation in the far-detector fit did not converge")
