"""Bounds and periods, in the form that arithmetic needs."""

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.parameters import Parameters

# C++ programs give ±DBL_MAX for no bound, and that overflows as soon as it is scaled.
ENDLESS = 1e100


def limits(parameters: Parameters) -> Floats:
    """The lower and upper limits as two rows."""
    ends = np.array(parameters.limits)
    return np.where(abs(ends) < ENDLESS, ends, np.copysign(np.inf, ends))


def bounded(parameters: Parameters) -> list[int]:
    return np.flatnonzero(np.isfinite(limits(parameters)).any(axis=0)).tolist()
