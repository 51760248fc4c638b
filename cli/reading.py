"""The options with which `train`, `info` and `validate` read chains and covariances."""

import csv
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from nfconstraint import Flow
from nfconstraint.cli.arguments import assignments, given_options, option
from nfconstraint.cli.terminal import progress_bar
from nfconstraint.errors import InputError

if TYPE_CHECKING:
    from nfconstraint.training.chain import Chain

Texts = list[str] | None
_option = partial(option, rich_help_panel="Reading chains and covariances")


@dataclass(frozen=True)
class Reading:
    pick: Annotated[
        Texts, _option("PATTERN", "Keep only these parameters. * and ? are wildcards.")
    ] = None
    drop: Annotated[Texts, _option("PATTERN", "Leave these columns out.")] = None
    rename: Annotated[Texts, _option("OLD=NEW", "Rename, as in 'xsec_*=dial_*'.")] = None
    bounds: Annotated[
        Texts, _option("PATTERN=LO:HI", "Set bounds, as in tau=0: or 'flux_*=0:2'.")
    ] = None
    periodic: Annotated[
        Texts, _option("PATTERN", "These are angles, whose bounds span one period.")
    ] = None
    names: Annotated[str | None, _option("A,B,...", "The names, if the file has none.")] = None
    object: Annotated[
        str | None, _option("NAME", "The tree, matrix, group or array, if the file has several.")
    ] = None
    weight: Annotated[str | None, _option("COLUMN", "A chain's weights.")] = None
    log_likelihood: Annotated[str | None, _option("COLUMN", "A chain's ln L.")] = None
    nll: Annotated[str | None, _option("COLUMN", "A chain's -ln L.")] = None
    chi2: Annotated[str | None, _option("COLUMN", "A chain's -2 ln L.")] = None
    burn_in: Annotated[
        float | None,
        _option("N", "The rows to skip in each chain, or, if below 1, their fraction."),
    ] = None
    central: Annotated[
        Texts,
        _option("[PATTERN=]VALUE", "A covariance's central values, or the name of their vector."),
    ] = None

    def read(self, files: list[Path]) -> "Chain | Flow":
        from nfconstraint.training.readers import read

        options = given_options(self)
        if self.rename:
            options["rename"] = assignments("--rename", self.rename, "OLD=NEW")
        if self.bounds:
            given = assignments("--bounds", self.bounds, "PATTERN=LO:HI")
            options["bounds"] = {pattern: _ends(text) for pattern, text in given.items()}
        if self.names is not None:
            options["names"] = [name.strip() for name in next(csv.reader([self.names]), [])]
        if self.central:
            options["central"] = _central(self.central)
        with progress_bar("Reading"):
            return read(files, **options)


def is_model(path: Path) -> bool:
    """By its name, or by the length and the JSON with which a safetensors file begins."""
    if path.suffix.lower() == ".nfm":
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


def _ends(text: str) -> tuple[float | None, float | None]:
    try:
        lower, upper = (float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise InputError(f"--bounds takes LO:HI, LO: or :HI after the =, not {text!r}") from None
    return lower, upper


def _central(texts: list[str]) -> float | list[float] | str | dict[str, float]:
    try:
        if len(texts) == 1 and "=" not in texts[0]:
            values = [float(text) for text in texts[0].split(",")]
            return values if len(values) > 1 else values[0]
    except ValueError:
        return texts[0]
    # A bare number is for those that no pattern matches, so it goes first.
    listed = [f"*={text}" for text in texts if "=" not in text]
    listed += [text for text in texts if "=" in text]
    given = assignments("--central", listed, "PATTERN=VALUE")
    try:
        return {pattern: float(value) for pattern, value in given.items()}
    except ValueError as error:
        raise InputError(f"--central takes numbers: {error}") from None
