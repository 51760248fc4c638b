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
from nfconstraint.training.readers.root_covariance import NOT_A_COVARIANCE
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
        blocks = [name for name in blocks if not roles.named([name], BOUNDS)]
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
        if key is None:
            choices.refuse(["names"], "arrays that have names: use --rename")
        return _table(path, arrays, key, names)


def _is_square(array: DiskArray) -> bool:
    return len(array.shape) == 2 and array.shape[0] == array.shape[1]


def _names(arrays: dict[str, DiskArray]) -> list[str] | None:
    keys = [key for key in roles.named(list(arrays), NAMES) if arrays[key].dtype.kind in "USO"]
    return arrays[keys[0]][...].astype(str).tolist() if keys else None


def _vectors(arrays: dict[str, DiskArray], size: int) -> dict[str, Floats]:
    flat = [key for key, array in arrays.items() if len(array.shape) == 1]
    vectors = {role: arrays[key][...].astype(float) for role, key in extras(flat).items()}
    for role, key in extras([key for key in arrays if not arrays[key].shape]).items():
        if role in ("lower", "upper"):
            vectors.setdefault(role, np.full(size, arrays[key][...], float))
    if pairs := roles.named([key for key in arrays if arrays[key].shape[1:] == (2,)], BOUNDS):
        vectors["lower"], vectors["upper"] = arrays[pairs[0]][...].astype(float).T
    return vectors


def _matrix(
    path: Path,
    arrays: dict[str, DiskArray],
    key: str,
    names: Sequence[str] | None,
    choices: Choices,
) -> Matrix:
    vectors = _vectors(arrays, arrays[key].shape[0])
    scaled = "error" in vectors and np.allclose(np.diag(arrays[key][...]), 1)
    if NOT_A_COVARIANCE.search(key) and not scaled and choices.object is None:
        raise ChoiceError(
            f"{path}: by its name {key!r} is no covariance. If it is one, say so with --object"
        )
    centres = roles.named([k for k in arrays if len(arrays[k].shape) == 1], EXTRAS["central"])
    if len(centres) > 1 and (choices.central is None or hasattr(choices.central, "keys")):
        raise ChoiceError(
            f"{path}: the central values could be {quote_names(centres)}; give --central"
        )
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
        central_source=choices.central if isinstance(choices.central, str) else None,
    )
    matrix.limit(vectors.get("lower"), vectors.get("upper"))
    if scaled:
        matrix.scale(vectors["error"])
    return matrix


def _table(
    path: Path, arrays: dict[str, DiskArray], key: str | None, names: Sequence[str] | None
) -> Table:
    """`key` is the array that holds all parameters, if one does."""
    numeric = {
        name: array
        for name, array in arrays.items()
        if array.shape and (array.dtype.kind in "biuf" or array.dtype.names)
    }
    lead = _leading_axes(path, numeric, key)
    main = given_names(names, math.prod(numeric[key].shape[len(lead) :]), path) if key else []
    columns: dict[str, list[str]] = {}
    for name, array in numeric.items():
        if array.shape[: len(lead)] == lead:
            labels = list(map(range, array.shape[len(lead) :]))
            own = array.dtype.names or element_names(name + "_" * (name in main), labels, path)
            columns[name] = main if name == key else list(own)
    widths = {name: len(own) for name, own in columns.items()}
    read = partial(_read, path, numeric, widths, lead)
    streams = [
        Stream(str(path) if i is None else f"{path}, chain {i}", max(lead), partial(read, i))
        for i in (range(min(lead)) if len(lead) == 2 else [None])
    ]
    listed = [column for own in columns.values() for column in own]
    table = roles.assign_roles(
        Table(path=path, format="NumPy file", columns=listed, streams=streams)
    )
    table.ensemble = len(lead) == 2 and lead[0] > lead[1]
    others = {name: array for name, array in numeric.items() if name not in columns}
    for name, array in others.items():
        if roles.named([name], WEIGHTS) or math.prod(lead) < 2 * array.shape[0] > 2 * len(main):
            raise InputError(f"{path}: {name!r} does not have the shape of the samples, {lead}")
    if key is not None:
        beside = [name for name in listed if name not in main]
        table.set_aside(beside, f"not in {key!r}")
        if not (table.weight or table.log_weight):
            table.weight = next(iter(roles.named(beside, "w")), None)
        vectors = _vectors({k: arrays[k] for k in arrays if k not in columns}, len(main))
        unbounded = np.full(len(main), np.nan)
        ends = (vectors.get(side, unbounded) for side in ("lower", "upper"))
        table.bounds = {name: span(*pair) for name, *pair in zip(main, *ends, strict=True)}
        used = roles.named(list(others), "|".join([EXTRAS["lower"], EXTRAS["upper"], BOUNDS]))
        others = {name: array for name, array in others.items() if name not in used}
    odd = [name for name in arrays if arrays[name].shape == lead and name not in numeric]
    if odd:
        table.notes.append(f"Left out, as not real numbers: {quote_names(odd)}.")
    if weights := roles.named(odd, WEIGHTS):
        raise InputError(f"{path}: save the weights in {weights[0]!r} as real numbers")
    if others:
        table.notes.append(f"Left out, as of another length: {quote_names(others)}.")
    return table


def _leading_axes(path: Path, arrays: dict[str, DiskArray], key: str | None) -> tuple[int, ...]:
    """The steps, and perhaps the chains. Of two, the longer is the steps."""
    if not arrays or (key is not None and key not in arrays):
        raise InputError(f"{path} has no array of real numbers; pickled objects are never loaded")
    if key is None:
        fewest = min(len(array.shape) for array in arrays.values())
        lead = max((array.shape[:fewest] for array in arrays.values()), key=math.prod)
    else:
        lead = arrays[key].shape[:-1] or arrays[key].shape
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
    return structured_to_unstructured(array, float) if array.dtype.names else array
