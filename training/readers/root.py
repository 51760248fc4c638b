"""Any ROOT tree or RNTuple of samples."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError, needs_extra
from nfconstraint.parameters import quote_names
from nfconstraint.training.chain import rows_in_a_piece
from nfconstraint.training.readers.roles import assign_roles
from nfconstraint.training.readers.table import Gather, Stream, Table, element_names, reading

TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
SAMPLE_ENTRIES = 100


@contextmanager
def open_root(path: Path) -> Iterator[Any]:
    with needs_extra("train"):
        import uproot

    # Given a path, uproot would take it for a URL, and split it at a colon.
    with (
        path.open("rb") as file,
        reading(path, "a ROOT file"),
        uproot.open(file, array_cache=None, use_threads=False) as folder,
    ):
        yield folder


def choose(path: Path, kind: str, candidates: Sequence[str]) -> str:
    """The only candidate."""
    if len(candidates) > 1:
        raise InputError(
            f"{path} has several {kind}: choose one of {quote_names(candidates, 20)} with --object"
        )
    return candidates[0]


class Tree:
    """The branches that hold the same count of numbers in every entry."""

    def __init__(self, path: Path, folder: Any, key: str) -> None:
        self._path, self._key = path, key
        tree = folder[key]  # without a cycle, the latest
        self.entries = int(tree.num_entries)
        if not self.entries:
            raise InputError(f"{path} holds no samples: the tree {key!r} is empty")
        self.branches: dict[str, list[str]] = {}
        self.skipped: list[str] = []
        for name, shape in _shapes(tree):
            if shape is None:
                self.skipped.append(name)
            else:
                self.branches[name] = element_names(name, list(map(range, shape)), path)

    @property
    def columns(self) -> list[str]:
        return [column for columns in self.branches.values() for column in columns]

    def read(self, start: int, stop: int, wanted: Sequence[int]) -> Iterator[Floats]:
        gather = Gather({name: len(columns) for name, columns in self.branches.items()}, wanted)
        with open_root(self._path) as folder:
            size = rows_in_a_piece(gather.width)
            for arrays in _iterate(folder[self._key], gather.keys, start, stop, size):
                yield gather(len(arrays[gather.keys[0]]), partial(self._regular, arrays))

    def _regular(self, arrays: dict[str, Any], name: str) -> Any:
        array = arrays[name]
        if array.dtype != object:
            return array
        if set(map(len, array)) != {len(self.branches[name])}:
            raise InputError(f"{self._path}: the length of {name!r} changes from entry to entry")
        return np.concatenate(array)

    def table(self, kind: str, names: dict[str, str] | None = None) -> Table:
        """All entries as one chain. `names` replace those of some columns."""
        columns = [(names or {}).get(column, column) for column in self.columns]
        stream = Stream(str(self._path), self.entries, partial(self.read, 0, self.entries))
        table = Table(path=self._path, format=kind, columns=columns, streams=[stream])
        if self.skipped:
            skipped = quote_names(self.skipped)
            table.notes.append(f"Left out, as not numbers or of varying length: {skipped}.")
        return table


def _iterate(tree: Any, names: list[str], start: int, stop: int, size: int) -> Iterator[Any]:
    # A filter, because uproot would evaluate a list of names as Python expressions.
    chosen = set(names)
    return tree.iterate(
        filter_name=chosen.__contains__,
        entry_start=start,
        entry_stop=stop,
        step_size=size,
        library="np",
    )


def _shapes(tree: Any) -> Iterator[tuple[str, tuple[int, ...] | None]]:
    for name, branch in tree.items(recursive=False):
        yield name, _shape(branch)


def _shape(branch: Any) -> tuple[int, ...] | None:
    import awkward

    try:
        first = awkward.to_numpy(branch.array(entry_stop=SAMPLE_ENTRIES))
    except (ValueError, TypeError, NotImplementedError):
        return None
    return first.shape[1:] if first.dtype.kind in "biuf" and first.size else None


def read_tree(path: Path, folder: Any, key: str) -> Table:
    names = None
    if key == "throws" and folder.classnames(cycle=False).get("names") == "TObjString":
        # Our own throws, whose branches are the parameters' names made fit for C++.
        names = {branch: name for name, branch in json.loads(str(folder["names"])).items()}
    return assign_roles(Tree(path, folder, key).table(f"ROOT tree {key}", names))
