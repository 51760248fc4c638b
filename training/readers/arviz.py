"""ArviZ's netCDF, as PyMC, NumPyro and CmdStanPy results are saved."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from nfconstraint.errors import InputError
from nfconstraint.training.chain import Values
from nfconstraint.training.readers.hdf5 import read_datasets
from nfconstraint.training.readers.table import Stream, Table, element_names

GROUP = "posterior"
LOG_DENSITY = "sample_stats/lp"


def read_arviz(path: Path, file: Any, key: str) -> Table:
    widths: dict[str, int] = {}
    columns: list[str] = []
    shapes = set()
    for name, array in file[key].items():
        if getattr(array, "ndim", 0) < 2 or array.dtype.kind not in "biuf":
            continue
        # netCDF's dimensions are HDF5's dimension scales.
        scales = [axis[0] if len(axis) else None for axis in array.dims]
        axes = [scale.name.rpartition("/")[2] for scale in scales[:2] if scale is not None]
        if axes not in ([], ["chain", "draw"]):
            raise InputError(f"{path}: {name!r} begins with the axes {axes}, not chain and draw")
        labels = [_labels(*axis) for axis in zip(scales[2:], array.shape[2:], strict=True)]
        columns += element_names(name, labels, path)
        widths[array.name] = math.prod(array.shape[2:])
        shapes.add(array.shape[:2])
    if len(shapes) != 1:
        raise InputError(f"{path}: the group {key!r} has no variables of one shape chain × draw")
    ((chains, draws),) = shapes
    value = None
    if key == GROUP and LOG_DENSITY in file and file[LOG_DENSITY].shape == (chains, draws):
        value, widths[LOG_DENSITY] = LOG_DENSITY, 1
        columns.append(value)
    # Warm-up draws have a group of their own.
    streams = [
        Stream(f"{path}, chain {i}", draws, partial(read_datasets, path, widths, draws, i, 0), 0)
        for i in range(chains)
    ]
    return Table(
        path=path,
        format="ArviZ posterior",
        columns=columns,
        streams=streams,
        value=value,
        values=Values.WITH_JACOBIAN,
    )


def _labels(scale: Any, length: int) -> Any:
    """The coordinates along an axis. One that has none holds zeros."""
    if scale is None or scale.shape != (length,):
        return range(length)
    labels = (scale.asstr() if scale.dtype.kind in "OS" else scale)[:].tolist()
    return labels if len(set(labels)) == length else range(length)
