"""The best fit of the free parameters when the others are given.

A profile is the cost there, and a marginal is an integral around it.
"""

from collections.abc import Sequence

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.reshape.cost import Cost
from nfconstraint.reshape.minimise import Minima, minimise, same_minimum
from nfconstraint.reshape.part import Part
from nfconstraint.reshape.ranges import bounded
from nfconstraint.sampling import BLOCK_ROWS

ANCHORS = 12
ANCHOR_WIDTH = 1.5
# A second minimum counts until its cost is this far above the first.
RELEVANT = 6.0
SAME_DEPTH = 0.01
# How many points to minimise in step.
ROWS = 512


class Fibre:
    """The minima of `cost` over the free parameters, searched for where `part` has its mass.

    Each search starts from an anchor: the mean of `part`, or one of its wider draws. The anchor
    follows the given values along `slope`, the linear regression of the free parameters on them.
    `covariance` is what that regression leaves unexplained.
    """

    def __init__(self, cost: Cost, part: Part, given: Sequence[int], draws: int = 0) -> None:
        """More `draws` than the least make `slope` and `covariance` more precise."""
        self.cost, self.parameters, self.given = cost, part.parameters, list(given)
        # Bounded parameters come first, as a sampler must truncate those one after another.
        order = dict.fromkeys([*bounded(self.parameters), *range(len(self.parameters))])
        self.free = [i for i in order if i not in given]
        rng = np.random.default_rng(0)
        mean, covariance = moments(part, draws + 32 * len(order), rng)
        cross = covariance[np.ix_(self.given, self.free)]
        self.slope = np.linalg.solve(covariance[np.ix_(self.given, self.given)], cross)
        self.covariance = covariance[np.ix_(self.free, self.free)] - cross.T @ self.slope
        self.anchors = np.vstack([mean, part.draws(ANCHORS - 1, rng, ANCHOR_WIDTH)])

    def starts(self, values: Floats) -> Floats:
        """Each anchor, carried to each row of given `values`: shape (anchors, N, D)."""
        anchors = self.anchors[:, None]
        points = np.repeat(anchors, len(values), axis=1)
        points[..., self.given] = values
        offsets = self.parameters.unwrapped(anchors, points) - anchors
        points[..., self.free] += offsets[..., self.given] @ self.slope
        return points

    def minima(self, values: Floats, tolerance: float) -> Minima:
        starts = self.starts(values)
        return minimise(self.cost, starts, self.parameters, self.free, self.covariance, tolerance)

    def prune(self, values: Floats) -> None:
        """Keep only as many anchors as it takes to find every minimum at these `values`."""
        found, chosen = self.minima(values, 1e-6), []
        missing = found.values < found.values.min(axis=0) + RELEVANT
        while missing.any():
            chosen.append(row := int(np.argmax(missing.sum(axis=1))))
            missing &= ~same_minimum(self.cost, self.parameters, found, row, SAME_DEPTH)
            missing[row] = False
        self.anchors = self.anchors[chosen]


def moments(part: Part, draws: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    size, blocks = len(part.order), -(-draws // BLOCK_ROWS)
    centre = part.density.from_base(np.zeros((1, size)))[0]
    first, second = np.zeros(size), np.zeros((size, size))
    for _ in range(blocks):
        offsets = part.parameters.unwrapped(centre, part.draws(BLOCK_ROWS, rng)) - centre
        first += offsets.mean(axis=0) / blocks
        second += offsets.T @ offsets / (blocks * BLOCK_ROWS)
    return centre + first, second - np.outer(first, first)
