"""Throws computed in single precision, which halves their cost, where no throw could show it."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from nfconstraint.arrays import Array, Floats
from nfconstraint.density import Density
from nfconstraint.layers import Affine

CACHED_MODELS = 16
# The quick route is taken if its rounding changes no trial throw's log-density by more than this.
MAX_ROUNDING = 1e-3
TRIAL_THROWS = 64


class BasePoints:
    """An even number of unit Gaussian points, each coordinate out to 6.7σ.

    They come from the Box-Muller transform. `standard_normal` makes one number at a time, and
    would take a third of the time of a throw.
    """

    def __init__(self, rows: int, size: int, rng: np.random.Generator) -> None:
        bits = rng.integers(2**64, size=size * rows // 2, dtype=np.uint64).view(np.uint32)
        uniform, angle = pairs = bits.astype(np.float32).reshape(2, -1)
        radius = np.sqrt(-2 * np.log((uniform + 0.5) * 2.0**-32))
        angle *= 2 * math.pi * 2.0**-32
        np.cos(angle, out=pairs[0])
        np.sin(angle, out=pairs[1])
        pairs *= radius
        self.single = pairs.reshape(size, rows).T
        self._last_digits = 1 + 2.0**-23 * (rng.random((rows, 1)) - 0.5)

    @property
    def double(self) -> Floats:
        return self.widened(self.single)

    def widened(self, values: Array) -> Floats:
        """In double precision, with random new digits, so that no two throws share a value."""
        return values * self._last_digits


@lru_cache(CACHED_MODELS)
def quickest_map(density: Density) -> Callable[[BasePoints], Floats]:
    """`density.from_base`, or its like in single precision."""

    def exact(points: BasePoints) -> Floats:
        return density.from_base(points.double)

    component, *others = density.architecture.components
    # Rounding would put throws exactly on a wall, and lose a narrow peak that is far from zero.
    if others or component.walls or component.layers[0] != Affine():
        return exact
    trial = BasePoints(TRIAL_THROWS, len(density.parameters), np.random.default_rng(0))
    with np.errstate(all="ignore"):
        quick = _in_standard_units(density)
        rounding = density.log_prob(quick(trial)) - density.log_prob(exact(trial))
    return quick if abs(rounding).max() < MAX_ROUNDING else exact


def _in_standard_units(density: Density) -> Callable[[BasePoints], Floats]:
    """Only the last step, to the user's units, is in double precision."""
    back = np.argsort(density.architecture.components[0].order)
    centre, scale = density.weights["0.0.centre"][back], density.weights["0.0.scale"][back]
    weights = {**density.weights, "0.0.centre": 0 * centre, "0.0.scale": scale / scale}
    standard = Density(density.parameters, density.architecture, weights).converted(np.float32)

    def quick(points: BasePoints) -> Floats:
        throws = points.widened(standard.from_base(points.single))
        throws *= scale
        throws += centre
        return throws

    return quick
