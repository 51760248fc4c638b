"""NumPy's arrays on disk, alone or in an archive, read a slice at a time."""

import io
import shutil
import struct
import zipfile
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.training.readers.splitting import scratch_file

# NumPy's own limit is too low for the fields of a few hundred parameters.
MAX_HEADER = 2**19
_LOCAL_HEADER = struct.Struct("<26xHH")


class DiskArray:
    """`np.load` would read an array in an archive whole."""

    def __init__(self, path: Path, member: zipfile.ZipInfo | None) -> None:
        self._path, self._member = path, member
        with path.open("rb") as file, self._contents(file) as data:
            head = io.BytesIO(data.read(MAX_HEADER))
        version, _ = np.lib.format.read_magic(head)
        header = getattr(np.lib.format, f"read_array_header_{min(version, 2)}_0")
        shape, self._fortran, dtype = header(head, MAX_HEADER)
        if version == 3 and dtype.names:  # as version 2 but in UTF-8, and without a public reader
            dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
        self.shape, self.dtype, self._start = shape + dtype.shape, dtype.base, head.tell()

    def _contents(self, file: IO[bytes]) -> IO[bytes]:
        return zipfile.ZipFile(file).open(self._member) if self._member else file

    @cached_property
    def _place(self) -> tuple[Path | IO[bytes], int]:
        """The file that holds the numbers uncompressed, and where they begin."""
        if self._member is None:
            return self._path, self._start
        with self._path.open("rb") as file, self._contents(file) as data:
            if self._member.compress_type != zipfile.ZIP_STORED:
                copy = scratch_file(self)
                shutil.copyfileobj(data, copy)
                copy.flush()
                return copy, self._start
            while data.read(2**22):  # reading to the end verifies the checksum
                pass
            file.seek(self._member.header_offset)
            skipped = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
            return self._path, file.tell() + skipped + self._start

    def __getitem__(self, index: Any) -> Any:
        if self.dtype.hasobject:
            raise InputError(
                f"{self._path} holds Python objects, which are never loaded as that could run "
                "code: save names as strings and values as numbers"
            )
        # Mapped afresh each time, so that the pages already read leave this process's memory.
        file, start = self._place
        order: Literal["C", "F"] = "F" if self._fortran else "C"
        return np.array(np.memmap(file, self.dtype, "r", start, self.shape, order)[index])


def disk_arrays(path: Path) -> dict[str, DiskArray]:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return {"x": DiskArray(path, None)}
        with zipfile.ZipFile(file) as archive:
            members = [own for own in archive.infolist() if own.filename.endswith(".npy")]
    return {own.filename.removesuffix(".npy"): DiskArray(path, own) for own in members}
