"""The Gaussian that fits a best fit's surroundings, measured or checked."""

from dataclasses import dataclass, replace

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.search.climbing import Summit
from nfconstraint.training.search.probing import probe_lines, room, unconstrained

CHECK_DIRECTIONS, CHECK_SIGMAS = 12, 0.25
HARMLESS_MISMATCH = 0.005
# An eigenvalue this small, relative to the single parameters' curvatures, may be rounding noise.
DOUBTFUL = 1e-3


@dataclass(frozen=True)
class Peak:
    point: Floats
    cost: float
    covariance: Floats
    mismatch: float = np.inf
    """The variance that errors in the covariance add to ln(L/Gaussian), as `check` measures it."""
    fading: tuple[int, ...] = ()
    """Parameters with a bound close by, whose likelihood has died away before it."""

    @property
    def sigma(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    @property
    def correlation(self) -> Floats:
        return self.covariance / np.outer(self.sigma, self.sigma)

    @property
    def conditional_sigma(self) -> Floats:
        """Each parameter's error with all the others fixed."""
        return self.sigma / np.sqrt(np.diag(np.linalg.inv(self.correlation)))

    @property
    def log_mass(self) -> float:
        """ln of the integral of L, in the Gaussian approximation and up to a constant."""
        volume = np.log(self.sigma).sum() + np.linalg.slogdet(self.correlation)[1] / 2
        return float(volume - self.cost)


def hessian_calls(workers: Workers) -> int:
    size = len(workers.parameters)
    return 2 * size if workers.likelihood.has_gradient else size * (size + 1) + 1


def measure(workers: Workers, summit: Summit, rng: np.random.Generator) -> Peak:
    """The Hessian, repaired where a wall, a flat direction or noise makes it useless."""
    width = summit.axes.width
    hessian = _scaled_hessian(workers, summit)
    # Against a wall the slope confines a parameter, and between two bounds the range does.
    hessian += np.diag(np.maximum(0.0, 0.7 - np.diag(hessian)))
    values, vectors = np.linalg.eigh(hessian)
    if (doubtful := values < DOUBTFUL).any():
        directions = vectors.T[doubtful] / np.sqrt(np.maximum(abs(values[doubtful]), 1e-6))[:, None]
        lines = probe_lines(workers, summit.point, summit.cost, directions * width)
        lengths = lines.width * np.linalg.norm(directions, axis=1)
        # Errors in the Hessian tilt a flat direction a little, so it does not look endless.
        if (lengths > 1e6).any():
            raise unconstrained(
                workers.parameters, abs(vectors.T[doubtful][lengths.argmax()]) > 0.05
            )
        values[doubtful] = np.maximum(lengths, 1.0) ** -2
    factor = width[:, None] * vectors / np.sqrt(values)
    peak = within_range(workers, Peak(summit.point, summit.cost, factor @ factor.T))
    return replace(peak, mismatch=check(workers, peak, rng)[1])


def within_range(workers: Workers, peak: Peak) -> Peak:
    """Narrow the parameters whose error is larger than their range allows."""
    allowed = (workers.parameters.upper - workers.parameters.lower) / 3
    if not (too_wide := peak.sigma > allowed).any():
        return peak
    extra = np.where(too_wide, (peak.sigma / allowed) ** 2, 0.0)
    narrowed = np.linalg.inv(np.linalg.inv(peak.correlation) + np.diag(extra))
    return Peak(peak.point, peak.cost, narrowed * np.outer(peak.sigma, peak.sigma))


def _scaled_hessian(workers: Workers, summit: Summit) -> Floats:
    """In units of each parameter's width, at a point moved just clear of the bounds."""
    lower, upper = workers.parameters.limits
    size = len(summit.point)
    fraction = 0.1 if workers.likelihood.has_gradient else 0.3
    step = fraction * summit.axes.width
    centre = np.clip(summit.point, lower + 1.001 * step, upper - 1.001 * step)
    moves = np.diag(step)
    with np.errstate(invalid="ignore"):
        if workers.likelihood.has_gradient:
            found = workers.evaluate(centre + np.vstack([moves, -moves]), gradients=True)
            assert found.gradient is not None
            slopes = np.where(np.isfinite(found.log_likelihood)[:, None], found.gradient, np.nan)
            hessian = (slopes[size:] - slopes[:size]) * step / 2
        else:
            level = workers.cost(centre[None])[0]

            def both_ways(offsets: Floats) -> Floats:
                costs = workers.cost(centre + np.vstack([offsets, -offsets]))
                return costs.reshape(2, -1).sum(axis=0) - 2 * level

            own = both_ways(moves)
            hessian = np.diag(own)
            for i in range(1, size):
                hessian[i, :i] = both_ways(moves[i] + moves[:i]) - own[i] - own[:i]
        hessian = (hessian + hessian.T) / (2 * fraction**2)
    return np.where(np.isfinite(hessian), hessian, 0.0)


def check(workers: Workers, peak: Peak, rng: np.random.Generator) -> tuple[float, float]:
    """How far off a peak's position and covariance are, from a few random lines through it.

    Each is the variance that the fault adds to ln(L/Gaussian). Parameters next to a bound are
    held still.
    """
    axes = np.diag(peak.sigma)
    clearance = np.minimum(*(room(workers.parameters, peak.point, s * axes) for s in (1, -1)))
    free = clearance > 2 * CHECK_SIGMAS
    if not (size := int(free.sum())):
        return 0.0, np.inf
    precision = np.linalg.inv(peak.correlation)[np.ix_(free, free)]
    base = rng.standard_normal((size, CHECK_DIRECTIONS))
    base *= CHECK_SIGMAS / np.linalg.norm(base, axis=0)
    moves = np.zeros((CHECK_DIRECTIONS, len(free)))
    moves[:, free] = np.linalg.solve(np.linalg.cholesky(precision).T, base).T * peak.sigma[free]
    points = peak.point + np.vstack([k * moves for k in (-2, -1, 1, 2)])
    rises = workers.cost(points).reshape(4, -1) - peak.cost
    if not np.isfinite(rises).all():
        return 0.0, np.inf
    # Five-point formulas, which the likelihood's own cubic and quartic terms do not disturb.
    slope = np.array([1, -8, 8, -1]) @ rises / (12 * CHECK_SIGMAS)
    excess = np.array([-1, 16, 16, -1]) @ rises / (12 * CHECK_SIGMAS**2) - 1
    mismatch = size * excess.mean() ** 2 / 2 + size * (size + 2) * excess.var() / 4
    return float(size * np.mean(slope**2)), float(mismatch)


def check_gradient(
    workers: Workers, point: Floats, widths: Floats, rng: np.random.Generator
) -> None:
    """Refuse a gradient that does not belong to the function: it would bend the model silently."""
    lower, upper = workers.parameters.limits
    step = 0.1 * widths
    offsets = widths * rng.standard_normal((8, len(point)))
    centres = np.clip(point + offsets, lower + 1.001 * step, upper - 1.001 * step)
    moves = step * rng.choice([-1.0, 1.0], centres.shape) / np.sqrt(len(point))
    found = workers.evaluate(np.vstack([centres + moves, centres - moves]), gradients=True)
    assert found.gradient is not None
    with np.errstate(invalid="ignore"):
        actual = np.subtract(*found.log_likelihood.reshape(2, -1))
    claimed = (found.gradient.reshape(2, *moves.shape).sum(axis=0) * moves).sum(axis=1)
    finite = np.isfinite(actual)
    if not finite.any():
        return
    actual, claimed = actual[finite], claimed[finite]
    if not np.median(abs(claimed - actual)) <= 0.1 * np.median(abs(actual)) + 1e-3:
        raise InputError(
            "the gradient does not match the function: along test steps it is typically "
            f"{np.median(claimed * actual / (actual**2 + 1e-300)):.3g} times the function's own "
            "change. It must be the gradient of the function given, in the order of the names"
        )
