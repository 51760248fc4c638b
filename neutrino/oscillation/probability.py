"""An oscillation probability, with the names and ranges of its parameters."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import qmc

from nfconstraint.arrays import Array, Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.simulation import T2K_BASELINE, survival_probability
from nfconstraint.neutrino.simulation.columns import ROUNDING
from nfconstraint.parameters import as_floats

Ranges = Mapping[str, tuple[float, float]]

# Each built-in parameter's heading, and the factor from its value to that heading's unit.
UNITS = {"theta": ("θ (rad)", 1.0), "dm2": ("Δm² (10⁻³ eV²)", 1e3)}
MAX_DM2 = 6e-3  # eV²
PROBES = 32


@dataclass(frozen=True, eq=False)
class Oscillation:
    """An oscillation probability, with the range of each of its parameters.

    `function(energies, **values)` is the chance that a neutrino arrives in the flavour seen. It
    gets a 1-D array in GeV, and one number for each name in `ranges`. A likelihood makes its
    integrals converge all over those ranges, and cannot be evaluated outside them.
    """

    function: Callable[..., Any]
    ranges: Ranges
    _: KW_ONLY
    walls: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """Values at which physics or a symmetry ends a parameter, so that a posterior may end there."""
    vectorized: bool = False
    """Whether `function` also takes columns of values, (G, 1), and then returns (G, energies)."""

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"a probability must be a function, not {self.function!r:.80}")
        if not isinstance(self.ranges, Mapping):
            raise InputError("ranges must give each parameter's name its (lowest, highest) value")
        checked = {name: checked_range(name, pair) for name, pair in self.ranges.items()}
        object.__setattr__(self, "ranges", checked)

    def __call__(self, energies: Array, values: Mapping[str, Any]) -> Array:
        """The probability at one point, in NumPy or JAX."""
        # A copy, because a function may well start with `energy *= 1000`.
        found = self.function(copy(energies), **{name: values[name] for name in self.ranges})
        return in_double_precision(found, "the oscillation probability")

    def table(self, energies: Floats, values: Mapping[str, Any]) -> Floats:
        """The checked probability, (energies, G), where each value is a number or G of them."""
        arrays = np.broadcast_arrays(*(np.atleast_1d(values[name]) for name in self.ranges))
        rows = np.stack(arrays, axis=1) if arrays else np.empty((1, 0))
        if self.vectorized:
            found = np.asarray(self(energies, self._by_name(rows.T[:, :, None])))
        else:
            found = np.array([self(energies, self._by_name(row)) for row in rows])
        if found.shape != (len(rows), len(energies)):
            raise InputError(
                f"the oscillation probability must give one number for each of {len(energies)} "
                f"energies, not an array of shape {found.shape[1:]}"
            )
        for row, column in np.argwhere(~((found >= -ROUNDING) & (found <= 1 + ROUNDING))):
            raise InputError(
                f"the oscillation probability is {found[row, column]:.6g} at "
                f"{energies[column]:.4g} GeV and {self._by_name(rows[row].tolist())}; it must lie "
                "between 0 and 1"
            )
        return found.T

    def probes(self) -> dict[str, Floats]:
        """Points all over the ranges, at which to test convergence."""
        size = len(self.ranges)
        # The phase is fastest at an end of a range, so half of the points lie on the surface.
        unit = qmc.Sobol(size, seed=0).random(PROBES)
        if size:
            rows = np.arange(PROBES // 2)
            unit[rows, rows % size] = rows // size % 2 == 0
        lower, upper = np.reshape(list(self.ranges.values()), (size, 2)).T
        return self._by_name((lower + unit * (upper - lower)).T)

    def _by_name(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.ranges, values, strict=True))


def two_flavour(baseline: float = T2K_BASELINE, max_dm2: float = MAX_DM2) -> Oscillation:
    """Survival over `baseline` km, in `theta` (rad, both octants) and `dm2` (eV²)."""
    if not 0 < baseline < math.inf:
        raise InputError(f"the baseline must be a positive number of km, not {baseline}")
    return Oscillation(
        partial(survival_probability, baseline=baseline),
        {"theta": (0, math.pi / 2), "dm2": (0, max_dm2)},
        walls={"theta": (0, math.pi / 4, math.pi / 2), "dm2": (0,)},
        vectorized=True,
    )


NO_OSCILLATION = Oscillation(np.ones_like, {})


def checked_range(name: str, pair: Any) -> tuple[float, float]:
    ends = as_floats(pair, f"the range of {name!r}")
    if ends.shape != (2,) or not -math.inf < ends[0] < ends[1] < math.inf:
        raise InputError(f"the range of {name!r} must be a finite (lowest, highest), not {pair}")
    return float(ends[0]), float(ends[1])


def in_double_precision(found: Any, what: str) -> Array:
    """Rounding in float32, summed over the events, is enough to mislead a minimiser."""
    if getattr(found, "dtype", None) == np.float32:
        raise InputError(
            f"{what} came out in float32, which is too rough for a fit. If it uses JAX, start "
            'your program with jax.config.update("jax_enable_x64", True)'
        )
    return found
