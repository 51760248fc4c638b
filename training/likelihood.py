"""Calling the user's function: the one place that knows its sign, shapes and failures."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError, NFConstraintError, TrainingError
from nfconstraint.parameters import Parameters

FACTORS = {"log_likelihood": 1.0, "nll": -1.0, "chi2": -0.5}
"""What turns a value into ln L, by the keyword under which the user gives it."""
CONVENTIONS = {
    1.0: "ln L",
    -1.0: "-ln L",
    -0.5: "-2 ln L",
    0.5: "2 ln L",
    2.0: "ln L / 2",
    -2.0: "-ln L / 2",
}
"""What a value is called, by its factor."""


class LikelihoodRaisedError(TrainingError):
    """The user's function raised an exception."""


class Evaluation(NamedTuple):
    log_likelihood: Floats
    """ln L. It is -inf where L is zero, and NaN where the function gave NaN."""
    gradient: Floats | None
    calls: int


@dataclass(frozen=True)
class Likelihood:
    parameters: Parameters
    function: Callable[[Floats], Any]
    factor: float
    """Turns the function's value into ln L."""
    gradient: Callable[[Floats], Any] | bool
    vectorized: bool
    gradient_vectorized: bool = False

    @classmethod
    def absent(cls, parameters: Parameters, gradient: bool, vectorized: bool) -> "Likelihood":
        """Describes a likelihood that this process does not hold."""
        return cls(parameters, _not_here, 1.0, gradient, vectorized)

    @property
    def has_gradient(self) -> bool:
        return bool(self.gradient)

    def settled(self, point: Floats) -> "Likelihood":
        """Find out whether a separate gradient takes batches as the function does.

        `vectorized` speaks of the function, and one-point gradients often come with it.
        """
        if not (self.vectorized and callable(self.gradient)):
            return self
        batch = np.tile(point, (3 if len(point) == 2 else 2, 1))
        fits = False
        with suppress(Exception):
            together = np.array(self.gradient(batch))
            fits = together.shape == batch.shape
            # One that sums over its argument gives a batch the right shape and wrong numbers.
            alone = np.asarray(self.gradient(point.copy()))
            fits = fits and np.allclose(together, alone, atol=1e-3 * abs(alone).max() + 1e-6)
        return replace(self, gradient_vectorized=fits)

    def __call__(self, points: Floats, gradients: bool = False) -> Evaluation:
        inside = self.parameters.contains(points)
        values = np.full(len(points), -np.inf)
        slopes = np.zeros(points.shape) if gradients else None
        if inside.any():
            values[inside], found = self.within_bounds(
                self.parameters.wrap(points[inside]), gradients
            )
            if slopes is not None:
                slopes[inside] = found
        return Evaluation(values, slopes, int(inside.sum()))

    def within_bounds(self, points: Floats, gradients: bool) -> tuple[Floats, Floats | None]:
        """ln L and its gradient at points that the function can be given as they are."""
        paired = self.gradient is True
        found, found_slopes = self._call(self.function, points, self.vectorized, paired)
        values = self.factor * self._shaped(found, (len(points),), "likelihood")
        if (infinite := values == np.inf).any():
            raise TrainingError(
                f"the likelihood is unbounded: ln L is +inf at {self.describe(points[infinite][0])}"
            )
        if not gradients:
            return values, None
        slopes, wanted = np.zeros(points.shape), paired | np.isfinite(values)
        if wanted.any():
            if callable(self.gradient):
                batched = self.gradient_vectorized
                found_slopes, _ = self._call(self.gradient, points[wanted], batched, False)
            shape = points[wanted].shape
            slopes[wanted] = self.factor * self._shaped(found_slopes, shape, "gradient")
        return values, slopes

    def _call(
        self, function: Callable[[Floats], Any], points: Floats, batched: bool, paired: bool
    ) -> tuple[Any, Any]:
        results = [self._once(function, part) for part in ([points] if batched else points)]
        if paired and not all(isinstance(r, tuple | list) and len(r) == 2 for r in results):
            raise InputError("with gradient=True the function must return (value, gradient)")
        if batched:
            return results[0] if paired else (results[0], None)
        return ([r[0] for r in results], [r[1] for r in results]) if paired else (results, None)

    def _once(self, function: Callable[[Floats], Any], points: Floats) -> Any:
        try:
            # Copies both ways: C++ bindings often write into their argument or reuse a buffer.
            with np.errstate(all="ignore"):  # far draws overflow, and NaN is dealt with
                return _copied(function(points.copy()))
        except NFConstraintError:
            raise
        except Exception as error:
            if points.ndim == 1:
                place = f"at {self.describe(points)}"
            else:
                place = f"on a batch of shape {points.shape} from {self.describe(points[0])}"
            raise LikelihoodRaisedError(
                f"the likelihood raised {type(error).__name__}: {error} ({place})"
            ) from error

    def _shaped(self, result: Any, shape: tuple[int, ...], what: str) -> Floats:
        try:
            array = np.asarray(result)
        except ValueError:
            raise InputError(f"the {what} returned values of uneven shape") from None
        if array.dtype.kind not in "fiu":
            raise InputError(f"the {what} must return real numbers, not {array.flat[0]!r}")
        if np.squeeze(array).shape != tuple(n for n in shape if n != 1):
            raise InputError(
                f"the {what} returned shape {array.shape} for {shape[0]} points, not {shape}"
            )
        return array.reshape(shape).astype(np.float64)

    def describe(self, point: Floats, most: int = 12) -> str:
        pairs = [f"{n}={x:.8g}" for n, x in zip(self.parameters.names, point, strict=True)]
        return ", ".join(pairs[:most]) + (", ..." if len(pairs) > most else "")


def same_value(first: float, second: float) -> bool:
    """Whether two values of ln L differ only as they may between machines or threads."""
    return math.isclose(first, second, rel_tol=1e-12, abs_tol=1e-3)


def _not_here(points: Floats) -> None:
    raise TrainingError("the likelihood is not loaded in this process")


def _copied(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_copied, result))
    return result.copy() if isinstance(result, np.ndarray | list) else result
