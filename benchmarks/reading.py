"""The time and memory that one pass over a long chain takes, beside its library reading it whole.

python benchmarks/reading.py FOLDER ROWS FORMAT...
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.training.readers import read_chain

NAMES = [f"param_{i}" for i in range(700)]
ROWS_IN_A_BLOCK = 25_000
MOST_ROWS_READ_WHOLE = 100_000


def blocks(rows: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(1)
    for _ in range(rows // ROWS_IN_A_BLOCK):
        columns = rng.standard_normal((len(NAMES), ROWS_IN_A_BLOCK))
        yield dict(zip(NAMES, columns, strict=True)) | {"LogL": (columns**2).sum(axis=0) / 2}


def write(path: Path, rows: int) -> None:
    import pyarrow
    import uproot
    from pyarrow import csv, parquet

    if path.suffix == ".root":
        with uproot.recreate(path, compression=None) as file:
            tree = file.mktree("posteriors", dict.fromkeys([*NAMES, "LogL"], float))
            for block in blocks(rows):
                tree.extend(block)
    elif path.suffix == ".npz":
        np.savez(path, samples=np.random.default_rng(1).standard_normal((rows, len(NAMES))))
    else:
        schema = pyarrow.schema(dict.fromkeys([*NAMES, "LogL"], pyarrow.float64()))
        kind = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
        with kind(path, schema) as writer:
            for block in blocks(rows):
                writer.write_table(pyarrow.table(block))


def in_pieces(path: Path) -> None:
    chain = read_chain(path)
    assert sum(len(piece.points) for piece in chain.pieces(chain.runs[0])) == chain.rows


def whole(path: Path) -> None:
    if path.suffix == ".root":
        import uproot

        uproot.open(path)["posteriors"].arrays(library="np")
    elif path.suffix == ".parquet":
        from pyarrow import parquet

        parquet.read_table(path, use_threads=False)
    elif path.suffix == ".npz":
        np.load(path)["samples"]
    else:
        np.loadtxt(path, delimiter=",", skiprows=1)


def measured(job: Callable[..., None], *arguments: Any) -> str:
    began = time.process_time()
    job(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return f"{time.process_time() - began:.1f} s of CPU, {peak:.2f} GB"


def main(folder: str, count: str, *formats: str) -> None:
    rows = int(float(count))
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for ending in formats:
            path = Path(folder) / f"chain_{rows}.{ending}"
            if not path.exists():
                pool.apply(write, (path, rows))
            for job in [in_pieces, whole] if rows <= MOST_ROWS_READ_WHOLE else [in_pieces]:
                print(path.name, job.__name__, pool.apply(measured, (job, path)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
