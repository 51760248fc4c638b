"""Chains that share one table, in blocks or row by row."""

import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import IO, Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.training.chain import rows_in_a_piece
from nfconstraint.training.readers.table import Stream

MAX_CHAINS = 10_000


def scratch_file(owner: Any) -> IO[bytes]:
    """A file without a name, which lasts as long as `owner`."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file


def split(whole: Stream, column: int, wanted: list[int]) -> list[Stream]:
    """One stream of the columns `wanted` for each value in `column`."""
    counts: Counter[float] = Counter()
    for piece in whole.read([column]):
        counts.update(piece[:, 0].tolist())
        if len(counts) > MAX_CHAINS or (piece != np.floor(piece)).any():
            raise InputError(
                f"{whole.label}: the chains' numbers must be whole, and at most {MAX_CHAINS:,} "
                "different ones; leave the column out with --drop"
            )
    if len(counts) < 2:
        return [whole]
    rows = _SortedRows(whole, column, wanted, counts)
    return [
        Stream(f"{whole.label}, chain {key:g}", counts[key], partial(rows.read, key), whole.burn_in)
        for key in sorted(counts)
    ]


class _SortedRows:
    """A copy on disk, chain after chain. Without it every chain would cost a pass over all."""

    def __init__(self, whole: Stream, column: int, wanted: list[int], counts: Counter[float]):
        self._whole, self._column, self._wanted, self._counts = whole, column, wanted, counts
        self._starts = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
        self._row_bytes = 8 * len(wanted)

    @cached_property
    def _file(self) -> IO[bytes]:
        file, ends = scratch_file(self), dict(self._starts)
        for piece in self._whole.read([self._column, *self._wanted]):
            for key in np.unique(piece[:, 0]).tolist():
                rows = piece[piece[:, 0] == key, 1:]
                file.seek(ends[key] * self._row_bytes)
                file.write(rows.tobytes())
                ends[key] += len(rows)
        return file

    def read(self, key: float, wanted: Sequence[int]) -> Iterator[Floats]:
        assert wanted == self._wanted
        size, stop = rows_in_a_piece(len(wanted)), self._starts[key] + self._counts[key]
        for start in range(self._starts[key], stop, size):
            self._file.seek(start * self._row_bytes)
            data = self._file.read(min(size, stop - start) * self._row_bytes)
            yield np.frombuffer(data).reshape(-1, len(wanted))
