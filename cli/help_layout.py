"""How `--help` is laid out."""

import re
from typing import Any

from typer.core import TyperCommand


class Command(TyperCommand):
    """Typer's plain help, but with the options' headings and without Python's type names."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [re.sub("[{}]", "", piece) for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        parameters: list[Any] = self.get_params(ctx)
        for parameter in parameters:
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((parameter.metavar, parameter.help or ""))
                continue
            name, text = parameter.get_help_record(ctx)
            heading = getattr(parameter, "rich_help_panel", None) or "Options"
            text += "  [repeatable]" if parameter.multiple else ""
            sections.setdefault(heading, []).append((name, text))
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)
