"""Rates as a polynomial in the dials' responses, for histograms with many events to a bin.

The product over dials of (1 + slope × response) has a term for each subset of the dials. Events
that share a bin and a flux parameter form a cell, and their coefficients are added up once. That
is exact wherever no weight is floored.
"""

from itertools import pairwise

import numpy as np
from scipy import sparse

from nfconstraint.arrays import Floats
from nfconstraint.neutrino.near.event_sums import SortedEvents

# Beyond this the coefficients no longer fit in memory or pay for the time to find them.
MAX_DIALS = 12
# A cell's number is its bin times this, plus its flux parameter.
FLUX_INDICES = 2**16


class Polynomial:
    def __init__(self, events: SortedEvents) -> None:
        cells = _cells(events)
        order = np.argsort(cells, kind="stable")
        found, starts = np.unique(cells[order], return_index=True)
        bins, self._flux_index = np.divmod(found, FLUX_INDICES)
        self._fill = sparse.csr_array(
            (np.ones(len(found)), (bins, np.arange(len(found)))),
            shape=(len(events.starts) - 1, len(found)),
        )
        self._coefficients = np.empty((len(found), 2 ** len(events.slopes)))
        for cell, (start, end) in enumerate(pairwise([*starts, len(cells)])):
            members = order[start:end]
            # Two halves of the dials make the sum over events one small matrix product.
            first, second = map(_subset_products, np.array_split(events.slopes[:, members], 2))
            self._coefficients[cell] = ((second * events.weights[members]) @ first.T).ravel()

    @staticmethod
    def pays_for(events: SortedEvents) -> bool:
        dials, count = events.slopes.shape
        return dials <= MAX_DIALS and len(np.unique(_cells(events))) * 2**dials < count * dials

    def rates(self, flux: Floats, responses: Floats) -> Floats:
        cells = self._coefficients @ _subset_products(responses.T)
        return (self._fill @ (cells * flux.T[self._flux_index])).T


def _cells(events: SortedEvents) -> np.ndarray:
    sizes = np.diff(events.starts).astype(np.intp)
    return np.repeat(np.arange(len(sizes)), sizes) * FLUX_INDICES + events.flux_index


def _subset_products(rows: Floats) -> Floats:
    """Row k is the product of the rows whose bits are set in k."""
    products = np.ones((2 ** len(rows), rows.shape[1]))
    for bit, row in enumerate(rows):
        np.multiply(products[: 2**bit], row, out=products[2**bit : 2 ** (bit + 1)])
    return products
