"""What is found out before training: the peaks and the non-linear parameters."""

from typing import NamedTuple

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.learning.buffer import Columns
from nfconstraint.training.search.blocks import is_small, nonlinear_block, walled
from nfconstraint.training.search.curvature import Peak
from nfconstraint.training.search.peaks import all_peaks, first_peak, is_separate
from nfconstraint.training.target import Target

_PEAK_FIELDS = "point", "cost", "covariance", "mismatch"


class KnownPeaks(Target):
    """A target whose rows of `start` lead to every peak that matters, so no other is looked for."""


class Survey(NamedTuple):
    peaks: list[Peak]
    nonlinear: list[int]
    given: Columns
    """The user's hints that it was made from."""

    @classmethod
    def make(cls, target: Target, workers: Workers, rng: np.random.Generator) -> "Survey":
        parameters = target.parameters
        peak = first_peak(target, workers, rng)
        given = None if target.nonlinear is None else parameters.positions(target.nonlinear)
        nonlinear = nonlinear_block(workers, peak, given, rng)
        # A parameter that is Gaussian at this peak may still lead to another, and not be so there.
        everything = list(range(len(parameters))) if given is None and is_small(workers) else []
        suspects = list(dict.fromkeys(nonlinear + walled(parameters, peak) + everything))
        with workers.exploring():
            searched = [] if isinstance(target, KnownPeaks) else suspects
            peaks = all_peaks(target, workers, peak, searched, rng)
        return cls(peaks, suspects if everything and len(peaks) > 1 else nonlinear, _hints(target))

    def rest_is_plain(self, workers: Workers) -> bool:
        """Whether a parameter could stay out of `nonlinear` only by being shown to be Gaussian."""
        return is_small(workers) and "given_nonlinear" not in self.given

    def is_of(self, target: Target) -> bool:
        """Whether its hints are the same. A fit that was made again differs by rounding."""
        hints = _hints(target)
        if {k: v.shape for k, v in hints.items()} != {k: v.shape for k, v in self.given.items()}:
            return False
        slack: dict[str, Floats | float] = {"given_nonlinear": 0.0}
        if target.covariance is not None:
            sigma = np.sqrt(np.diag(target.covariance))
            slack["given_covariance"] = 0.05 * np.outer(sigma, sigma)
        return all(
            (abs(value - self.given[name]) <= slack.get(name, 0.05 * self.peaks[0].sigma)).all()
            for name, value in hints.items()
        )

    def peak_beyond(self, other: "Survey", workers: Workers) -> Peak | None:
        """One that the other survey did not find."""
        new = (p for p in self.peaks if is_separate(workers, p.point, p.cost, other.peaks))
        with workers.exploring():
            return next(new, None)

    def arrays(self) -> Columns:
        peaks = {name: np.array([getattr(p, name) for p in self.peaks]) for name in _PEAK_FIELDS}
        positions = np.arange(len(self.peaks[0].point))
        peaks["fading"] = np.array([np.isin(positions, peak.fading) for peak in self.peaks])
        return peaks | {"nonlinear": np.array(self.nonlinear, np.int64)} | self.given

    @classmethod
    def from_arrays(cls, arrays: Columns) -> "Survey":
        columns = zip(*(arrays[name] for name in (*_PEAK_FIELDS, "fading")), strict=True)
        peaks = [
            Peak(x, float(cost), spread, float(off), tuple(np.flatnonzero(fading).tolist()))
            for x, cost, spread, off, fading in columns
        ]
        given = {name: value for name, value in arrays.items() if name.startswith("given_")}
        return cls(peaks, arrays["nonlinear"].tolist(), given)


def _hints(target: Target) -> Columns:
    hints: Columns = {"given_start": target.start}
    if target.best_fit is not None:
        hints["given_best_fit"] = target.best_fit
    if target.covariance is not None:
        hints["given_covariance"] = target.covariance
    if target.nonlinear is not None:
        hints["given_nonlinear"] = np.array(target.parameters.positions(target.nonlinear), np.int64)
    return hints
