"""NumPy's `.npz` and `.npy`: one array of samples, one for each parameter, or a covariance."""

import math
import shutil
import struct
import zipfile
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names, suggestion
from nfconstraint.training.chain import rows_in_a_piece
from nfconstraint.training.readers import roles
from nfconstraint.training.readers.choices import Choices
from nfconstraint.training.readers.splitting import scratch_file
from nfconstraint.training.readers.table import (
    Gather,
    Matrix,
    Stream,
    Table,
    element_names,
    given_names,
    reading,
    span,
)
from nfconstraint.training.readers.text_covariance import EXTRAS, extras

SAMPLES = "(flat|posterior)?(samples?|chains?|points|throws|draws)|posterior"
COVARIANCE = "cov(ariance)?(matrix|mat)?"
NAMES = "(par|param|parameter)?(names|labels)|columns|parameters|params"
_LOCAL_HEADER = struct.Struct("<26xHH")


class _Array:
    """An array on disk. `np.load` would read one in an archive whole."""

    def __init__(self, path: Path, member: zipfile.ZipInfo | None) -> None:
        self._path, self._member = path, member
        with path.open("rb") as file, self._contents(file) as data:
            version = np.lib.format.read_magic(data)
            header = getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")
            self.shape, self._fortran, self.dtype = header(data)
            self._start = data.tell()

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
        order = "F" if self._fortran else "C"
        return np.array(np.memmap(file, self.dtype, "r", start, self.shape, order)[index])


def read_numpy(path: Path, choices: Choices, covariance: bool) -> Table | Matrix:
    with reading(path, "a NumPy file"):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                members = [own for own in archive.infolist() if own.filename.endswith(".npy")]
            arrays = {own.filename[:-4]: _Array(path, own) for own in members}
        else:
            arrays = {path.stem: _Array(path, None)}
        key = choices.object
        if key is not None and key not in arrays:
            raise InputError(f"{path} has no array {key!r}{suggestion(key, arrays)}")
        blocks = [name for name, array in arrays.items() if len(array.shape) > 1]
        samples, matrices = roles.named(blocks, SAMPLES), roles.named(blocks, COVARIANCE)
        preferred = (matrices if covariance else samples or matrices) or blocks
        key = key or (preferred[0] if len(preferred) == 1 else None)
        names = choices.names or _names(arrays)
        if key is not None and (covariance or key in matrices or _is_square(arrays[key])):
            return _matrix(path, arrays, key, names, choices)
        longest = max(array.shape[:1] for array in arrays.values())
        if key and len(arrays) > 1 and key not in (*samples, choices.object) and not names:
            # One array among others of its length is a parameter with several elements.
            columns = [name for name in arrays if arrays[name].shape == longest]
            known = "|".join([roles.WEIGHT, roles.LOG_WEIGHT, *roles.VALUES])
            key = key if len(roles.named(columns, known)) == len(columns) else None
        if key is None and len(samples) > 1:
            raise InputError(f"{path}: choose one of {quote_names(samples)} with --object")
        return _table(path, arrays, key, names)


def _is_square(array: _Array) -> bool:
    return len(array.shape) == 2 and array.shape[0] == array.shape[1]


def _names(arrays: dict[str, _Array]) -> list[str] | None:
    keys = [key for key in roles.named(list(arrays), NAMES) if arrays[key].dtype.kind in "USO"]
    return arrays[keys[0]][...].astype(str).tolist() if keys else None


def _vectors(arrays: dict[str, _Array]) -> dict[str, Floats]:
    flat = [key for key, array in arrays.items() if len(array.shape) == 1]
    return {role: arrays[key][...].astype(float) for role, key in extras(flat).items()}


