"""Samples in CSV or in columns parted by white space."""

import io
import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import ChoiceError, InputError, needs_extra
from nfconstraint.training.chain import rows_in_a_piece
from nfconstraint.training.readers.layout import COMMENT, NUMBER, Layout, Line, cells
from nfconstraint.training.readers.table import Stream, Table, given_names, reading

# Lines wait to be parsed as Python objects, so narrow rows cost more than their numbers.
MAX_LINES_IN_A_PIECE = 100_000
TAIL_LINES, SUMMARY_LINES = 300, 10
SUMMARY = re.compile(r"(?i)(totals?|sum|mean|average|median|std|stdev|sd|min|max):?")


def read_text(
    layout: Layout, names: Sequence[str] | None, kind: str = "text table", finished: bool = False
) -> Table:
    """Every column, with no roles yet. `names` replace the header.

    With `finished`, no job is still writing the file, so its last line is never left out.
    """
    path = layout.path
    if names is None and layout.header is None:
        raise ChoiceError(f"{path}: {no_header(layout)}")
    header = given_names(layout.header if names is None else names, layout.width, path)
    columns = [name or f"column {i + 1}" for i, name in enumerate(header)]
    rows, notes = _whole_rows(layout, finished)
    titles = [line for line in layout.above[:-1] if not COMMENT.match(line.text)]
    if titles:
        notes.append(f"Skipped as titles in {path.name}: lines up to {titles[-1].number}.")
    stream = Stream(str(path), rows, partial(_read, layout, columns, rows))
    table = Table(path=path, format=kind, columns=columns, streams=[stream], notes=notes)
    for name, given, column in zip(columns, header, zip(*layout.sample, strict=True), strict=True):
        if not given:
            table.set_aside([name], "unnamed" if any(column) else "")
        elif is_text(column):
            table.set_aside([name], "text")
    return table


def is_text(column: Sequence[str]) -> bool:
    """Whether the cells are words, as opposed to numbers that are missing or written oddly."""
    return any(cell.strip() for cell in column) and not any(
        NUMBER.fullmatch(cell) or re.match(r"\W*\d", cell) for cell in column
    )


def no_header(layout: Layout) -> str:
    found = "there is no header"
    if layout.above:
        number, text = layout.above[-1]
        count = sum(bool(cell.strip()) for cell in cells(text.lstrip("# "), layout.separator))
        found = f"line {number} has {count} name{'s' * (count != 1)}"
    return (
        f"the rows have {layout.width} columns, but {found}. Put one name for each column above "
        'them ("in quotes" if it holds a space or a separator), or give --names'
    )


def _whole_rows(layout: Layout, finished: bool) -> tuple[int, list[str]]:
    """Count the rows, less a last one that a running or killed job left half written."""
    tail = deque(enumerate(layout.rows(), 1), maxlen=TAIL_LINES)
    for _, (number, text) in list(tail)[-SUMMARY_LINES:]:
        label = cells(text, layout.separator)[0].strip()
        if SUMMARY.fullmatch(label):
            raise InputError(
                f"{layout.path}, line {number} is a summary, {label!r}, and no sample: delete it"
            )
    count, last = tail.pop()
    row = cells(last.text, layout.separator)
    whole = len(row) >= layout.width
    if len(row) == layout.width and not last.text.endswith("\n"):
        # The cut may lie inside the last number, which then has a form that no other has.
        forms = {_form(cells(line.text, layout.separator)[-1]) for _, line in tail}
        whole = not forms or _form(row[-1]) in forms
    if whole or finished:
        return count, []
    return count - 1, [
        f"Left out, as it looks half written: {layout.path.name}, line {last.number}."
    ]


def _form(cell: str) -> str:
    return re.sub(r"\d", "0", cell.strip().lstrip("+-"))


def _read(layout: Layout, columns: list[str], rows: int, wanted: Sequence[int]) -> Iterator[Floats]:
    with needs_extra("train"):
        import pyarrow
        from pyarrow import csv

    keys = [str(i) for i in range(layout.width)]
    chosen = [keys[i] for i in wanted]
    spaced = layout.separator == " "
    parsing = csv.ParseOptions(delimiter="\t" if spaced else layout.separator)
    conversion = csv.ConvertOptions(
        column_types=dict.fromkeys(chosen, pyarrow.float64()),
        include_columns=chosen,
        null_values=[],
        decimal_point=layout.decimal,
    )
    remaining = islice(layout.rows(), rows)
    size = min(rows_in_a_piece(layout.width), MAX_LINES_IN_A_PIECE)
    with reading(layout.path, "a text table"):
        while batch := list(islice(remaining, size)):
            texts = ("\t".join(cells(text, " ")) + "\n" if spaced else text for _, text in batch)
            data = "".join(texts).encode()
            whole = csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(data) + 1)
            try:
                parsed = csv.read_csv(io.BytesIO(data), whole, parsing, conversion)
                piece = np.array([column.to_numpy() for column in parsed.columns]).T
            except pyarrow.ArrowInvalid:
                piece = np.empty(0)
            if len(piece) != len(batch) or np.isnan(piece).any():
                raise InputError(f"{layout.path}, {_fault(layout, columns, batch, wanted)}")
            yield piece


def _fault(layout: Layout, columns: list[str], batch: list[Line], wanted: Sequence[int]) -> str:
    """Find again, slowly, what the parser refused."""
    for number, text in batch:
        row = cells(text, layout.separator)
        if len(row) != layout.width:
            return f"line {number} has {len(row)} cells, but the other rows have {layout.width}"
        if [cell.strip() for cell in row] == layout.header:
            return f"line {number} repeats the header: give each chain as a file of its own"
        for i in wanted:
            if (value := layout.number(row[i])) is None or math.isnan(value):
                return f"line {number}, column {columns[i]!r}: {not_a_number(layout, row[i])}"
    return f"lines {batch[0].number} to {batch[-1].number}: a quote or a space is out of place"


def not_a_number(layout: Layout, cell: str) -> str:
    cell = cell.strip()
    if not cell:
        return "the cell is empty"
    if re.fullmatch(r"[-+]?\d+([.,'\s]\d+)+([eE][-+]?\d+)?", cell):
        return (
            f"{cell!r} is not a number with the decimal mark {layout.decimal!r}; save the numbers "
            "with one kind of mark and without grouping the thousands"
        )
    return f"{cell[:40]!r} is not a {'finite ' if NUMBER.fullmatch(cell) else ''}number"
