"""How a text table is laid out: its separator, its decimal mark, its header and its first row."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from nfconstraint.errors import ChoiceError, InputError
from nfconstraint.training.readers import roles
from nfconstraint.training.readers.table import check_width

SAMPLE_LINES = 100
MAX_COMMENTS = 100_000
MAX_LINE = 2**22
# In order of preference. A space stands for any run of white space.
SEPARATORS = "\t;|, "

NUMBER = re.compile(r"(?ai)\s*[-+]?((\d+([.,]\d+|\.)?|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")
# What a spreadsheet writes for a failed formula begins like a comment.
COMMENT = re.compile(r'\s*"?(#(?!N/A|DIV/0!|VALUE!|NUM!|REF!|NAME\?|NULL!|#+[,;\t]\S)|//|%\s|```)')
_BLANK = re.compile(r'[\s,;|"]*$')


class Line(NamedTuple):
    number: int
    text: str


def lines(path: Path) -> Iterator[Line]:
    """The lines that are not blank, with their line ends."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(iter(partial(file.readline, MAX_LINE), ""), 1):
                if len(text) == MAX_LINE:
                    raise InputError(f"{path}, line {number} has over {MAX_LINE:,} characters")
                if not _BLANK.match(text):
                    yield Line(number, text)
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is neither UTF-8 text nor a known binary format: if it is a table, save it "
            "with the encoding UTF-8"
        ) from None


def cells(text: str, separator: str) -> list[str]:
    if '"' not in text:
        return text.split() if separator == " " else text.rstrip("\n").split(separator)
    if separator == " ":
        text = " ".join(text.split())
    return next(csv.reader([text.rstrip("\n")], delimiter=separator, skipinitialspace=True))


def _numbers(row: list[str]) -> int:
    return sum(NUMBER.fullmatch(cell) is not None for cell in row)


@dataclass(frozen=True)
class Layout:
    path: Path
    separator: str
    decimal: str
    header: list[str] | None
    first_line: int
    sample: list[list[str]]
    """The cells of the first whole rows."""
    above: list[Line]
    """The titles, comments and header."""
    comments: list[str]
    """The comments down to the end of the sample."""

    @property
    def width(self) -> int:
        return len(self.sample[0])

    def rows(self) -> Iterator[Line]:
        for line in lines(self.path):
            if line.number >= self.first_line and not COMMENT.match(line.text):
                yield line

    def number(self, cell: str) -> float | None:
        other = "," if self.decimal == "." else "."
        if other in cell or not NUMBER.fullmatch(cell):
            return None
        return float(cell.replace(",", "."))


def find_layout(path: Path, named: bool = False) -> Layout:
    """With `named`, the user gives the names, and any one of several headers will do."""
    head, content = _head(path)
    separator, width = _separator(path, content)
    whole = {
        line.number: row for line in content if len(row := cells(line.text, separator)) == width
    }
    most = max(map(_numbers, whole.values()))
    first = next(
        number for number, row in whole.items() if 2 * _numbers(row) > most and not _counts(row)
    )
    sample = [row for number, row in whole.items() if number >= first]
    above = [line for line in head if line.number < first]
    header = None
    if found := _header(path, above, separator, sample, named):
        last, header = found
        first = last + 1
    comments = [line.text for line in head if COMMENT.match(line.text)]
    above = [line for line in above if line.number < first]
    return Layout(path, separator, _decimal(path, sample), header, first, sample, above, comments)


def _head(path: Path) -> tuple[list[Line], list[Line]]:
    head: list[Line] = []
    content: list[Line] = []
    for line in lines(path):
        head.append(line)
        if not COMMENT.match(line.text):
            content.append(line)
        if len(content) == SAMPLE_LINES or len(head) == MAX_COMMENTS:
            break
    if not head:
        raise InputError(f"{path} is empty")
    if "\0" in head[0].text:
        raise InputError(f"{path} is neither UTF-8 text nor a known binary format")
    return head, content


def _separator(path: Path, content: list[Line]) -> tuple[str, int]:
    """The separator and the width of row that give the most numbers."""
    scores: Counter[tuple[str, int]] = Counter()
    for separator in SEPARATORS:
        for line in content:
            try:
                row = cells(line.text, separator)
            except csv.Error:
                continue
            check_width(len(row), path)
            scores[separator, len(row)] += 0 if _counts(row) else _numbers(row)
    if not +scores:
        raise InputError(f"{path} has no rows of numbers")
    # `1,5 2,5` has two numbers between commas too, but in three cells.
    return max(scores, key=lambda key: (scores[key], -key[1] if key[0] in ", " else 0))


