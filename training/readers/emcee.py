"""emcee's HDF5 backend."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.training.readers.hdf5 import read_datasets
from nfconstraint.training.readers.table import Stream, Table, given_names


def is_emcee(group: Any) -> bool:
    return "iteration" in group.attrs and "chain" in group


def read_emcee(path: Path, group: Any, names: Sequence[str] | None) -> Table:
    steps, walkers, size = group["chain"].shape
    # The arrays are allocated for the whole run, and hold zeros where it has not yet been.
    rows = min(steps, int(group.attrs["iteration"]))
    widths = {group["chain"].name: size, group["log_prob"].name: 1}
    streams = [
        Stream(f"{path}, walker {i}", rows, partial(read_datasets, path, widths, rows, i, 1))
        for i in range(walkers)
    ]
    return Table(
        path=path,
        format="emcee ensemble",
        columns=[*given_names(names, size, path), "log_prob"],
        streams=streams,
        value="log_prob",
        adjust=_adjust,
        notes=[] if names else ["emcee stores no names: give them with --names."],
    )


def _adjust(weights: Floats, values: Floats) -> tuple[Floats, Floats]:
    """A walker that starts where the prior is zero is recorded there until it first moves."""
    return weights * ~np.isneginf(values), values
