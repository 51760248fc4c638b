"""Many bounded minimisations in step. One at a time, SciPy's overhead would be all of the cost."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nfconstraint.arrays import Floats
from nfconstraint.parameters import Parameters
from nfconstraint.reshape.cost import Cost

MAX_STEPS = 400
MEMORY = 8
# A parameter this many σ from a bound, and pushed towards it, is put on it.
SNAP = 1e-3
LONGEST_STEP = 30.0
# Where two minima are compared: unevenly, since a third one often lies half-way.
ON_THE_WAY = (0.05, 0.29, 0.58, 0.87)


class Minima(NamedTuple):
    points: Floats
    values: Floats
    gradients: Floats


def minimise(
    cost: Cost,
    starts: Floats,
    parameters: Parameters,
    free: Sequence[int],
    covariance: Floats,
    tolerance: float,
) -> Minima:
    """Projected L-BFGS on the columns `free` of each start; `covariance` roughly describes them."""
    points = starts.reshape(-1, starts.shape[-1]).copy()
    lower, upper = (limit[list(free)] for limit in parameters.limits)
    sigma = np.sqrt(np.diag(covariance))
    points[:, free] = np.clip(points[:, free], lower, upper)
    values, gradients = cost(points)
    live: NDArray[np.intp] = np.arange(len(points))
    length: Floats = np.ones(len(points))
    pairs: deque[Floats] = deque(maxlen=MEMORY)
    for _ in range(MAX_STEPS):
        here, slope = points[live][:, free], gradients[live][:, free]
        ahead = np.where(slope > 0, lower, upper)
        held = abs(ahead - here) <= SNAP * sigma
        step = np.where(held, ahead - here, -_newton(slope, held, covariance, pairs))
        step *= length[:, None]
        step /= np.maximum(abs(step / sigma).max(axis=1, keepdims=True) / LONGEST_STEP, 1.0)
        if not (going := -_dot(slope, step) > tolerance).all():
            if not going.any():
                break
            live, length = live[going], length[going]
            here, slope, step = here[going], slope[going], step[going]
            pairs = deque((pair[:, going] for pair in pairs), MEMORY)
        trial = points[live]
        trial[:, free] = np.clip(here + step, lower, upper)
        new_values, new_gradients = cost(trial)
        moved, change = trial[:, free] - here, new_gradients[:, free] - slope
        better = new_values < values[live] + 1e-4 * np.minimum(_dot(slope, moved), 0)
        pairs.append(np.where(better[:, None], [moved, change], 0.0))
        length = np.where(better, np.where(_dot(*pairs[-1]) > 0, 1.0, 2 * length), length / 4)
        length = np.minimum(length, 2.0**10)
        for old, new in (points, trial), (values, new_values), (gradients, new_gradients):
            old[live[better]] = new[better]
    shape = starts.shape
    return Minima(points.reshape(shape), values.reshape(shape[:-1]), gradients.reshape(shape))


def same_minimum(
    cost: Cost, parameters: Parameters, found: Minima, row: int, tolerance: float
) -> NDArray[np.bool_]:
    """Which minima along the first axis are as deep as that in `row`, and level all the way."""
    point, value = found.points[row], found.values[row]
    between = point + np.multiply.outer(ON_THE_WAY, parameters.separation(point, found.points))
    return (abs(np.concatenate([[found.values], cost(between)[0]]) - value) < tolerance).all(axis=0)


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->i", first, second)


def _newton(
    slope: Floats, held: NDArray[np.bool_], covariance: Floats, pairs: Sequence[Floats]
) -> Floats:
    """The estimated inverse Hessian of the parameters that are not held, times their slope."""
    columns = np.flatnonzero(held.any(axis=0))
    result, undo = np.where(held, 0.0, slope), []
    for pair in reversed(pairs):
        moved, change = np.where(held, 0.0, pair) if len(columns) else pair
        curvature = _dot(moved, change)
        weight = np.divide(1, curvature, out=np.zeros(len(slope)), where=curvature > 1e-30)
        share = weight * _dot(moved, result)
        result -= share[:, None] * change
        undo.append((moved, change, weight, share))
    result = result @ covariance
    if len(columns):  # condition the covariance on the parameters that each row holds
        mine = held[:, columns]
        block = covariance[np.ix_(columns, columns)]
        block = np.where(mine[:, :, None] & mine[:, None, :], block, np.eye(len(columns)))
        pull = np.linalg.solve(block, (mine * result[:, columns])[:, :, None])[:, :, 0]
        result -= pull @ covariance[columns]
    for moved, change, weight, share in reversed(undo):
        result += (share - weight * _dot(change, result))[:, None] * moved
    return result
