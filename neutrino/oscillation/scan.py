"""The log-likelihood all over a grid, as matrix products."""

from collections.abc import Mapping

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.neutrino.oscillation.likelihood import LEAST_INTENSITY, Likelihood

Axes = Mapping[str, Floats]

# A block of this many events and grid points stays in the processor's cache.
BLOCK_EVENTS, BLOCK_POINTS = 128, 512
RANK_TOLERANCE = 1e-9


def mesh(axes: Axes) -> dict[str, Floats]:
    return dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True))


class Scan:
    """Call it with the values of the parameters that are not on the grid."""

    def __init__(self, likelihood: Likelihood, axes: Axes) -> None:
        self._likelihood, self._shape = likelihood, tuple(map(len, axes.values()))
        self._points = {name: values.ravel() for name, values in mesh(axes).items()}
        self._others = [n for n in likelihood.names if n not in (*axes, *likelihood.nuisances)]
        self._tabulated_at: list[float] | None = None

    def __call__(self, values: Mapping[str, float]) -> Floats:
        likelihood = self._likelihood
        if (others := [values[name] for name in self._others]) != self._tabulated_at:
            self._tabulate(values)
            self._tabulated_at = others
        response = np.hstack([term.response(values) for term in likelihood.terms]) @ self._shapes
        events, weights = response[:-1], likelihood.weights
        found = likelihood.count_term(response[-1] @ self._amounts)
        for start in range(0, len(found), BLOCK_POINTS):
            points = slice(start, start + BLOCK_POINTS)
            amounts = np.ascontiguousarray(self._amounts[:, points])
            for row in range(0, len(events), BLOCK_EVENTS):
                block = events[row : row + BLOCK_EVENTS] @ amounts
                np.log(np.maximum(block, LEAST_INTENSITY, out=block), out=block)
                found[points] += weights[row : row + BLOCK_EVENTS] @ block
        return found.reshape(self._shape)

    def _tabulate(self, values: Mapping[str, float]) -> None:
        """All the probabilities on a grid are mixtures of a few shapes in energy.

        With two flavours sin²2θ adds none, since it enters linearly, and Δm² about ten.
        """
        size = int(np.prod(self._shape))
        tables = [term.basis.table({**values, **self._points}) for term in self._likelihood.terms]
        table = np.vstack([np.broadcast_to(part, (len(part), size)) for part in tables])
        shapes, sizes, _ = np.linalg.svd(
            np.transpose(np.linalg.qr(table.T, mode="r")), full_matrices=False
        )
        self._shapes = shapes[:, sizes >= RANK_TOLERANCE * sizes[0]]
        self._amounts = self._shapes.T @ table
