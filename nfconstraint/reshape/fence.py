"""Keep a quotient out of the far tails, where a trained flow only extrapolates.

Out there a flow may fall more slowly than the prior that it contained, and dividing by that prior
would make a false peak. So the cost rises beyond a fence, and a result that leans on it is refused.
"""

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Gaussian

# The fence stands this many of the result's σ from its centre, and farther if a mode lies there.
NEAREST, MARGIN = 6.0, 2.0
STIFFNESS = 4.0
MAX_SHARE_BEYOND = 1e-3


class Fence:
    def __init__(self, hessian: Floats, expected: Gaussian, inside: Floats) -> None:
        """Across each direction in which the priors' `hessian` is negative, around `inside`."""
        factor = np.linalg.cholesky(expected.covariance)
        curvatures, axes = np.linalg.eigh(factor.T @ hessian @ factor)
        falling = curvatures < -1e-9
        self._expected, self._stiffness = expected, STIFFNESS * (1 - curvatures[falling])
        self._axes = np.linalg.solve(factor.T, axes[:, falling])
        self._radius = np.maximum(abs(self._pulls(inside)).max(axis=0) + MARGIN, NEAREST)

    def cost(self, points: Floats) -> tuple[Floats, Floats]:
        beyond = self._beyond(points)
        force = self._stiffness * beyond
        return (force * beyond).sum(axis=-1) / 2, force @ self._axes.T

    def check(self, throws: Floats) -> None:
        outside = self._beyond(throws) != 0
        if outside.any(axis=1).mean() > MAX_SHARE_BEYOND:
            weights = abs(self._axes[:, np.argmax(outside.sum(axis=0))]) * self._expected.sigma
            names = Parameters(self._expected.names).quote(weights > weights.max() / 2)
            raise InputError(
                f"the result is improper: without the recorded prior it does not fall off along "
                f"{names}. Train again on the likelihood with the prior that you want"
            )

    def _pulls(self, points: Floats) -> Floats:
        return (points - self._expected.mean) @ self._axes

    def _beyond(self, points: Floats) -> Floats:
        pulls = self._pulls(points)
        return pulls - np.clip(pulls, -self._radius, self._radius)
