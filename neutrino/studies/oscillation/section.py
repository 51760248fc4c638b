"""What one part of the study found."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nfconstraint.files import atomic_path
from nfconstraint.neutrino.oscillation.probability import UNITS
from nfconstraint.neutrino.plotting import Figure, save_figures


class Check(NamedTuple):
    what: str
    found: str
    goal: str
    passed: bool

    @classmethod
    def below(cls, what: str, value: float, most: float, form: str) -> "Check":
        return cls(what, form.format(value), f"< {form.format(most)}", value < most)

    def row(self) -> list[str]:
        return [self.what, self.found, self.goal, "passed" if self.passed else "FAILED"]


@dataclass(frozen=True)
class Section:
    title: str
    name: str
    """Of the table's file."""
    rows: list[list[str]]
    checks: list[Check]
    figures: dict[str, Figure] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        write_table(self.rows, folder / f"{self.name}.csv")
        save_figures(self.figures, folder)


def write_table(rows: list[list[str]], path: Path) -> None:
    with atomic_path(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def span(name: str, ends: Any) -> str:
    """An interval of the parameter `name`, in the unit of its heading."""
    lower, upper = (end * UNITS[name][1] for end in ends)
    return f"{lower:.4f} to {upper:.4f}"
