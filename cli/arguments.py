"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from nfconstraint.errors import InputError
from nfconstraint.files import check_destination
from nfconstraint.sampling import checked_count

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A .nfm file.")]


def whole_number(text: str) -> int:
    """A count such as `1000000` or `1e6`."""
    try:
        return checked_count(float(text), "the count", least=1)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a whole number, 1 or more") from None


def check_output(output: Path, source: Path | None) -> None:
    """Fail before any long work if `output` cannot be written, or is the command's input."""
    destination = check_destination(output)
    if source and destination.exists() and destination.samefile(source.expanduser()):
        raise InputError(f"cannot write {output}: that would overwrite the input, {source}")
