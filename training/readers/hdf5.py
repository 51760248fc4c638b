"""Arrays in HDF5 files, of which netCDF is one kind."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nfconstraint.arrays import Floats
from nfconstraint.errors import needs_extra
from nfconstraint.training.chain import rows_in_a_piece
from nfconstraint.training.readers.table import Gather, reading


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    with needs_extra("train"):
        import h5py

    # Without a lock, so that a sampler that is still writing is not stopped.
    with reading(path, "an HDF5 file"), h5py.File(path, "r", locking=False) as file:
        yield file


def read_datasets(
    path: Path,
    widths: Mapping[str, int],
    rows: int,
    chain: int,
    chain_axis: int,
    wanted: Sequence[int],
) -> Iterator[Floats]:
    """One chain from datasets whose first two axes are the chain and the step, in some order."""
    gather = Gather(widths, wanted)
    size = rows_in_a_piece(gather.width)
    with open_hdf5(path) as file:
        for start in range(0, rows, size):
            steps = slice(start, min(start + size, rows))
            index = (steps, chain) if chain_axis else (chain, steps)
            arrays = {key: file[key][index] for key in gather.keys}
            yield gather(steps.stop - start, arrays.__getitem__)