def _matrix(
    path: Path, arrays: dict[str, _Array], key: str, names: Sequence[str] | None, choices: Choices
) -> Matrix:
    vectors = _vectors(arrays)
    if isinstance(choices.central, str):
        if choices.central not in arrays:
            raise InputError(f"{path} has no array {choices.central!r}")
        vectors["central"] = arrays[choices.central][...].astype(float)
    matrix = Matrix(
        path=path,
        format="NumPy covariance",
        columns=given_names(names, arrays[key].shape[0], path),
        covariance=arrays[key][...].astype(float),
        central=vectors.get("central"),
    )
    matrix.limit(vectors.get("lower"), vectors.get("upper"))
    return matrix


def _table(
    path: Path, arrays: dict[str, _Array], key: str | None, names: Sequence[str] | None
) -> Table:
    """The leading axes are the steps, and perhaps the chains. The longer one is the steps."""
    numeric = {
        name: array
        for name, array in arrays.items()
        if array.shape and (array.dtype.kind in "biuf" or array.dtype.names)
    }
    if not numeric or (key is not None and key not in numeric):
        raise InputError(f"{path} has no array of real numbers; pickled objects are never loaded")
    if key is not None:
        lead = numeric[key].shape[:-1] or numeric[key].shape
    else:
        shortest = min(len(array.shape) for array in numeric.values())
        lead = max((array.shape[:shortest] for array in numeric.values()), key=math.prod)
    if len(lead) > 2:
        raise InputError(f"{path}: samples have at most three axes: chains, steps and parameters")
    columns: dict[str, list[str]] = {}
    for name, array in numeric.items():
        if name == key:
            columns[name] = given_names(names, math.prod(array.shape[len(lead) :]), path)
        elif array.shape[: len(lead)] == lead:
            labels = list(map(range, array.shape[len(lead) :]))
            columns[name] = list(array.dtype.names or element_names(name, labels, path))
    others = [name for name in numeric if name not in columns]
    if odd := roles.named(others, f"{roles.WEIGHT}|{roles.LOG_WEIGHT}"):
        raise InputError(f"{path}: {odd[0]!r} does not have the shape of the samples, {lead}")
    steps_first = len(lead) == 2 and lead[0] > lead[1]
    chains = range(min(lead)) if len(lead) == 2 else [None]
    widths = {name: len(own) for name, own in columns.items()}
    read = partial(_read, path, numeric, widths, lead)
    streams = [
        Stream(str(path) if i is None else f"{path}, chain {i}", max(lead), partial(read, i))
        for i in chains
    ]
    listed = [column for own in columns.values() for column in own]
    table = Table(path=path, format="NumPy arrays", columns=listed, streams=streams)
    roles.assign_roles(table)
    table.ensemble = steps_first
    if key is not None:
        table.set_aside((name for name in listed if name not in columns[key]), f"not in {key!r}")
        vectors = _vectors({name: numeric[name] for name in others})
        unbounded = np.full(len(columns[key]), np.nan)
        ends = (vectors.get(side, unbounded) for side in ("lower", "upper"))
        table.bounds = {n: span(*pair) for n, *pair in zip(columns[key], *ends, strict=True)}
        others = [
            name
            for name in others
            if not roles.named([name], f"{EXTRAS['lower']}|{EXTRAS['upper']}")
        ]
    if others:
        table.notes.append(f"Left out, as of another length: {quote_names(others)}.")
    return table


def _read(
    path: Path,
    arrays: dict[str, _Array],
    widths: dict[str, int],
    lead: tuple[int, ...],
    chain: int | None,
    wanted: Sequence[int],
) -> Iterator[Floats]:
    gather, rows = Gather(widths, wanted), max(lead)
    # Other chains' rows may lie between, and their pages are read too.
    size = rows_in_a_piece(gather.width * math.prod(lead) // rows)
    for start in range(0, rows, size):
        steps = slice(start, min(start + size, rows))
        index = steps if chain is None else (steps, chain) if lead[0] > lead[1] else (chain, steps)
        with reading(path, "a NumPy file"):
            found = {key: _plain(arrays[key][index]) for key in gather.keys}
        yield gather(steps.stop - start, found.__getitem__)


def _plain(array: Any) -> Any:
    return structured_to_unstructured(array, float) if array.dtype.names else array
