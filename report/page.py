"""A report as one HTML page. The template escapes everything that it is given."""

import base64
import io
import warnings
from importlib import resources
from typing import TYPE_CHECKING

import jinja2
from matplotlib.figure import Figure

from nfconstraint.display import rounded
from nfconstraint.report.figures import catalogue

if TYPE_CHECKING:
    from nfconstraint.report.result import Report

DPI = 130


def page(report: "Report", title: str) -> str:
    sections: dict[str, list[dict[str, str | float]]] = {}
    for name, entry in catalogue(report).items():
        figure = entry.draw()
        shown = {"name": name, "caption": entry.caption, "png": _png(figure)}
        sections.setdefault(entry.section, []).append({**shown, "inches": figure.get_figwidth()})
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["as"] = lambda value, form: "" if value is None else format(value, form)
    environment.filters["to_error"] = lambda value, error: rounded(value, error)[0]
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(source).render(report.numbers, title=title, sections=sections)


def _png(figure: Figure) -> str:
    with warnings.catch_warnings():
        # A name's character that the font lacks is a box here, and right in the tables.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file := io.BytesIO(), format="png", dpi=DPI)
    return base64.b64encode(file.getvalue()).decode()
