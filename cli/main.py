"""The table of commands, and how their errors reach the user.

A command's module imports JAX, pyhf and the like only inside its function, so that all start fast.
"""

import io
import re
import signal
import sys
from typing import Annotated

import typer

from nfconstraint import NFConstraintError, __version__
from nfconstraint.cli import (
    demo,
    export,
    info,
    oscillation,
    refit,
    throw,
    train,
    validate,
    workspace,
)
from nfconstraint.cli.help_layout import Command
from nfconstraint.cli.terminal import printable

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(demo.app, name="demo")
for command in (
    train.train,
    refit.refit,
    info.info,
    validate.validate,
    throw.throw,
    workspace.fit,
    workspace.cls,
    export.export,
    oscillation.oscillation,
):
    app.command(cls=Command)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"nfconstraint {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Carry a fit's full likelihood to the next fit in one small file.

    To see it work, run `nfconstraint demo`. Each command has its own --help.
    """


def main() -> None:
    """The `nfconstraint` command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal can show a σ
    # A batch system's stop then unwinds like Ctrl-C, and leaves no half-written file behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="nfconstraint")
    except (NFConstraintError, OSError) as error:
        print(f"Error: {_message(error)}", file=sys.stderr)
        sys.exit(1)


def _message(error: Exception) -> str:
    """One line, and then any traceback of the user's own code."""
    message = str(error)
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    message, *trace = re.split(r"\n(?=Traceback \(most)", message, maxsplit=1)
    first = " ".join(line.strip() for line in message.splitlines())
    return "\n".join(map(printable, [first, *"".join(trace).splitlines()]))
