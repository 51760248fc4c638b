"""The columns of an event file as it names them, whatever its format."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.neutrino.simulation import nuisance
from nfconstraint.neutrino.simulation.events import named_arrays, numbers
from nfconstraint.parameters import quote_names, suggestion
from nfconstraint.training.readers.hdf5 import open_hdf5
from nfconstraint.training.readers.layout import find_layout
from nfconstraint.training.readers.npy import disk_arrays
from nfconstraint.training.readers.parquet import read_parquet
from nfconstraint.training.readers.root import TREES, Tree, open_root
from nfconstraint.training.readers.table import Table, reading
from nfconstraint.training.readers.text import read_text

NOT_NUMBERS = ("", "unnamed", "text", "not single numbers")


@dataclass(frozen=True)
class Source:
    """The names of a table's columns, and the function that reads some of them."""

    columns: list[str]
    read: Callable[[Sequence[str]], dict[str, Any]]
    unusable: Collection[str] = ()
    """Columns that are read only when asked for, as they do not seem to hold numbers."""
    notes: list[str] = field(default_factory=list)

    @property
    def is_flat_tree(self) -> bool:
        return set(self.columns) >= nuisance.SIGNATURE


def open_source(path: Path, tree: str | None) -> Source:
    if not path.is_file():
        raise InputError(f"{path} is {'not a file' if path.exists() else 'not found'}")
    with path.open("rb") as file:
        head = file.read(8)
    if head.startswith(b"root\x00"):
        return _root(path, tree)
    if head.startswith(b"\x89HDF"):
        return _hdf5(path, tree)
    if tree is not None:
        raise InputError(f"there is no tree {tree!r}: only ROOT and HDF5 files hold several tables")
    if re.match(rb"PK(\x03\x04|\x05\x06)|\x93NUMPY", head):
        return _numpy(path)
    return _table_source(read_parquet(path)) if head.startswith(b"PAR1") else _text(path)


def array_source(arrays: Mapping[str, Any]) -> Source:
    """Arrays, in memory or on disk, of which those with one number to an event are usable."""

    def read(names: Sequence[str]) -> dict[str, Any]:
        found = {name: numbers(arrays[name], name) for name in names}
        if len(lengths := {len(values): name for name, values in found.items()}) > 1:
            sizes = ", ".join(f"{name!r} has {size:,}" for size, name in lengths.items())
            raise InputError(f"the columns differ in length: {sizes}")
        return found

    unusable = [name for name, values in arrays.items() if not _is_column(values)]
    return Source(list(arrays), read, unusable)


def _is_column(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    return getattr(values, "ndim", 1) == 1 and getattr(dtype, "kind", "f") in "biuf"


def _table_source(table: Table) -> Source:
    (stream,) = table.streams

    def read(names: Sequence[str]) -> dict[str, Any]:
        values, start = np.empty((len(names), stream.rows)), 0
        for piece in stream.read([table.columns.index(name) for name in names]) if names else ():
            values[:, start : start + len(piece)] = piece.T
            start += len(piece)
        return dict(zip(names, values, strict=True))

    unusable = [name for name, reason in table.unused.items() if reason in NOT_NUMBERS]
    return Source(table.columns, read, unusable, table.notes)


def _text(path: Path) -> Source:
    with reading(path, "a table of events"):
        layout = find_layout(path)
        if layout.header is None:
            raise InputError(
                f"{path} needs a line above its rows that names each of the {layout.width} "
                "columns, such as p_mu,theta_mu"
            )
        return _table_source(read_text(layout, None, finished=True))


def _numpy(path: Path) -> Source:
    with reading(path, "a NumPy file"):
        stored = disk_arrays(path)
        arrays = {name: own[...] for name, own in stored.items() if not own.dtype.hasobject}
    if not stored:
        raise InputError("it is a spreadsheet or an archive: save the events as CSV, or unpack it")
    if not arrays:
        raise InputError("it holds only Python objects, which are never loaded as they run code")
    return array_source(_unpacked(arrays))


def _hdf5(path: Path, group: str | None) -> Source:
    with open_hdf5(path) as file:
        tables = ["/"] if any(_is_plain(item) for item in file.values()) else []
        file.visititems(lambda key, item: tables.append(key) if _is_table(item) else None)
        item = file[_choose(tables, group, "table")]
        members = item.items() if hasattr(item, "items") else [("table", item)]
        arrays = {key: own[...] for key, own in members if own is item or _is_plain(own)}
    return array_source(_unpacked(arrays))


def _is_plain(item: Any) -> bool:
    return hasattr(item, "dtype") and item.ndim > 0 and not item.dtype.names


def _is_table(item: Any) -> bool:
    return bool(item.dtype.names) if hasattr(item, "dtype") else any(map(_is_plain, item.values()))


def _unpacked(arrays: dict[str, Any]) -> dict[str, Any]:
    """The fields of the only structured array, or the columns of the only matrix, if named."""
    tables = [own for own in arrays.values() if own.dtype.names]
    if len(tables) == 1:
        return named_arrays(tables[0]) | {k: v for k, v in arrays.items() if v is not tables[0]}
    matrices = [own for own in arrays.values() if own.ndim == 2]
    labels = [arrays[key].astype(str).tolist() for key in ("names", "columns") if key in arrays]
    if len(matrices) == len(labels) == 1 and len(labels[0]) == matrices[0].shape[1]:
        return dict(zip(labels[0], matrices[0].T, strict=True)) | arrays
    if not any(map(_is_column, arrays.values())):
        raise InputError("no column has a name: save one array for each, or a structured array")
    return arrays


def _root(path: Path, key: str | None) -> Source:
    with open_root(path) as folder:
        trees = [name for name, kind in folder.classnames(cycle=False).items() if kind in TREES]
        key = _choose(trees, key or (nuisance.TREE if nuisance.TREE in trees else None), "tree")
        if not folder[key].num_entries:
            raise InputError(f"the tree {key!r} has no events")
        tree = Tree(path, folder, key)
    scalars = _table_source(tree.table("ROOT tree"))
    branches = {*tree.branches, *tree.skipped}
    extra = nuisance.hadron_columns(branches) if scalars.is_flat_tree else []
    if not extra:
        return scalars

    def read(names: Sequence[str]) -> dict[str, Any]:
        found = scalars.read([name for name in names if name not in extra])
        if len(found) < len(names):
            with open_root(path) as folder:
                found |= nuisance.read_hadrons(folder[key], branches)
        return found

    return Source([*(name for name in scalars.columns if name not in extra), *extra], read)


def _choose(found: list[str], wanted: str | None, kind: str) -> str:
    if not found:
        raise InputError(f"the file holds no {kind} of events")
    if wanted is None and len(found) > 1:
        raise InputError(f"there are several {kind}s: name one of {quote_names(found)} as the tree")
    key = found[0] if wanted is None else wanted.strip("/") or "/"
    if key not in found:
        raise InputError(
            f"there is no {kind} {key!r}, only {quote_names(found)}{suggestion(key, found)}"
        )
    return key
