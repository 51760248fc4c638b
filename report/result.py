"""A report: its evidence, verdict, numbers, figures and page."""

import html
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.files import PathLike, atomic_path, check_destination
from nfconstraint.flow import Flow
from nfconstraint.parameters import suggestion
from nfconstraint.report.curves import Curve
from nfconstraint.report.numbers import numbers
from nfconstraint.report.predictions import Bands
from nfconstraint.report.reference import Reference
from nfconstraint.report.sample import Sample
from nfconstraint.report.verdict import Check, Verdict
from nfconstraint.report.weights import Weights

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(eq=False, repr=False)
class Report:
    """Get one from `validate`. In its samples, an angle is within half a period of the mode."""

    flow: Flow
    gaussian: Flow
    throws: Sample
    gaussian_throws: Sample
    chain: Reference | None = None
    weights: Weights | None = None
    reference: Sample | None = None
    """The chain, or else the model's draws weighted by the likelihood."""
    non_gaussianity: Floats = field(default_factory=lambda: np.zeros(0))
    shown: list[int] = field(default_factory=list)
    """The positions of the parameters in the figures."""
    scans: list[Curve] = field(default_factory=list)
    profiles: list[Curve] = field(default_factory=list)
    predictions: list[Bands] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    calls: int = 0

    @property
    def verdict(self) -> Verdict:
        return Verdict(tuple(self.checks))

    @property
    def numbers(self) -> dict[str, Any]:
        """What the JSON file holds."""
        return numbers(self)

    @property
    def figures(self) -> tuple[str, ...]:
        """The names of the figures that this evidence gives."""
        from nfconstraint.report.figures import catalogue

        return tuple(catalogue(self))

    def figure(self, name: str) -> "Figure":
        from nfconstraint.report.figures import catalogue

        if name not in (known := catalogue(self)):
            hint = suggestion(name, known) or f"; it has {', '.join(known)}"
            raise InputError(f"this report has no figure {name!r}{hint}")
        return known[name].draw()

    def html(self, title: str = "Validation report") -> str:
        """One page that needs no other file and runs no script."""
        from nfconstraint.report.page import page

        return page(self, title)

    def save(self, path: PathLike, title: str = "Validation report") -> None:
        """Write the page, and the numbers beside it with the ending `.json`."""
        page_file, numbers_file = destinations(path)
        text = json.dumps(self.numbers, indent=1, allow_nan=False)
        with atomic_path(page_file) as first, atomic_path(numbers_file) as second:
            first.write_text(self.html(title), encoding="utf-8")
            second.write_text(text + "\n", encoding="utf-8")

    def __repr__(self) -> str:
        return f"<Report on {self.flow!r}: {self.verdict.outcome}>"

    def _repr_html_(self) -> str:
        # In a frame, the page's style does not reach the notebook.
        style = "width:100%;height:40em;border:0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html())}"></iframe>'


def destinations(path: PathLike) -> tuple[Path, Path]:
    """Of the page and of the numbers. Another program's JSON, such as a workspace, is safe."""
    page_file = Path(path).expanduser()
    if page_file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot write {path}: a report's name must end in .html")
    numbers_file = page_file.with_suffix(".json")
    check_destination(page_file)
    if check_destination(numbers_file).exists():
        with numbers_file.open("rb") as file:
            if b'"nfconstraint validation"' not in file.read(100):
                raise InputError(
                    f"cannot write {numbers_file}: it exists and is not a report's numbers. Give "
                    "the page another name"
                )
    return page_file, numbers_file
