"""Which bounds and seams are near enough to spoil a closed form."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from nfconstraint.arrays import Floats
from nfconstraint.model import Model
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Gaussian
from nfconstraint.reshape import ranges
from nfconstraint.reshape.part import Part

# Out to RADIUS σ, the bounds that are ignored change no Δχ² by more than twice NEGLIGIBLE.
RADIUS = 5.0
NEGLIGIBLE = 0.002
DRAWS = 4096
# A correlation among those draws that is below this may be chance.
CHANCE = 5 / DRAWS**0.5


def angles_are_narrow(gaussian: Gaussian, parameters: Parameters) -> bool:
    """Whether no two periodic images of a Gaussian overlap within reach."""
    periods = parameters.period[parameters.positions(gaussian.names)]
    return bool(((RADIUS + 1) * gaussian.sigma < periods / 2)[periods > 0].all())


def gaussian_bounds_matter(
    gaussian: Gaussian, model: Model, kept: Sequence[int], profiled: bool
) -> bool:
    """Whether the bounds of the dropped parameters change the shape of what is kept."""
    lower, upper = ranges.limits(model.parameters)
    bounded = [i for i in ranges.bounded(model.parameters) if i not in kept]
    if not gaussian.covariance[np.ix_(bounded, kept)].any():
        return False
    given = gaussian.marginal(gaussian.names[i] for i in kept)
    mode = model.parameters.unwrapped(gaussian.mean, model.mode)
    offset = mode[list(kept)] - given.mean
    centre = gaussian.mean + gaussian.covariance[:, kept] @ given.precision @ offset
    distance = (np.array([centre - lower, upper - centre]) / gaussian.sigma)[:, bounded]
    follows = _follows(gaussian, kept)[bounded]
    if profiled:
        return bool((distance < RADIUS * follows).any())
    return bool(_cut_share(distance, follows).sum() > NEGLIGIBLE)


def cuts_that_matter(model: Model, part: Part, kept: Sequence[int]) -> list[int]:
    """The dropped parameters with a bound that is not a wall and that changes the marginal."""
    ends = ranges.limits(model.parameters)
    for position, wall in zip(part.order, part.walls, strict=False):
        ends[[wall.lower is not None, wall.upper is not None], position] = np.nan
    bounded = np.setdiff1d(np.flatnonzero(np.isfinite(ends).any(axis=0)), kept)
    if not len(bounded):
        return []
    # The farthest draw on each side says how many σ away a bound is, whatever the skew.
    draws = part.draws(DRAWS, np.random.default_rng(0))
    low, middle, high = np.quantile(draws[:, bounded], [0, 0.5, 1], axis=0)
    distance = (ends[:, bounded] - middle) / [low - middle, high - middle]
    distance = -special.ndtri(1 / DRAWS) * np.where(np.isnan(distance), np.inf, distance)
    follows = np.ones(len(bounded))  # the covariance describes only the highest of several modes
    if len(model.architecture.components) == 1:
        gaussian = Gaussian(model.parameters.names, model.mode, model.covariance)
        curves = _curves(draws[:, bounded], draws[:, kept])
        follows = np.minimum(np.hypot(_follows(gaussian, kept)[bounded], curves), 1)
    shares = _cut_share(distance, follows)
    rising = np.argsort(shares)
    return sorted(bounded[rising[np.cumsum(shares[rising]) > NEGLIGIBLE]].tolist())


def _follows(gaussian: Gaussian, kept: Sequence[int]) -> Floats:
    """The multiple correlation of each parameter with the kept ones."""
    cross = gaussian.covariance[:, kept] / gaussian.sigma[:, None]
    precision = gaussian.marginal(gaussian.names[i] for i in kept).precision
    return np.sqrt(np.clip(((cross @ precision) * cross).sum(axis=1), 0, 1))


def _curves(dropped: Floats, kept: Floats) -> Floats:
    """The same for the squares of the kept ones: a banana has no linear correlation."""

    def standard(columns: Floats) -> Floats:
        return (columns - columns.mean(axis=0)) / columns.std(axis=0)

    dropped, kept = standard(dropped), standard(kept)
    unexplained = dropped - kept @ np.linalg.solve(kept.T @ kept, kept.T @ dropped)
    correlations = standard(kept**2).T @ unexplained / len(kept)
    return np.linalg.norm(np.where(abs(correlations) > CHANCE, correlations, 0), axis=0)


def _cut_share(distance: Floats, follows: Floats) -> Floats:
    """The most that each parameter's two bounds cut off, for kept values within the radius."""
    spread = np.sqrt(np.maximum(1 - follows**2, 1e-12))
    return special.ndtr((RADIUS * follows - distance) / spread).sum(axis=0)
