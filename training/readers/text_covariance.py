"""A covariance as text, perhaps with names, central values and bounds in extra columns or rows."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.layers.base import MAX_PARAMETERS
from nfconstraint.parameters import quote_names
from nfconstraint.training.readers.layout import Layout, cells, unescaped
from nfconstraint.training.readers.roles import named
from nfconstraint.training.readers.table import Matrix, given_names
from nfconstraint.training.readers.text import is_text, no_header, not_a_number

EXTRAS = {
    "central": "(central|best|bestfit|prior|nominal)(values?)?|means?|values?|cent(re|er)|mode",
    "lower": "(lower|low|min)(bounds?|limits?)?|lb",
    "upper": "(upper|high|max)(bounds?|limits?)?|ub",
    "error": "errors?|sigmas?|uncertaint(y|ies)|std",
}


def extras(names: list[str]) -> dict[str, str]:
    """From each role to the first of `names` that has it."""
    return {role: found[0] for role, text in EXTRAS.items() if (found := named(names, text))}


def is_covariance(layout: Layout) -> bool:
    """Whether it is too short for a chain, and has a covariance's name, labels or symmetry."""
    most = layout.width + len(EXTRAS)
    if len(layout.sample) > most or sum(1 for _ in islice(layout.rows(), most + 1)) > most:
        return False
    labels = {unescaped(row[0].strip()) for row in layout.sample}
    if "cov" in layout.path.name.lower() or len(labels & set(layout.header or ())) > 1:
        return True
    try:
        matrix = read_text_covariance(layout, None).covariance
    except InputError:
        return False
    return np.allclose(matrix, matrix.T, rtol=1e-3, atol=0)


def read_text_covariance(layout: Layout, names: Sequence[str] | None) -> Matrix:
    path, grid = layout.path, _Grid(layout)
    rows, columns, labels = grid.rows, grid.columns, grid.labels
    # A parameter may be called `sigma` or `mean`: it is then on both sides, or the rest is square.
    beside = (
        {}
        if len(columns) == len(rows) and not labels
        else extras([name for name in columns if name not in labels])
    )
    below = extras([name for name in labels if name not in columns])
    across = {name: i for name, i in columns.items() if name not in beside.values()}
    down = [i for i in range(len(rows)) if not labels or labels[i] not in below.values()]
    if len(across) != len(down):
        raise InputError(
            f"{path} is not a square matrix: it has {len(down)} rows, and {len(across)} columns "
            f"({quote_names(across)})"
        )
    own = [labels[i] for i in down] if labels else list(across)
    if labels and layout.header:
        if odd := sorted(set(own) ^ set(across)):
            raise InputError(f"{path}: only the rows or only the columns have {quote_names(odd)}")
        across = {name: across[name] for name in own}
    elif names is None and not labels and not layout.header:
        own = given_names(None, len(down), path)
    places = list(across.values())
    vectors = {
        role: grid.numbers(down, [columns[name]], role)[:, 0] for role, name in beside.items()
    } | {role: grid.numbers([labels.index(name)], places, role)[0] for role, name in below.items()}
    matrix = Matrix(
        path=path,
        format="text covariance",
        columns=own if names is None else given_names(names, len(down), path),
        covariance=grid.numbers(down, places, "covariance"),
        central=vectors.get("central"),
    )
    matrix.limit(vectors.get("lower"), vectors.get("upper"))
    if names is None and not labels and not layout.header and layout.above:
        matrix.notes.append(f"The parameters are numbered: {no_header(layout)}.")
    if "error" in vectors:
        apply_errors(matrix, vectors["error"])
    return matrix


def apply_errors(matrix: Matrix, errors: Floats) -> None:
    """Errors beside a matrix either scale its correlations or repeat its diagonal."""
    diagonal = np.diag(matrix.covariance)
    if np.allclose(diagonal, 1):
        matrix.covariance = matrix.covariance * np.outer(errors, errors)
        matrix.notes.append("The matrix holds correlations, and is scaled by the errors.")
    elif not np.allclose(diagonal, errors**2, rtol=0.1, atol=0):
        raise InputError(f"{matrix.path}: the errors disagree with the diagonal of the matrix")


class _Grid:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        if layout.width > MAX_PARAMETERS + len(EXTRAS) + 1:
            raise InputError(f"{layout.path} has more than {MAX_PARAMETERS:,} parameters")
        self.rows = list(islice(layout.rows(), layout.width + len(EXTRAS) + 1))
        if len(self.rows) > layout.width + len(EXTRAS):
            raise InputError(f"{layout.path} is not a covariance: it has more rows than columns")
        first, *_ = by_column = list(zip(*layout.sample, strict=True))
        labelled = is_text(first) or not any(layout.number(cell) is not None for cell in first)
        starts = [cells(text, layout.separator)[0].strip() for _, text in self.rows if labelled]
        self.labels = list(map(unescaped, starts))
        header = layout.header or [f"column {i + 1}" for i in range(layout.width)]
        used = [i for i in range(labelled, layout.width) if any(by_column[i]) or layout.header]
        self.columns = {header[i]: i for i in used if header[i]}
        if len(self.columns) < sum(bool(header[i]) for i in used):
            raise InputError(f"{layout.path} gives two columns the same name")

    def numbers(self, rows: list[int], columns: list[int], role: str) -> Floats:
        layout, values = self._layout, np.empty((len(rows), len(columns)))
        for i, (number, text) in enumerate(self.rows[row] for row in rows):
            place, row = f"{layout.path}, line {number}", cells(text, layout.separator)
            if len(row) != layout.width:
                raise InputError(f"{place} has {len(row)} cells, but others have {layout.width}")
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
