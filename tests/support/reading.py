"""Samples to write into files, and the whole of a chain to compare with them."""

import numpy as np


def draws(rows=60, size=3, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, size))


def whole(chain):
    """The points, weights and log-likelihood of all runs, one after another."""
    pieces = [piece for run in chain.runs for piece in chain.pieces(run)]
    return [None if part[0] is None else np.concatenate(part) for part in zip(*pieces, strict=True)]
