"""A flow mixed with a wider copy of itself, whose draws reach where the flow is too thin."""

import numpy as np
from numpy.typing import NDArray

from nfconstraint.arrays import Floats
from nfconstraint.flow import Flow


class Widened:
    def __init__(self, flow: Flow, share: float, rng: np.random.Generator) -> None:
        self._flow, self._share, self._rng = flow, share, rng
        # About the mean and not the mode, which may lie on a bound that the likelihood lacks.
        self._centre = flow.sample(1000, rng).mean(axis=0)
        # In many dimensions, draws that were much wider would all have no likelihood.
        stretch = 1 + min(1.5, 2 / np.sqrt(len(flow.names)))
        self._stretch = np.where(flow.model.parameters.is_periodic, 1.0, stretch)

    def sample(self, count: int) -> tuple[Floats, NDArray[np.bool_]]:
        """The draws, and which of them are the flow's own."""
        points, wide = self._flow.sample(count, self._rng), self._rng.random(count) < self._share
        points[wide] = self._centre + (points[wide] - self._centre) * self._stretch
        return points, ~wide

    def log_probs(self, points: Floats) -> tuple[Floats, Floats]:
        """The flow's, and the mixture's."""
        own = self._flow.log_prob(points)
        wide = self._flow.log_prob(self._centre + (points - self._centre) / self._stretch)
        wide += np.log(self._share) - np.log(self._stretch).sum()
        return own, np.logaddexp(own + np.log1p(-self._share), wide)
