"""The options with which `train` learns a likelihood that it can call."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from nfconstraint.cli.arguments import assignments, given_options, whole_number
from nfconstraint.errors import InputError, needs_extra


def _option(metavar: str | None, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=f"Likelihoods: {text}", **settings)


@dataclass(frozen=True)
class Calling:
    max_calls: Annotated[
        int | None, _option("N", "the most calls to spend.", parser=whole_number)
    ] = None
    workers: Annotated[
        int | None, _option("N", "processes that call it. With 0, this one does.", min=0)
    ] = None
    min_ress: Annotated[
        float | None, _option("X", "refuse a model with less rESS (default 0.5).", min=0, max=1)
    ] = None
    measurement: Annotated[str | None, _option("NAME", "a workspace's, if it has several.")] = None
    run_dir: Annotated[
        Path | None, _option("FOLDER", "keeps every call. The same command then goes on from it.")
    ] = None
    scheduler: Annotated[str | None, _option("ADDRESS", "call it on this Dask cluster.")] = None
    factory: Annotated[
        bool | None,
        _option(None, "run SOURCE's function in each worker, and not here.", "--factory"),
    ] = None
    call_timeout: Annotated[
        float | None, _option("SECONDS", "replace a worker whose call takes longer.")
    ] = None
    device: Annotated[
        str | None, _option("NAME", "cpu, gpu or gpu:N. By default a GPU if JAX has one.")
    ] = None
    architecture: Annotated[str | None, _option("NAME", "smooth (default) or paper.")] = None
    size: Annotated[
        list[str] | None, _option("NAME=VALUE", "a size of the paper's architecture, as bins=8.")
    ] = None
    loss: Annotated[str | None, _option("NAME", "regression (default) or symmetric_kl.")] = None
    first_data: Annotated[
        str | None, _option("N|FILE", "begin with this many draws, or with this chain.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        """For `training.train`."""
        options = given_options(self)
        for own in ("measurement", "factory", "scheduler", "size"):
            options.pop(own, None)
        if self.scheduler is not None:
            if self.workers is not None:
                raise InputError("give --workers for local processes or --scheduler, not both")
            with needs_extra("cluster"):  # named first, since it includes the train extra
                import distributed  # noqa: F401
            options["workers"] = self.scheduler
        if self.size:
            options["architecture"] = self._hybrid(self.size)
        if self.first_data is not None:
            options["first_data"] = _first_data(self.first_data)
        return options

    def _hybrid(self, texts: list[str]) -> Any:
        from nfconstraint.training.learning.hybrid import Hybrid

        if self.architecture != "paper":
            raise InputError("--size needs --architecture paper")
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


def _first_data(text: str) -> Any:
    from nfconstraint.training.readers import read_chain

    try:
        return whole_number(text)
    except typer.BadParameter:
        return read_chain(text)
