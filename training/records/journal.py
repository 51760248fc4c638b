"""The file of evaluations: rows of one size, only ever appended, each with its own checksum."""

import logging
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.training.rows import Rows

READ_BYTES = 2**23
SYNC_SECONDS = 2.0


class Journal:
    def __init__(self, path: Path, row_type: np.dtype[Any]) -> None:
        self._path, self._row_type = path, row_type
        self._file = path.open("ab", buffering=0)
        self._synced, self._warned = time.monotonic(), False
        self._drop_partial_row()

    def append(self, rows: Rows) -> None:
        rows["checksum"] = _checksums(rows)
        data = memoryview(rows.tobytes())
        try:
            while data:
                data = data[self._file.write(data) :]
        except BaseException:
            self._drop_partial_row()
            raise
        # The system holds what was written if this process is killed; this is for a power cut.
        if time.monotonic() > self._synced + SYNC_SECONDS:
            self.sync()

    def __iter__(self) -> Iterator[Rows]:
        """All the rows, a few megabytes at a time."""
        count = max(1, READ_BYTES // self._row_type.itemsize)
        with self._path.open("rb") as file:
            while len(rows := np.fromfile(file, self._row_type, count)):
                sound = rows["checksum"] == _checksums(rows)
                if not (sound.all() or self._warned):
                    logging.getLogger(__name__).warning("Skipping damaged rows in %s", self._path)
                    self._warned = True
                yield rows[sound]

    def sync(self) -> None:
        os.fsync(self._file.fileno())
        self._synced = time.monotonic()

    def close(self) -> None:
        with self._file:
            self.sync()

    def _drop_partial_row(self) -> None:
        size = os.fstat(self._file.fileno()).st_size
        self._file.truncate(size - size % self._row_type.itemsize)


def _checksums(rows: Rows) -> list[int]:
    """Of all but the last four bytes, which hold the checksum itself."""
    data, size = memoryview(rows.tobytes()), rows.dtype.itemsize
    return [zlib.crc32(data[start : start + size - 4]) for start in range(0, len(data), size)]
