"""Parquet tables."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import needs_extra
from nfconstraint.training.chain import rows_in_a_piece
from nfconstraint.training.readers.roles import assign_roles
from nfconstraint.training.readers.table import Stream, Table, reading

BUFFER_BYTES = 2**16
COLUMNS_IN_A_BAND = 100
LARGE_GROUP = 20_000_000


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    with needs_extra("train"):
        from pyarrow import parquet

    # With a buffer, a row group is read page by page and not whole.
    with path.open("rb") as file, reading(path, "a Parquet file"):
        yield parquet.ParquetFile(file, buffer_size=BUFFER_BYTES, pre_buffer=False)


def read_parquet(path: Path) -> Table:
    with _open(path) as file:
        from pyarrow import types

        schema, rows = file.schema_arrow, file.metadata.num_rows
    stream = Stream(str(path), rows, partial(_read, path, schema.names))
    table = Table(path=path, format="Parquet table", columns=schema.names, streams=[stream])
    numeric = (types.is_floating, types.is_integer, types.is_decimal)
    others = [own.name for own in schema if not any(test(own.type) for test in numeric)]
    table.set_aside(others, "not single numbers")
    return assign_roles(table)


def _read(path: Path, columns: list[str], wanted: Sequence[int]) -> Iterator[Floats]:
    names = [columns[i] for i in wanted]
    size = rows_in_a_piece(len(names))
    with _open(path) as file:
        for group in range(file.num_row_groups):
            pieces = partial(_pieces, file, group, size)
            numbers = file.metadata.row_group(group).num_rows * len(names)
            if len(names) > COLUMNS_IN_A_BAND and numbers > LARGE_GROUP:
                yield from _by_bands(pieces, names)
            else:
                yield from pieces(names)


def _pieces(file: Any, group: int, size: int, names: list[str]) -> Iterator[Floats]:
    for batch in file.iter_batches(size, [group], names, use_threads=False):
        floats = (batch[name].cast("float64", safe=False) for name in names)
        yield np.array([column.to_numpy(zero_copy_only=False) for column in floats]).T


def _by_bands(
    pieces: Callable[[list[str]], Iterator[Floats]], names: list[str]
) -> Iterator[Floats]:
    """Through copies on disk, because each column that is being decoded holds about 3 MB."""
    with ExitStack() as stack:
        copies = []
        for first in range(0, len(names), COLUMNS_IN_A_BAND):
            copies.append(copy := stack.enter_context(tempfile.TemporaryFile()))
            count = 0
            for piece in pieces(names[first : first + COLUMNS_IN_A_BAND]):
                np.save(copy, piece)
                count += 1
            copy.seek(0)
        for _ in range(count):
            yield np.hstack([np.load(copy) for copy in copies])
