"""Whole stretches of a chain set apart, so that held-out rows are not neighbours of fitted ones."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.training.chain import Chain, rows_in_a_piece
from nfconstraint.training.samples.rows import Integers, Samples
from nfconstraint.training.samples.surveying import Survey

FOLDS = 8
TUNING, HELD_OUT = 3, 7
FITTED = [fold for fold in range(FOLDS) if fold not in (TUNING, HELD_OUT)]
# A stretch holds about this many effective samples or more, and a fold at most so many stretches.
STRETCH, MAX_STRETCHES = 20, 12


class Split(NamedTuple):
    fitted: Samples
    tuning: Samples
    """These choose between the checkpoints of one training."""
    held_out: Samples
    """No model has been fitted or tuned on these."""
    unfitted: Samples
    """Both of the last two, which choose between finished models."""


def folds(found: Survey) -> Integers:
    """The fold of each row."""
    count = int(np.clip(found.effective_samples // (STRETCH * FOLDS), 1, MAX_STRETCHES))
    return np.arange(len(found.samples)) * count * FOLDS // len(found.samples) % FOLDS


def split(found: Survey) -> Split:
    fold, samples = folds(found), found.samples
    fitted = np.isin(fold, FITTED)
    return Split(*(samples[rows] for rows in (fitted, fold == TUNING, fold == HELD_OUT, ~fitted)))


def kept_pieces(found: Survey) -> Iterator[tuple[Floats, Floats, Integers]]:
    """Points, weights and folds of the rows in memory."""
    fold, samples, size = folds(found), found.samples, rows_in_a_piece(len(found.parameters))
    for start in range(0, len(samples), size):
        rows = slice(start, start + size)
        yield samples.points[rows], samples.weights[rows], fold[rows]


def all_pieces(found: Survey, chain: Chain) -> Iterator[tuple[Floats, Floats, Integers]]:
    """The same of every row past the burn-in, from another pass over the chain."""
    fold, samples = folds(found), found.samples
    columns = chain.parameters.positions(found.parameters.names)
    for index in np.unique(samples.run):
        kept, first = np.flatnonzero(samples.run == index), 0
        kept = kept[np.argsort(samples.row[kept])]
        for points, weights, _ in chain.pieces(chain.runs[index]):
            rows = first + np.arange(len(points))
            first += len(points)
            before = np.searchsorted(samples.row[kept], rows, side="right") - 1
            settled = found.unwrapped(points[before >= 0].take(columns, axis=1))
            yield settled, weights[before >= 0], fold[kept][before[before >= 0]]
