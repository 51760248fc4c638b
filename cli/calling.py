"""The options with which `train` and `validate` call a likelihood."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from nfconstraint.cli.arguments import option
from nfconstraint.cli.sources import Likelihood, PythonSource
from nfconstraint.errors import InputError, needs_extra

calling_option = partial(option, rich_help_panel="Calling a likelihood")


@dataclass(frozen=True)
class Calling:
    workers: Annotated[
        int | None,
        calling_option(
            "N",
            "How many processes call it. By default, one for each spare core. With 0, the "
            "command's own process does.",
            min=0,
        ),
    ] = None
    scheduler: Annotated[
        str | None, calling_option("ADDRESS", "Call it on this Dask cluster instead.")
    ] = None
    factory: Annotated[
        bool | None,
        calling_option(
            None,
            "Run SOURCE's function in each worker, for a Target that cannot be pickled.",
            "--factory",
        ),
    ] = None
    measurement: Annotated[
        str | None, calling_option("NAME", "The workspace's measurement, if it has several.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        """For `train` and `validate` in Python."""
        if self.scheduler is None:
            return {} if self.workers is None else {"workers": self.workers}
        if self.workers is not None:
            raise InputError("give --workers for local processes or --scheduler, not both")
        with needs_extra("cluster"):  # named first, since it includes the train extra
            import distributed  # noqa: F401
        return {"workers": self.scheduler}

    def target(self, source: Likelihood) -> Any:
        """The `Target`, or with --factory the function that makes it."""
        if not self.factory:
            return source.target()
        if not isinstance(source, PythonSource):
            raise InputError("--factory needs module:function or file.py:function")
        return source.factory()
