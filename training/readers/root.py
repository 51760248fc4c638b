"""Any ROOT tree or RNTuple of samples."""

import json
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import ChoiceError, InputError, needs_extra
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
        raise ChoiceError(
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
        for name, branch in tree.items(recursive=False):
            if (shape := _shape(branch)) is None:
                self.skipped.append(name)
            else:
                self.branches[name] = element_names(name, list(map(range, shape)), path)

    @property
    def columns(self) -> list[str]:
        return [column for columns in self.branches.values() for column in columns]

    def read(self, start: int, stop: int, wanted: Sequence[int]) -> Iterator[Floats]:
        gather = Gather({name: len(columns) for name, columns in self.branches.items()}, wanted)
        with open_root(self._path) as folder:
            tree, size = folder[self._key], rows_in_a_piece(gather.width)
            queues = {name: _Queue(self._parts(tree, name, start)) for name in gather.keys}
            for first in range(start, stop, size):
                rows = min(size, stop - first)
                yield gather(rows, {name: own.take(rows) for name, own in queues.items()}.get)

    def _parts(self, tree: Any, name: str, start: int) -> Iterator[Any]:
        """A branch from `start` on, in the units in which it is compressed.

        uproot's `iterate` searches all baskets at each step, and unpacks a cluster again.
        """
        branch, baskets = tree[name], hasattr(tree[name], "basket")
        if baskets:
            edges = branch.entry_offsets
        else:
            edges = [*(cluster.num_first_entry for cluster in tree.cluster_summaries), self.entries]
        for i in range(bisect_right(edges, start) - 1, len(edges) - 1):
            if baskets:
                part = branch.basket(i).array(library="np")
            else:
                part = _regular(branch.array(entry_start=edges[i], entry_stop=edges[i + 1]))
            if part is not None and part.dtype == object:
                width = len(self.branches[name])
                even = set(map(len, part)) == {width}
                part = np.concatenate(part).reshape(-1, width) if even else None
            if part is None or math.prod(part.shape[1:]) != len(self.branches[name]):
                raise InputError(f"{self._path}: the length of {name!r} changes between entries")
            yield part[max(start - edges[i], 0) :]

    def table(self, kind: str, names: dict[str, str] | None = None) -> Table:
        """All entries as one chain. `names` replace those of some columns."""
        columns = [(names or {}).get(column, column) for column in self.columns]
        stream = Stream(str(self._path), self.entries, partial(self.read, 0, self.entries))
        table = Table(path=self._path, format=kind, columns=columns, streams=[stream])
        if self.skipped:
            skipped = quote_names(self.skipped)
            table.notes.append(f"Left out, as not numbers or of varying length: {skipped}.")
        return table


class _Queue:
    """Rows that arrive in parts of one size, and are taken in another."""

    def __init__(self, parts: Iterator[Any]) -> None:
        self._parts, self._left = parts, np.empty(0)

    def take(self, rows: int) -> Any:
        taken = []
        while rows:
            if not len(self._left):
                self._left = next(self._parts)
            taken.append(self._left[:rows])
            self._left, rows = self._left[rows:], rows - len(taken[-1])
        return np.concatenate(taken)


def _regular(array: Any) -> Any:
    """As a NumPy array, or None if the entries are not numbers or differ in length."""
    import awkward

    try:
        plain = awkward.to_numpy(array)
    except (ValueError, TypeError):
        return None
    return plain if plain.dtype.kind in "biuf" else None


def _shape(branch: Any) -> tuple[int, ...] | None:
    try:
        first = _regular(branch.array(entry_stop=SAMPLE_ENTRIES))
    except (ValueError, TypeError, NotImplementedError):  # a C++ class that uproot does not know
        return None
    return first.shape[1:] if first is not None and first.size else None


def read_tree(path: Path, folder: Any, key: str) -> Table:
    names = None
    if key == "throws" and folder.classnames(cycle=False).get("names") == "TObjString":
        # Our own throws, whose branches are the parameters' names made fit for C++.
        names = {branch: name for name, branch in json.loads(str(folder["names"])).items()}
    return assign_roles(Tree(path, folder, key).table(f"ROOT tree {key}", names))
