"""A cost that has no closed form as a flow, and the points on which its error is measured."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.model import Model
from nfconstraint.parameters import Parameters
from nfconstraint.reshape import gaussian
from nfconstraint.reshape.cost import Cost
from nfconstraint.reshape.part import split
from nfconstraint.sampling import chunks

PILOTS = 32
TAIL_WIDTH, FAR_WIDTH = 1.5, 3.0


class Estimate(NamedTuple):
    parameters: Parameters
    cost: Cost
    starts: Floats
    """Points from which a minimiser finds every mode."""
    covariance: Floats
    """A rough one."""
    error: float = 0.0
    """The RMS error of the cost, as a Δχ²."""
    gradients: bool = True
    """Whether its gradients are precise enough to train on."""
    check_best_fit: Callable[[Floats], None] | None = None
    """Raises an error if the cost cannot be trusted around its minimum."""

    @classmethod
    def over(cls, model: Model, kept: Sequence[int], cost: Cost, error: float) -> "Estimate":
        """For a cost that lies where the model's own throws do."""
        starts = np.vstack([model.mode[list(kept)], pilots(model, kept, seed=0)])
        covariance = model.covariance[np.ix_(kept, kept)]
        return cls(model.parameters.subset(kept), cost, starts, covariance, error)


def throws(model: Model, count: int, rng: np.random.Generator) -> Floats:
    return next(chunks(gaussian.blocks(model, rng), len(model.parameters), count, count))


def pilots(model: Model, kept: Sequence[int], seed: int, width: float = TAIL_WIDTH) -> Floats:
    """Throws, and half as many from the tails, which every component shares equally."""
    rng, parts = np.random.default_rng(seed), split(model)
    wide = [part.draws(-(-PILOTS // (2 * len(parts))), rng, width) for part in parts]
    points = np.vstack([throws(model, PILOTS, rng), *wide])
    return np.clip(points, *model.parameters.limits)[:, kept]


def rms_difference(first: Floats, second: Floats) -> float:
    """How far two costs differ in Δχ², which a constant does not change."""
    return 2 * float(np.std(first - second))
