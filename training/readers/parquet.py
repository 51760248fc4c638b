"""Parquet tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
    with _open(path) as file:
        size = rows_in_a_piece(len(names))
        for batch in file.iter_batches(size, columns=names, use_threads=False):
            floats = (batch[name].cast("float64", safe=False) for name in names)
            yield np.array([column.to_numpy(zero_copy_only=False) for column in floats]).T
