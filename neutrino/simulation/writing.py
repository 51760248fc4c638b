"""Events written to a file that `read_events` reads back."""

import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.errors import InputError, needs_extra
from nfconstraint.files import PathLike, atomic_path
from nfconstraint.neutrino.simulation.events import WEIGHT, Events
from nfconstraint.parameters import quote_names


def write_events(events: Events, path: PathLike) -> None:
    """To `.csv`, `.parquet`, `.npz` or `.root`. If that fails, a file already there is kept."""
    writer = WRITERS.get(Path(path).suffix.lower())
    if writer is None:
        raise InputError(f"cannot write {path}: its name must end in one of {', '.join(WRITERS)}")
    # A spreadsheet takes other names for formulas, and ROOT for arrays.
    if odd := [name for name in events.names if not name.isidentifier()]:
        raise InputError(f"cannot write {quote_names(odd)}: use letters, digits and _ in a name")
    columns = {name: events[name] for name in events.names}
    if events.weights is not None:
        columns[WEIGHT] = events.weights
    with atomic_path(path) as scratch, needs_extra("train"):
        writer(scratch, columns)


def _arrow(columns: dict[str, Any]) -> Any:
    import pyarrow

    # Flags as 0 and 1, which every reader takes for numbers.
    return pyarrow.table({name: values * 1 for name, values in columns.items()})


def _csv(path: Path, columns: dict[str, Any]) -> None:
    from pyarrow import csv

    csv.write_csv(_arrow(columns), path)


def _parquet(path: Path, columns: dict[str, Any]) -> None:
    from pyarrow import parquet

    parquet.write_table(_arrow(columns), path)


def _npz(path: Path, columns: dict[str, Any]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)


def _root(path: Path, columns: dict[str, Any]) -> None:
    import uproot

    # Given a path, uproot would read it as a URL; its default UUID holds the network address.
    with path.open("w+b") as file, uproot.recreate(file, uuid_function=uuid.uuid4) as folder:
        tree = folder.mktree("events", {name: values.dtype for name, values in columns.items()})
        tree.extend(columns)


WRITERS = {".csv": _csv, ".parquet": _parquet, ".npz": _npz, ".root": _root}
