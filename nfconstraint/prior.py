"""Gaussians over named parameters, and the prior that a likelihood contained."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nfconstraint.arrays import Floats, frozen
from nfconstraint.errors import InputError
from nfconstraint.parameters import Parameters, as_floats

# Matrices from single-precision files are symmetric only to this, as correlations.
ASYMMETRY = 1e-6
# Below this share of a variance left by the other parameters, only rounding remains.
SINGULAR = 1e-14


class Gaussian:
    """A mean and a positive definite covariance over named parameters, perhaps over none."""

    _noun = "the Gaussian"

    def __init__(
        self, names: Iterable[str] = (), mean: ArrayLike = (), covariance: ArrayLike = ()
    ) -> None:
        listed = names if isinstance(names, str | set | frozenset) else tuple(names)
        self._names = Parameters(listed).names if listed else ()
        size = len(self._names)
        self._mean = self._checked(mean, "mean", (size,))
        self._covariance = self._symmetric(self._checked(covariance, "covariance", (size, size)))

    def _checked(self, given: ArrayLike, what: str, shape: tuple[int, ...]) -> Floats:
        what = f"{self._noun}'s {what}"
        array = as_floats(given, what)
        if array.shape != shape and (array.size or self._names):
            raise InputError(f"{what} must have shape {shape}, as its names do, not {array.shape}")
        if not np.isfinite(array).all():
            raise InputError(f"{what} is not finite")
        return frozen(array.reshape(shape))

    def _symmetric(self, covariance: Floats) -> Floats:
        indefinite = InputError(f"{self._noun}'s covariance is not positive definite")
        if (np.diag(covariance) <= 0).any():
            raise indefinite
        sigma = np.sqrt(np.diag(covariance))
        if (abs(covariance - covariance.T) > ASYMMETRY * np.outer(sigma, sigma)).any():
            raise InputError(f"{self._noun}'s covariance is not symmetric")
        covariance = (covariance + covariance.T) / 2
        try:
            pivots = np.diag(np.linalg.cholesky(covariance)) / sigma
        except np.linalg.LinAlgError:
            raise indefinite from None
        if (pivots**2 < SINGULAR).any():
            raise indefinite
        return frozen(covariance)

    @property
    def names(self) -> tuple[str, ...]:
        return self._names

    @property
    def mean(self) -> Floats:
        return self._mean

    @property
    def covariance(self) -> Floats:
        return self._covariance

    @property
    def sigma(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    @cached_property
    def precision(self) -> Floats:
        scales = np.outer(self.sigma, self.sigma)
        inverse = np.linalg.inv(self.covariance / scales) / scales
        return frozen((inverse + inverse.T) / 2)

    def marginal(self, names: Iterable[str]) -> Self:
        """The part over those of `names` that it covers, in their order."""
        covered = set(self.names)
        kept = [name for name in names if name in covered]
        at = self._positions(kept)
        return type(self)(kept, self.mean[at], self.covariance[np.ix_(at, at)])

    def condition(self, values: Mapping[str, float]) -> Self:
        """What is left once those of `values` that it covers are fixed."""
        given = self.marginal(values)
        free = self.marginal(name for name in self.names if name not in values)
        cross = self.covariance[np.ix_(self._positions(free.names), self._positions(given.names))]
        slope = cross @ given.precision
        shift = slope @ (np.array([values[name] for name in given.names]) - given.mean)
        covariance = free.covariance - slope @ cross.T
        return type(self)(free.names, free.mean + shift, (covariance + covariance.T) / 2)

    def _positions(self, names: Sequence[str]) -> list[int]:
        return Parameters(self.names).positions(names) if names else []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.names, self.mean, self.covariance)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {len(self.names)} parameters>"


class Prior(Gaussian):
    """A Gaussian prior on the named parameters; on all others it is flat.

    `Prior()` is flat in every parameter.
    """

    _noun = "the prior"

    def check(self, parameters: Parameters) -> None:
        """Raise `InputError` unless this can be a prior on these parameters."""
        covered = np.isin(np.arange(len(parameters)), parameters.positions(self.names))
        if (angles := covered & parameters.is_periodic).any():
            raise InputError(
                f"a Gaussian prior cannot cover the periodic {parameters.quote(angles)}"
            )


def as_prior(given: object) -> Prior:
    if not isinstance(given, Prior):
        raise InputError(f"expected a Prior(names, mean, covariance), not {given!r:.80}")
    return given
