"""A covariance as text, perhaps with names, central values and bounds in extra columns or rows."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.layers.base import MAX_PARAMETERS
from nfconstraint.parameters import quote_names
from nfconstraint.training.readers.layout import Layout, Line, cells, unescaped
from nfconstraint.training.readers.roles import EXTRAS, extras, named
from nfconstraint.training.readers.table import Matrix, given_names
from nfconstraint.training.readers.text import is_text, no_header, not_a_number


def is_covariance(layout: Layout) -> bool:
    """Whether it is too short for a chain, and has a covariance's name, labels or look."""
    most = layout.width + len(EXTRAS)
    if sum(1 for _ in islice(layout.rows(), most + 1)) > most:
        return False
    if "cov" in layout.path.name.lower() or max(_labels_in_header(layout)) > 1:
        return True
    try:
        matrix = read_text_covariance(layout, None).covariance
    except InputError:
        return False
    variances = np.diag(matrix)
    plausible = variances.min() > 0 and (matrix**2 <= np.outer(variances, variances)).all()
    return bool(plausible) or np.allclose(matrix, matrix.T, rtol=1e-3, atol=0)


def _labels_in_header(layout: Layout) -> list[int]:
    """For each column, how many of its cells are also names of columns."""
    header = {name.lower() for name in layout.header or () if name and not name.isdigit()}
    return [
        len({unescaped(cell.strip()).lower() for cell in column} & header)
        for column in zip(*layout.sample, strict=True)
    ]


def read_text_covariance(layout: Layout, names: Sequence[str] | None) -> Matrix:
    path, grid = layout.path, _Grid(layout)
    rows, columns = grid.rows, grid.columns
    # A parameter may be called `sigma` or `mean`: it is then on both sides, or the rest is square.
    beside = extras([name for name in columns if name not in rows])
    below = extras([name for name in rows if name not in columns])
    if len(columns) == len(rows) and not below and not grid.labelled:
        beside = {}
    if role := min(beside.keys() & below.keys(), default=None):
        raise InputError(f"{path} has both {beside[role]!r} and {below[role]!r}: keep one")
    across = {name: i for name, i in columns.items() if name not in beside.values()}
    down = {name: i for name, i in rows.items() if name not in below.values()}
    if len(across) != len(down):
        raise InputError(
            f"{path} is not a square matrix: it has {len(down)} rows, and {len(across)} columns "
            f"({quote_names(across)})"
        )
    if grid.labelled and down.keys() & across.keys():
        if odd := sorted(down.keys() ^ across.keys()):
            raise InputError(f"{path}: only the rows or only the columns have {quote_names(odd)}")
        across = {name: across[name] for name in down}
    if names is None and (grid.labelled or layout.header):
        names = list(down if grid.labelled else across)
    lines, places = list(down.values()), list(across.values())
    vectors = {
        role: grid.numbers(lines, [columns[name]], role)[:, 0] for role, name in beside.items()
    } | {role: grid.numbers([rows[name]], places, role)[0] for role, name in below.items()}
    matrix = Matrix(
        path=path,
        format="text covariance",
        columns=given_names(names, len(down), path),
        covariance=grid.numbers(lines, places, "covariance"),
        central=vectors.get("central"),
    )
    matrix.limit(matrix.columns, vectors.get("lower"), vectors.get("upper"))
    if names is None:
        matrix.notes.append(f"The parameters are numbered, as {no_header(layout)}.")
    if "error" in vectors:
        matrix.scale(vectors["error"])
    return matrix


class _Grid:
    """The rows and the columns of numbers, by name."""

    def __init__(self, layout: Layout) -> None:
        self._layout, path = layout, layout.path
        most = min(layout.width, MAX_PARAMETERS) + len(EXTRAS)
        self._lines = list(islice(layout.rows(), most + 1))
        if len(self._lines) > most:
            raise InputError(f"{path} has over {most:,} rows, too many for a covariance")
        header = layout.header or [f"column {i + 1}" for i in range(layout.width)]
        by_column = list(zip(*layout.sample, strict=True))
        matches, bounds = _labels_in_header(layout), extras(header).values()
        texts = [
            i
            for i, column in enumerate(by_column)
            if matches[i] or is_text(column) or (i == 0 and named(header[:1], "names?|parameters?"))
        ]
        texts = [i for i in texts if header[i] not in bounds]
        used = [
            i
            for i, column in enumerate(by_column)
            if i not in texts and header[i] and (any(column) or layout.header)
        ]
        self.labelled = bool(texts)
        labels = [f"row {i + 1}" for i in range(len(self._lines))]
        if texts:
            at = max(texts, key=matches.__getitem__)
            labels = [unescaped(self._cells(line)[at].strip()) for line in self._lines]
        self.rows = {label: i for i, label in enumerate(labels)}
        respelt = {label.lower(): label for label in labels}
        self.columns = {
            header[i] if header[i] in self.rows else respelt.get(header[i].lower(), header[i]): i
            for i in used
        }
        if len(self.columns) < len(used) or len(self.rows) < len(labels):
            raise InputError(f"{path} gives two rows or two columns the same name")

    def _cells(self, line: Line) -> list[str]:
        layout = self._layout
        if len(row := cells(line.text, layout.separator)) != layout.width:
            raise InputError(
                f"{layout.path}, line {line.number} has {len(row)} cells, but the other rows have "
                f"{layout.width}: the matrix must be written in full"
            )
        return row

    def numbers(self, rows: list[int], columns: list[int], role: str) -> Floats:
        layout, values = self._layout, np.empty((len(rows), len(columns)))
        for i, line in enumerate(self._lines[row] for row in rows):
            place, row = f"{layout.path}, line {line.number}", self._cells(line)
            for j, column in enumerate(columns):
                value = layout.number(row[column])
                if role in ("lower", "upper") and row[column].strip().lower() in ("", "none", "n"):
                    value = np.nan
                if value is None or not (np.isfinite(value) or role in ("lower", "upper")):
                    raise InputError(
                        f"{place}, column {column + 1}: {not_a_number(layout, row[column])}"
                    )
                values[i, j] = value
        return values
