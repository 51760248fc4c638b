"""Arguments that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from nfconstraint.errors import InputError
from nfconstraint.files import check_destination
from nfconstraint.sampling import checked_count

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A .nfm file.")]


def option(metavar: str | None, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, **settings)


def output_option(metavar: str, text: str) -> Any:
    return option(metavar, text, "--output", "-o")


def seed_option(text: str, **settings: Any) -> Any:
    return option("N", text, min=0, **settings)


def whole_number(text: str) -> int:
    """A count such as `1000000` or `1e6`."""
    try:
        return checked_count(float(text), "the count", least=1)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a whole number, 1 or more") from None


def check_output(output: Path, *sources: Path | None) -> None:
    """Fail before any long work if `output` cannot be written, or is one of the inputs."""
    destination = check_destination(output)
    for source in (source.expanduser() for source in sources if source):
        if destination.exists() and source.exists() and destination.samefile(source):
            raise InputError(f"cannot write {output}: that would overwrite the input, {source}")


def distinct(files: list[Path] | None) -> list[Path]:
    """Without repeats, or an event could be in both the simulation and the pseudo-data."""
    return list({file.expanduser().resolve(): file for file in files or []}.values())


def option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a dataclass parameter as an option of its own."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def flat(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field: given.pop(field) for field in fields[name]})
        command(**given)

    listed = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name in own
        for parameter in (fields[name].values() if name in groups else [own[name]])
    ]
    vars(flat)["__signature__"] = inspect.Signature(listed)
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in listed}
    return flat


def given_options(group: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(group).items() if value is not None}


def refuse_options(what: str, *groups: Any) -> None:
    """An option that was ignored would leave its user believing that it had acted."""
    if names := [name for group in groups for name in given_options(group)]:
        raise InputError(f"--{names[0].replace('_', '-')} does not apply to {what}")


def assignments(flag: str, texts: list[str], form: str) -> dict[str, str]:
    """Each `NAME=VALUE`, where a name may hold `=` too."""
    values: dict[str, str] = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        if not (name and value):
            raise InputError(f"{flag} takes {form}, not {text!r}")
        if values.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name!r} both {values[name]!r} and {value!r}")
    return values