def _counts(row: list[str]) -> bool:
    """Whether this is the header 0, 1, 2 … that pandas gives to unnamed columns."""
    filled = row[1:] if row and not row[0] else row
    return len(filled) > 1 and all(cell == str(i) for i, cell in enumerate(filled))


def _decimal(path: Path, sample: list[list[str]]) -> str:
    numbers = [cell for row in sample for cell in row if NUMBER.fullmatch(cell)]
    commas = [cell for cell in numbers if "," in cell]
    if len(commas) <= sum("." in cell for cell in numbers):
        return "."
    if all(map(_THOUSANDS.fullmatch, commas)):
        raise InputError(
            f"{path}: the comma in {commas[0].strip()!r} could mark decimals or thousands; save "
            "the numbers with decimal points and without grouping"
        )
    return ","


def _header(
    path: Path, above: list[Line], separator: str, sample: list[list[str]], named: bool
) -> tuple[int, list[str]] | None:
    """The line that has a name for each column. A comment serves only if no other line does."""
    fitting = {line: names for line in above if (names := _names(line.text, separator, sample))}
    # A damaged first row fits too, and must be reported as a row.
    candidates = [line for line in fitting if not _numbers(fitting[line])] or list(fitting)
    if not candidates:
        return None
    plain = [line for line in candidates if not COMMENT.match(line.text)]
    best = (plain or candidates)[-1]

    def is_title(line: Line) -> bool:
        """Whether a line that could be the header may be passed over for `best`.

        A plain line directly above may not, since `best` could be a row of units. Nor may one
        that names weights where `best` names none.
        """
        own, chosen = (roles.named(fitting[which], roles.WEIGHT) for which in (line, best))
        gap = 1 if line in plain else 0
        return bool(plain) and line.number < best.number - gap and bool(chosen or not own)

    if not named and (rivals := [own for own in candidates if own != best and not is_title(own)]):
        one, other = sorted([rivals[-1].number, best.number])
        raise ChoiceError(
            f"{path}: lines {one} and {other} could both hold the names of the columns, as a title "
            "or a row of units can; delete one, or give --names"
        )
    return best.number, fitting[best]


def _names(text: str, separator: str, sample: list[list[str]]) -> list[str] | None:
    """The line as a header, if it has a name for each column that is filled."""
    # With a # for each column, as in GUNDAM's `#0 #1`, they belong to the names.
    if COMMENT.match(text) and text.count("#") < len(sample[0]) + (len(sample[0]) == 1):
        text = re.sub(r'^\s*("?)(#+|//|%) *', r"\1", text)
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    splits = [cells(text, separator)]
    if separator in " \t":  # aligned columns, whose names may hold single spaces
        splits.append(re.split(r"\s{2,}|\t", text.strip()))
    if separator == "\t":
        splits.append(text.split())
    filled = [any(cell.strip() for cell in column) for column in zip(*sample, strict=True)]
    for names in splits:
        if len(names) == len(filled) - 1 and not filled[-1]:
            names = [*names, ""]
        elif len(names) == len(filled) - 1 and _labelled(sample):
            names = ["", *names]
        while len(names) > len(filled) and not names[-1].strip():
            names.pop()
        gaps = (used and not name.strip() for name, used in zip(names[1:], filled[1:], strict=True))
        if len(names) == len(filled) and any(names) and not any(gaps):
            return [unescaped(name if text.startswith('"') else name.strip()) for name in names]
    return None


def _labelled(sample: list[list[str]]) -> bool:
    """Whether the first column holds the rows' names or numbers, which R leaves unnamed."""
    column = [row[0] for row in sample]
    if not all(cell.isdecimal() for cell in column):
        return not _numbers(column)
    # Dropping the burn-in or thinning leaves the old numbers.
    steps = {float(b) - float(a) for a, b in pairwise(column)}
    return len(steps) == 1 and min(steps) > 0


def unescaped(name: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking a name for a formula."""
    return re.sub(r"^'(?=[\W\d])", "", name)
