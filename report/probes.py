"""Points far from a peak, at which another mode would show."""

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Gaussian

NEAREST, FARTHEST = 3.0, 50.0
# A point this many σ out is nearer to any mode on its line within twice that than to the peak.
SWEEP = 14.0
SUSPECTS = 20


def far_points(
    peak: Gaussian, parameters: Parameters, ranking: list[int], count: int, rng: np.random.Generator
) -> Floats:
    """The peak's mirror images, a point each way along every parameter's valley, and random ones.

    `ranking` puts the least Gaussian parameters first, and they get the most attention.
    """
    home, sigma, suspects = peak.mean, peak.sigma, ranking[:SUSPECTS]
    valleys, axes = peak.covariance / sigma[:, None], np.diag(sigma)
    with np.errstate(invalid="ignore"):
        middle = np.nan_to_num((parameters.lower + parameters.upper) / 2, posinf=0, neginf=0)
    flips = (2 * (middle - home) / sigma)[suspects, None]
    mirrors = np.vstack([2 * (middle - home), flips * valleys[suspects], flips * axes[suspects]])
    sweep = np.stack([valleys[ranking], -valleys[ranking]], axis=1).reshape(-1, len(home)) * SWEEP

    chosen = np.where(
        rng.random(count) < 0.5, rng.choice(suspects, count), rng.choice(ranking, count)
    )
    base = rng.standard_normal((count, len(home)))
    base /= np.linalg.norm(base, axis=1, keepdims=True)
    anywhere = base @ np.linalg.cholesky(peak.covariance).T
    kind = rng.choice(3, (count, 1), p=[0.4, 0.25, 0.35])
    lines = np.choose(kind, [valleys[chosen], axes[chosen], anywhere])
    distances = NEAREST * (FARTHEST / NEAREST) ** rng.random((count, 1))
    scattered = rng.choice([-1.0, 1.0], (count, 1)) * distances * lines
    return np.clip(home + np.vstack([mirrors, sweep, scattered])[:count], *parameters.limits)
