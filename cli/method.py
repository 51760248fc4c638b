"""The options with which `train` and `refit` fit a model to a likelihood's values."""

import json
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, Any

from nfconstraint.cli.arguments import assignments, given_options, option
from nfconstraint.errors import InputError

method_option = partial(option, rich_help_panel="Training on a likelihood")


@dataclass(frozen=True)
class Method:
    min_ress: Annotated[
        float | None,
        method_option(
            "FRACTION",
            "Refuse a model whose relative effective sample size is lower. By default 0.5.",
            min=0,
            max=1,
        ),
    ] = None
    device: Annotated[
        str | None, method_option("NAME", "cpu, gpu or gpu:N. By default a GPU if JAX has one.")
    ] = None
    architecture: Annotated[
        str | None,
        method_option("NAME", "smooth (the default), or paper for the surrogate paper's splines."),
    ] = None
    size: Annotated[
        list[str] | None,
        method_option("NAME=VALUE", "A size of the paper's architecture, such as bins=8."),
    ] = None
    loss: Annotated[
        str | None, method_option("NAME", "regression (the default), or the paper's symmetric_kl.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        """For `train` and `refit` in Python."""
        options = given_options(self)
        if sizes := options.pop("size", None):
            if self.architecture != "paper":
                raise InputError("--size needs --architecture paper")
            options["architecture"] = _hybrid(sizes)
        return options


def _hybrid(texts: list[str]) -> Any:
    from nfconstraint.training import Hybrid

    known = [field.name for field in fields(Hybrid) if field.name != "prior"]
    sizes: dict[str, Any] = {}
    for name, text in assignments("--size", texts, "NAME=VALUE").items():
        if name not in known:
            raise InputError(f"--size takes {', '.join(known)}, not {name!r}")
        try:
            sizes[name] = json.loads(text.lower())
        except ValueError:
            raise InputError(f"--size takes a number, true or false, not {text!r}") from None
    return Hybrid(**sizes)
