"""A mean and a covariance from samples that may be few for the number of parameters."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import optimize

from nfconstraint.arrays import Floats
from nfconstraint.training.samples.folds import FOLDS
from nfconstraint.training.samples.rows import Integers


class Moments:
    """Weighted sums for each fold. `origin` is near the mean, which keeps the sums' digits."""

    def __init__(self, origin: Floats, pieces: Iterable[tuple[Floats, Floats, Integers]]) -> None:
        size, self._origin = len(origin), origin
        self._weights, self._sums = np.zeros(FOLDS), np.zeros((FOLDS, size))
        self._products = np.zeros((FOLDS, size, size))
        for points, weights, fold in pieces:
            for f in np.unique(fold):
                roots = np.sqrt(weights[fold == f])
                rows = (points[fold == f] - origin) * roots[:, None]
                self._weights[f] += roots @ roots
                self._sums[f] += roots @ rows
                self._products[f] += rows.T @ rows

    def plain(self, folds: Sequence[int]) -> tuple[Floats, Floats]:
        chosen = np.isin(np.arange(FOLDS), folds)
        shares = chosen / self._weights[chosen].sum()
        offset = shares @ self._sums
        covariance = np.tensordot(shares, self._products, 1) - np.outer(offset, offset)
        return self._origin + offset, covariance

    def shrunk(self, folds: Sequence[int], guess: Floats | None) -> tuple[Floats, Floats]:
        """With the variance along each principal axis measured on rows that did not set the axis.

        The sample covariance exaggerates its largest and smallest axes, the more so the fewer the
        samples. Without evidence this tends to the shape of `guess`, or to no correlation.
        """
        mean, covariance = self.plain(folds)
        factor = np.linalg.cholesky(np.diag(np.diag(covariance)) if guess is None else guess)
        whiten = np.linalg.inv(factor)
        variances = np.zeros(len(mean))
        for left_out in folds:
            rest = self.plain([fold for fold in folds if fold != left_out])[1]
            axes = np.linalg.eigh(whiten @ rest @ whiten.T)[1].T @ whiten
            centre, own = self.plain([left_out])
            along = np.sum(axes @ own * axes, axis=1) + (axes @ (centre - mean)) ** 2
            variances += self._weights[left_out] / self._weights[list(folds)].sum() * along
        axes = factor @ np.linalg.eigh(whiten @ covariance @ whiten.T)[1]
        return mean, axes * optimize.isotonic_regression(variances).x @ axes.T
