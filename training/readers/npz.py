"""NumPy's `.npz` and `.npy`: one array of samples, one for each parameter, or a covariance."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from nfconstraint.arrays import Floats
from nfconstraint.errors import ChoiceError, InputError
from nfconstraint.parameters import quote_names, suggestion
from nfconstraint.training.chain import rows_in_a_piece
from nfconstraint.training.readers import roles
from nfconstraint.training.readers.choices import Choices
from nfconstraint.training.readers.npy import DiskArray, disk_arrays
from nfconstraint.training.readers.table import (
    Gather,
    Matrix,
    Stream,
    Table,
    element_names,
    given_names,
    reading,
)

SAMPLES = "(flat|posterior)?(samples?|chains?|points|throws|draws)|posterior"
COVARIANCE = "cov(ariance)?(matrix|mat)?"
WEIGHTS = f"w|{roles.WEIGHT}|{roles.LOG_WEIGHT}"
BOUNDS = "bounds|ranges|limits"
NAMES = "(par|param|parameter)?(names|labels)|columns|parameters|params"


def read_numpy(path: Path, choices: Choices, covariance: bool) -> Table | Matrix:
    with reading(path, "a NumPy file"):
        arrays = disk_arrays(path)
        key = choices.object
        if key is not None and key not in arrays:
            raise InputError(f"{path} has no array {key!r}{suggestion(key, arrays)}")
        blocks = [name for name, array in arrays.items() if len(array.shape) > 1]
        blocks = [k for k in blocks if not (arrays[k].dtype.names or roles.named([k], BOUNDS))]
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
            known = "|".join([WEIGHTS, *roles.VALUES])
            key = key if len(roles.named(columns, known)) == len(columns) else None
        if key is None and len(samples) > 1:
            raise ChoiceError(f"{path}: choose one of {quote_names(samples)} with --object")
        if key is None or arrays[key].dtype.names:
            choices.refuse(["names"], "arrays that have names: use --rename")
        return _table(path, arrays, key, names)


def _is_square(array: DiskArray) -> bool:
    return len(array.shape) == 2 and array.shape[0] == array.shape[1]


def _names(arrays: dict[str, DiskArray]) -> list[str] | None:
    keys = [key for key in roles.named(list(arrays), NAMES) if arrays[key].dtype.kind in "USO"]
    return arrays[keys[0]][...].astype(str).tolist() if keys else None


def _bounds(path: Path, arrays: dict[str, DiskArray]) -> tuple[Floats | None, Floats | None]:
    if keys := roles.named(list(arrays), BOUNDS):
        if arrays[keys[0]].shape[1:] != (2,):
            raise InputError(f"{path}: {keys[0]!r} must have a row (lower, upper) for each name")
        lower, upper = arrays[keys[0]][...].astype(float).T
        return lower, upper
    found = roles.extras(list(arrays))
    lower, upper = (
        arrays[found[side]][...].astype(float) if side in found else None
        for side in ("lower", "upper")
    )
    return lower, upper


def _matrix(
    path: Path,
    arrays: dict[str, DiskArray],
    key: str,
    names: Sequence[str] | None,
    choices: Choices,
) -> Matrix:
    covariance = arrays[key][...].astype(float)
    vectors = [name for name, array in arrays.items() if len(array.shape) == 1]
    beside = roles.extras(vectors)
    scaled = "error" in beside and np.allclose(np.diag(covariance), 1)
    if roles.NOT_A_COVARIANCE.search(key) and not scaled and choices.object is None:
        raise ChoiceError(
            f"{path}: by its name {key!r} is no covariance. If it is one, say so with --object"
        )
    centres = roles.named(vectors, roles.EXTRAS["central"])
    if len(centres) > 1 and (choices.central is None or hasattr(choices.central, "keys")):
        raise ChoiceError(
            f"{path}: the central values could be {quote_names(centres)}; give --central"
        )
    chosen = choices.central if isinstance(choices.central, str) else None
    if chosen is not None and chosen not in arrays:
        raise InputError(f"{path} has no array {chosen!r}{suggestion(chosen, vectors)}")
    central = chosen or beside.get("central")
    matrix = Matrix(
        path=path,
        format="NumPy covariance",
        columns=given_names(names, len(covariance), path),
        covariance=covariance,
        central=arrays[central][...].astype(float) if central else None,
        name=key,
        central_source=chosen,
    )
    matrix.limit(matrix.columns, *_bounds(path, arrays))
    if scaled:
        matrix.scale(arrays[beside["error"]][...].astype(float))
    return matrix


def _table(
    path: Path, arrays: dict[str, DiskArray], key: str | None, names: Sequence[str] | None
) -> Table:
    """`key` is the array that holds all parameters, if one does."""
    numeric = {
        name: array
        for name, array in arrays.items()
        if array.shape and (_is_real(array.dtype) or _fields(array.dtype))
    }
    lead = _leading_axes(path, numeric, key)
    columns = _columns(path, numeric, lead, key, names)
    read = partial(_read, path, numeric, {name: len(own) for name, own in columns.items()}, lead)
    streams = [
        Stream(str(path) if i is None else f"{path}, chain {i}", max(lead), partial(read, i))
        for i in (range(min(lead)) if len(lead) == 2 else [None])
    ]
    listed = [column for own in columns.values() for column in own]
    table = Table(path=path, format="NumPy file", columns=listed, streams=streams)
    roles.assign_roles(table)
    main = columns[key] if key else []
    others = [name for name in numeric if name not in columns]
    for name in others:
        # One that is about as long as the samples was meant to go with them.
        length = arrays[name].shape[0]
        if roles.named([name], WEIGHTS) or length > max(math.prod(lead) / 2, len(main)):
            raise InputError(f"{path}: {name!r} does not have the shape of the samples, {lead}")
    if key:
        beside = [column for name in columns if name != key for column in columns[name]]
        table.set_aside(beside, f"not in {key!r}")
        if not (table.weight or table.log_weight):
            table.weight = next(iter(roles.named(beside, "w")), None)
        table.limit(main, *_bounds(path, {k: arrays[k] for k in arrays if k not in columns}))
        limits = "|".join([roles.EXTRAS["lower"], roles.EXTRAS["upper"], BOUNDS])
        others = [name for name in others if not roles.named([name], limits)]
    odd = [name for name in arrays if arrays[name].shape == lead and name not in numeric]
    for dtype in (arrays[name].dtype for name in columns):
        odd += [field for field in dtype.names or () if not _is_real(dtype[field])]
    if weights := roles.named(odd, WEIGHTS):
        raise InputError(f"{path}: save the weights in {weights[0]!r} as real numbers")
    if odd:
        table.notes.append(f"Left out, as not real numbers: {quote_names(odd)}.")
    if others:
        table.notes.append(f"Left out, as of another length: {quote_names(others)}.")
    return table


def _is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.base.kind in "biuf"


def _fields(dtype: np.dtype[Any]) -> list[str]:
    """Those of a structured array that hold real numbers."""
    return [field for field in dtype.names or () if _is_real(dtype[field])]


def _columns(
    path: Path,
    arrays: dict[str, DiskArray],
    lead: tuple[int, ...],
    key: str | None,
    names: Sequence[str] | None,
) -> dict[str, list[str]]:
    """The names of the columns in each array that has a row for every sample."""

    def elements(name: str, shape: tuple[int, ...]) -> list[str]:
        return element_names(name, list(map(range, shape)), path)

    main = []
    if key and not arrays[key].dtype.names:
        main = given_names(names, math.prod(arrays[key].shape[len(lead) :]), path)
    columns = {}
    for name, array in arrays.items():
        if fields := _fields(array.dtype):
            if array.shape == lead:
                columns[name] = [c for f in fields for c in elements(f, array.dtype[f].shape)]
        elif name == key:
            columns[name] = main
        elif array.shape[: len(lead)] == lead:
            columns[name] = elements(name + "_" * (name in main), array.shape[len(lead) :])
    return columns


def _leading_axes(path: Path, arrays: dict[str, DiskArray], key: str | None) -> tuple[int, ...]:
    """The steps, and perhaps the chains. Of two, the longer is the steps."""
    if not arrays or (key is not None and key not in arrays):
        raise InputError(f"{path} has no array of real numbers; pickled objects are never loaded")
    if key is None:
        fewest = min(len(array.shape) for array in arrays.values())
        lead = max((array.shape[:fewest] for array in arrays.values()), key=math.prod)
    else:
        shape = arrays[key].shape
        lead = shape if arrays[key].dtype.names or len(shape) == 1 else shape[:-1]
    if len(lead) > 2:
        raise InputError(f"{path}: samples have at most three axes: chains, steps and parameters")
    return lead


def _read(
    path: Path,
    arrays: dict[str, DiskArray],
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
    fields = _fields(array.dtype)
    return structured_to_unstructured(array[fields], float) if fields else array
