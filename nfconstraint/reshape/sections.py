"""The cost of some parameters, with the others minimised over or held fixed."""

from collections.abc import Sequence

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.model import Model
from nfconstraint.reshape.cost import batched, compiled
from nfconstraint.reshape.estimate import FAR_WIDTH, Estimate, pilots, rms_difference
from nfconstraint.reshape.fibre import ROWS, Fibre
from nfconstraint.reshape.part import split
from nfconstraint.reshape.trusted import require_trusted

TOLERANCE = 1e-11


def profile_cost(model: Model, kept: Sequence[int]) -> Estimate:
    """Its error is measured against a search from many more starts."""
    joint = compiled(model.density)
    fibres = [Fibre(joint, part, kept) for part in split(model)]

    def lowest(points: Floats) -> tuple[Floats, Floats]:
        found = [fibre.minima(points, TOLERANCE) for fibre in fibres]
        values = np.concatenate([minima.values for minima in found])
        # At a minimum, the free parameters' response adds nothing to the gradient.
        gradients = np.concatenate([minima.gradients[..., kept] for minima in found])
        best = np.argmin(values, axis=0), np.arange(len(points))
        return values[best], gradients[best]

    fresh = pilots(model, kept, seed=1)
    thorough = lowest(fresh)[0]
    for fibre in fibres:
        fibre.prune(pilots(model, kept, seed=0, width=FAR_WIDTH))
    error = rms_difference(lowest(fresh)[0], thorough)
    return Estimate.over(model, kept, batched(lowest, ROWS), error)


def slice_cost(model: Model, kept: Sequence[int], point: Floats) -> Estimate:
    """The model's own cost, with every other parameter at its value in `point`."""
    joint, fixed = compiled(model.density), [i for i in range(len(point)) if i not in kept]

    def whole(points: Floats) -> Floats:
        full = np.tile(point, (*points.shape[:-1], 1))
        full[..., kept] = points
        return full

    def check(best: Floats) -> None:
        names = [model.parameters.names[i] for i in fixed]
        require_trusted(model, whole(best), names, "the condition")

    def cost(points: Floats) -> tuple[Floats, Floats]:
        values, gradients = joint(whole(points))
        return values, gradients[..., kept]

    def starts(fibre: Fibre) -> tuple[Floats, Floats]:
        back = np.argsort(fibre.free)
        return fibre.starts(point[None, fixed])[:, 0, kept], fibre.covariance[np.ix_(back, back)]

    first, *others = (starts(Fibre(joint, part, fixed)) for part in split(model))
    parameters = model.parameters.subset(kept)
    return Estimate(parameters, cost, *first, check_best_fit=check, components=others)
