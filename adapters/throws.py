"""Throws written to CSV, NPZ or ROOT in constant memory."""

import csv
import io
import json
import re
import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from pydantic_core import to_json

from nfconstraint import sampling
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError, needs_extra
from nfconstraint.files import PathLike, atomic_path
from nfconstraint.flow import Flow, as_flow

__all__ = ["write_throws"]

CHUNK_VALUES = 2**19
# Each chunk makes one basket in each branch of a ROOT file. A shorter one is mostly overhead.
BASKET_ROWS = 4 * sampling.BLOCK_ROWS
LOG_PROB = "log_prob"


@dataclass(frozen=True)
class _Table:
    """What is to be written. The log-density, if asked for, is each chunk's last column."""

    names: tuple[str, ...]
    log_prob_name: str | None
    count: int
    chunk_rows: int
    chunks: Iterator[Floats]

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.names, self.log_prob_name) if self.log_prob_name else self.names


def write_throws(
    flow: Flow | PathLike,
    path: PathLike,
    count: int,
    seed: sampling.Seed = None,
    *,
    parameters: Iterable[str] | None = None,
    log_prob: bool = False,
    device: Any = None,
    progress: Callable[[int], object] | None = None,
) -> None:
    """Write the throws of `flow.sample(count, seed)` to a `.csv`, `.npz` or `.root` file.

    `parameters` picks and orders the columns. `log_prob` adds the log-density of the whole throw,
    the parameters left out included. `progress` is called with the size of each chunk written.
    `device` is as for `flow.sample`. If anything fails, a file already at `path` stays as it was.
    """
    flow = as_flow(flow)
    writer = _WRITERS.get(Path(path).suffix.lower())
    if writer is None:
        raise InputError(f"cannot write {path}: its name must end in one of {', '.join(_WRITERS)}")
    count = sampling.checked_count(count, "the number of throws")
    positions = flow.model.parameters.positions(flow.names if parameters is None else parameters)
    if not positions:
        raise InputError("no parameters to write: name at least one")
    names = flow.model.parameters.subset(positions).names
    # Whole blocks, so that the log-densities equal those of `flow.log_prob` to the last bit.
    rows = CHUNK_VALUES // len(flow.names) // sampling.BLOCK_ROWS * sampling.BLOCK_ROWS
    rows = max(rows, BASKET_ROWS if writer is _write_root else sampling.BLOCK_ROWS)
    throws = flow.sample_chunks(count, seed, chunk_size=rows, device=device)

    def chunks() -> Iterator[Floats]:
        for chunk in throws:
            chosen = chunk.take(positions, axis=1)
            yield np.column_stack([chosen, flow.log_prob(chunk)]) if log_prob else chosen
            if progress:
                progress(len(chunk))

    log_prob_name = _unused(LOG_PROB, flow.names) if log_prob else None
    with atomic_path(path) as scratch:
        writer(scratch, _Table(names, log_prob_name, count, rows, chunks()))


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _write_csv(path: Path, table: _Table) -> None:
    # The apostrophe stops a spreadsheet from taking a name for a formula, a number or a date.
    cells = [name if name[0].isalpha() or name[0] == "_" else "'" + name for name in table.columns]
    # This dialect quotes every cell, as spreadsheets also split at semicolons and spaces.
    dialect = csv.unix_dialect()
    if all(map(str.isidentifier, cells)):
        dialect.quoting = csv.QUOTE_MINIMAL
    header = io.StringIO()
    csv.writer(header, dialect).writerow(cells)
    with path.open("wb") as file:
        file.write(header.getvalue().encode())
        for chunk in table.chunks:
            # The shortest digits that read back exactly, as from `repr` but much faster.
            file.write(to_json(chunk.tolist())[2:-2].replace(b"],[", b"\n") + b"\n")


def _write_npz(path: Path, table: _Table) -> None:
    width = len(table.names)

    def start_array(archive: zipfile.ZipFile, name: str, shape: tuple[int, ...]) -> IO[bytes]:
        member = archive.open(f"{name}.npy", "w", force_zip64=True)
        header = {"descr": np.dtype(np.float64).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
        return member

    # A zip file takes one member at a time, so the log-densities wait on disk. The system's
    # temporary folder will not do, because it may be in memory.
    with zipfile.ZipFile(path, "w") as archive, tempfile.TemporaryFile(dir=path.parent) as waiting:
        with archive.open("names.npy", "w") as member:
            np.save(member, np.array(table.names), allow_pickle=False)
        with start_array(archive, "throws", (table.count, width)) as member:
            for chunk in table.chunks:
                member.write(chunk[:, :width].tobytes())
                waiting.write(chunk[:, width:].tobytes())
        if table.log_prob_name:
            waiting.seek(0)
            with start_array(archive, LOG_PROB, (table.count,)) as member:
                shutil.copyfileobj(waiting, member)


def _write_root(path: Path, table: _Table) -> None:
    with needs_extra("root"):
        import uproot

    branches = _branch_names(table.columns)
    # Given a path, uproot would read it as a URL; its default UUID holds the network address.
    with (
        path.open("w+b") as file,
        uproot.recreate(file, compression=None, uuid_function=uuid.uuid4) as folder,
    ):
        folder["names"] = json.dumps(dict(zip(table.names, branches, strict=False)))
        # Making room for more baskets writes the tree again, in a time quadratic in its branches.
        baskets = table.count // table.chunk_rows + 2
        types = dict.fromkeys(branches, np.float64)
        tree = folder.mktree("throws", types, initial_basket_capacity=baskets)
        for chunk in table.chunks:
            tree.extend(dict(zip(branches, chunk.T, strict=True)))


def _branch_names(names: tuple[str, ...]) -> list[str]:
    """Distinct C identifiers: ROOT reads `[2]` in a name as an array's size, and `/` as a type."""
    plain = {name: re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII) for name in names}
    taken = {name for name in names if plain[name] == name}
    for name in names:
        if plain[name] != name:
            plain[name] = _unused(plain[name], taken)
            taken.add(plain[name])
    return list(plain.values())


_WRITERS = {".csv": _write_csv, ".npz": _write_npz, ".root": _write_root}
