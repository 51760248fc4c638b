"""One record for each point, from the moment it is chosen. A run folder stores them as such."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[Any]


class Stage(IntEnum):
    SURVEY = 0
    """Best fit, curvature, scans and the search for peaks."""
    TRAINING = 1
    VALIDATION = 2
    FIRST_DATA = 3


class Status(IntEnum):
    VALUE = 0
    OUTSIDE = 1
    """Beyond a bound, where the likelihood is zero at no call."""
    NAN_REGION = 2
    """NaN as at its neighbours, which counts as zero likelihood."""
    NAN = 3
    EXCEPTION = 4
    CRASH = 5
    TIMEOUT = 6
    INTERRUPTED = 7
    """Its worker was lost here. The point is tried again, and gets another row."""


def row_type(size: int, gradients: bool) -> np.dtype[Any]:
    return np.dtype(
        [
            ("point", "<f8", (size,)),
            ("log_likelihood", "<f8"),
            ("gradient", "<f8", (size if gradients else 0,)),
            ("log_proposal", "<f8"),
            ("log_checkpoint", "<f8"),
            ("fit", "<u4"),
            ("stage", "u1"),
            ("kind", "u1"),
            ("status", "u1"),
            ("has_gradient", "u1"),
            ("calls", "u1"),
            ("checksum", "<u4"),
        ]
    )


def failed(rows: Rows) -> NDArray[np.bool_]:
    return (rows["status"] >= Status.NAN_REGION) & (rows["status"] <= Status.TIMEOUT)


def unknown(rows: Rows) -> NDArray[np.bool_]:
    """Where a failure says nothing about the likelihood."""
    return rows["status"] >= Status.NAN


def final(rows: Rows) -> Rows:
    return rows[rows["status"] != Status.INTERRUPTED]


def count_calls(rows: Rows) -> int:
    return int(rows["calls"].sum())
