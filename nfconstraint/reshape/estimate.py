"""A cost that has no closed form as a flow, and the points on which its error is measured."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.model import Model
from nfconstraint.parameters import Parameters
from nfconstraint.reshape import gaussian
from nfconstraint.reshape.cost import Cost
from nfconstraint.reshape.fibre import moments
from nfconstraint.reshape.part import Part, split
from nfconstraint.sampling import chunks

PILOTS, OWN_DRAWS = 32, 3
OUTLIERS, OUTLIER_THROWS = 16, 8192
TAIL_WIDTH, FAR_WIDTH = 1.5, 3.0


class Estimate(NamedTuple):
    parameters: Parameters
    cost: Cost
    starts: Floats
    """Points from which a minimiser finds the modes."""
    covariance: Floats
    """Roughly that of the result, to scale the minimiser's steps."""
    error: float = 0.0
    """The RMS error of the cost, as a Δχ²."""
    gradients: bool = True
    """Whether its gradients are precise enough to train on."""
    check_best_fit: Callable[[Floats], None] | None = None
    """Raises an error if the cost cannot be trusted around its minimum."""
    search: bool = True
    """Whether training should look for more modes than `starts` lead to."""
    components: Sequence[tuple[Floats, Floats]] = ()
    """More starts, with a covariance for each set. Longer steps can jump out of a narrow mode."""

    @classmethod
    def over(cls, model: Model, kept: Sequence[int], cost: Cost, error: float) -> "Estimate":
        """For a cost whose modes lie where the model's own throws do, so that none need be sought.

        A blind search goes far into the tails, where each integral or minimum is slow to find.
        """
        starts = [model.mode[list(kept)], pilots(model, kept, seed=0), _outliers(model, kept)]
        parameters, covariance = model.parameters.subset(kept), model.covariance[np.ix_(kept, kept)]
        parts = split(model)
        own = [_own_starts(part, kept) for part in parts] if len(parts) > 1 else []
        return cls(
            parameters, cost, np.vstack(starts), covariance, error, search=False, components=own
        )


def throws(model: Model, count: int, rng: np.random.Generator) -> Floats:
    return next(chunks(gaussian.blocks(model, rng), len(model.parameters), count, count))


def pilots(model: Model, kept: Sequence[int], seed: int, width: float = TAIL_WIDTH) -> Floats:
    """Trial points: throws, and half as many from the tails of all the components alike."""
    rng, parts = np.random.default_rng(seed), split(model)
    wide = [part.draws(-(-PILOTS // (2 * len(parts))), rng, width) for part in parts]
    points = np.vstack([throws(model, PILOTS, rng), *wide])
    return np.clip(points, *model.parameters.limits)[:, kept]


def _own_starts(part: Part, kept: Sequence[int]) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(0)
    mean, covariance = moments(part, 32 * len(part.order), rng)
    return np.vstack([mean, part.draws(OWN_DRAWS, rng)])[:, kept], covariance[np.ix_(kept, kept)]


def _outliers(model: Model, kept: Sequence[int]) -> Floats:
    """The throws that go furthest in any one parameter. A small, separate mode is among them."""
    drawn = throws(model, OUTLIER_THROWS, np.random.default_rng(0))
    pulls = model.parameters.separation(model.mode, drawn) / np.diag(model.covariance) ** 0.5
    either_side = np.hstack([pulls[:, kept], -pulls[:, kept]])
    furthest = either_side.argmax(axis=0)[np.argsort(-either_side.max(axis=0))[:OUTLIERS]]
    return drawn[np.unique(furthest)][:, kept]


def rms_difference(first: Floats, second: Floats) -> float:
    """How far two costs differ in Δχ², which a constant does not change."""
    return 2 * float(np.std(first - second))
