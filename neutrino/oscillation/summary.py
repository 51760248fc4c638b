"""A posterior on a grid, and what is read off it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline
from scipy.ndimage import maximum_filter

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names, suggestion

# Steps into which a marginal's spline divides one step of the grid.
FINE_STEPS = 16
# Peaks that differ by less than this in ln(posterior) are equal, as the two octants' are.
TIE = 1e-3
PATCH = 7


@dataclass(frozen=True, eq=False)
class Posterior:
    """A posterior on a grid. `log_density` has a dimension for each axis, and any normalisation."""

    axes: Mapping[str, Floats] = field(repr=False)
    log_density: Floats = field(repr=False)
    throws: int = 0
    """How many throws the nuisances were marginalised with."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.axes)

    @cached_property
    def density(self) -> Floats:
        """Normalised over the grid."""
        relative = np.exp(self.log_density - self.log_density.max())
        return relative / (relative * self._volumes).sum()

    @cached_property
    def best_fit(self) -> dict[str, float]:
        """The joint maximum, between the grid's points. Of two equal peaks, the lower."""
        first = self.log_density.argmax()
        best, height = self._peak_near(np.unravel_index(first, self.log_density.shape))
        # A mirror image can be sampled less luckily, so each other peak nearly as high is refined.
        for index in np.argwhere(_peaks(self.log_density) & (self.log_density > height - 1))[:50]:
            point, value = self._peak_near(tuple(index))
            if value > height + TIE or (value > height - TIE and point < best):
                best, height = point, value
        return dict(zip(self.names, best, strict=True))

    def marginal(self, name: str) -> tuple[Floats, Floats]:
        """Values of one parameter, finer than the grid, and its density with the rest summed."""
        if name not in self.axes:
            raise InputError(
                f"the posterior has {quote_names(self.names)}, not {name!r}"
                f"{suggestion(name, self.names)}"
            )
        axis, others = self.axes[name], tuple(i for i, n in enumerate(self.names) if n != name)
        coarse = (self.density * self._volumes).sum(axis=others) / _widths(axis)
        fine = np.maximum(CubicSpline(axis, coarse)(values := _finer(axis)), 0)
        return values, fine / np.trapezoid(fine, values)

    def interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """The marginal interval that leaves out equal tails. It spans both octants, if both fit."""
        tail = (1 - _checked_level(level)) / 2
        values, cumulative = self._cumulative(name)
        lower, upper = np.interp([tail, 1 - tail], cumulative, values)
        return float(lower), float(upper)

    def regions(self, name: str, level: float = 0.95) -> list[tuple[float, float]]:
        """The marginal's highest-density region, which has a piece for each separate octant."""
        values, density = self.marginal(name)
        inside = density >= _threshold(density, _widths(values), _checked_level(level))
        changes = np.flatnonzero(np.diff(np.concatenate([[False], inside, [False]])))
        return [(float(values[i]), float(values[j - 1])) for i, j in changes.reshape(-1, 2)]

    def probability(self, name: str, lower: float = -np.inf, upper: float = np.inf) -> float:
        """The chance that a parameter lies between two values, such as in one octant."""
        below, above = np.interp([lower, upper], *self._cumulative(name))
        return float(max(above - below, 0))

    def contour_level(self, level: float = 0.95) -> float:
        """The `density` above which the joint posterior holds `level`."""
        return _threshold(self.density, self._volumes, _checked_level(level))

    def area(self, level: float = 0.95) -> float:
        """The size of the joint highest-density region."""
        return float(self._volumes[self.density >= self.contour_level(level)].sum())

    @cached_property
    def _volumes(self) -> Floats:
        return reduce(np.multiply.outer, map(_widths, self.axes.values()))

    def _cumulative(self, name: str) -> tuple[Floats, Floats]:
        values, density = self.marginal(name)
        return values, cumulative_trapezoid(density, values, initial=0)

    def _peak_near(self, index: tuple[np.intp, ...]) -> tuple[list[float], float]:
        axes = list(self.axes.values())
        around = [slice(max(i - PATCH // 2, 0), i + PATCH // 2 + 1) for i in index]
        patch = self.log_density[tuple(around)]
        if not np.isfinite(patch).all():  # no spline follows the edge of a prior
            point = [float(axis[i]) for axis, i in zip(axes, index, strict=True)]
            return point, float(self.log_density[index])
        fine = [_finer(axis[part]) for axis, part in zip(axes, around, strict=True)]
        for i, (axis, part) in enumerate(zip(axes, around, strict=True)):
            patch = CubicSpline(axis[part], patch, axis=i)(fine[i])
        top = np.unravel_index(patch.argmax(), patch.shape)
        return [float(axis[i]) for axis, i in zip(fine, top, strict=True)], float(patch.max())


def _checked_level(level: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"a level lies between 0 and 1, such as 0.95, not {level}")
    return level


def _peaks(values: Floats) -> NDArray[np.bool_]:
    return values == maximum_filter(values, size=3, mode="nearest")


def _finer(axis: Floats) -> Floats:
    places = np.arange(FINE_STEPS * (len(axis) - 1) + 1) / FINE_STEPS
    return np.interp(places, np.arange(len(axis)), axis)


def _widths(axis: Floats) -> Floats:
    """The trapezoid rule's weights."""
    return np.convolve(np.diff(axis), [0.5, 0.5])


def _threshold(density: Floats, volumes: Floats, level: float) -> float:
    order = np.argsort(density, axis=None)[::-1]
    heights, masses = density.ravel()[order], (density * volumes).ravel()[order]
    return float(np.interp(level, np.cumsum(masses) - masses / 2, heights))
