"""posteriordb's draws: a JSON list of chains, each a mapping from names to values, often zipped."""

import json
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.training.readers.roles import assign_roles
from nfconstraint.training.readers.table import Stream, Table, reading

# JSON cannot be read in pieces.
MAX_BYTES = 200_000_000


def read_posteriordb(path: Path, member: str | None) -> Table:
    with reading(path, "a JSON list of chains"):
        with (zipfile.Path(path, member) if member else path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{path} has over {MAX_BYTES:,} bytes of JSON: save it as Parquet")
        chains = json.loads(data)
        names = list(chains[0])
        if any(chain.keys() != set(names) for chain in chains):
            raise InputError(f"{path}: the chains do not all have the same parameters")
        arrays = [np.array([chain[name] for name in names], dtype=float).T for chain in chains]
    if any(array.ndim != 2 for array in arrays):
        raise InputError(f"{path}: each parameter of a chain must be a list of numbers")
    streams = [
        Stream(f"{path}, chain {i + 1}", len(array), partial(_read, array), burn_in=0)
        for i, array in enumerate(arrays)
    ]
    return assign_roles(
        Table(path=path, format="posteriordb draws", columns=names, streams=streams)
    )


def _read(array: Floats, wanted: Sequence[int]) -> Iterator[Floats]:
    yield array[:, wanted]
