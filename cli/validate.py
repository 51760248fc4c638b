"""`nfconstraint validate`"""

import sys
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nfconstraint import Flow, load
from nfconstraint.cli.arguments import (
    ModelFile,
    check_output,
    option_groups,
    refuse_options,
    whole_number,
)
from nfconstraint.cli.calling import Calling
from nfconstraint.cli.reading import Reading, is_model
from nfconstraint.cli.sources import PythonSource, WorkspaceSource, parse_sources
from nfconstraint.cli.terminal import printable
from nfconstraint.errors import InputError, needs_extra

if TYPE_CHECKING:
    from nfconstraint.report import MarkovChain, Observable
    from nfconstraint.training.chain import Chain


class Sampler(StrEnum):
    FLOW = "flow"
    METROPOLIS = "metropolis"


def _option(metavar: str | None, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=f"Likelihoods: {text}", **settings)


@dataclass(frozen=True)
class Checking:
    max_calls: Annotated[
        int | None,
        _option("N", "the most calls in all. The checks' default is 20,000.", parser=whole_number),
    ] = None
    min_ress: Annotated[
        float | None, _option("X", "the least rESS that passes (default 0.5).", min=0, max=0.999)
    ] = None
    make_reference: Annotated[
        Sampler | None,
        _option("flow|metropolis", "run a chain, with the flow as proposal or as a random walk."),
    ] = None
    steps: Annotated[int | None, _option("N", "that chain's length.", parser=whole_number)] = None
    save_reference: Annotated[Path | None, _option("FILE", "keep that chain, as .npz.")] = None
    workers: Annotated[
        int | None, _option("N", "processes that call it. With 0, this one does.", min=0)
    ] = None
    scheduler: Annotated[str | None, _option("ADDRESS", "call it on this Dask cluster.")] = None
    factory: Annotated[
        bool | None, _option(None, "run its function in each worker, and not here.", "--factory")
    ] = None
    measurement: Annotated[str | None, _option("NAME", "a workspace's, if it has several.")] = None

    def budgets(self, size: int) -> tuple[int, int]:
        """The calls for the checks, and the steps of the chain."""
        from nfconstraint.report import chains, pipeline

        checks, total = pipeline.default_calls(size), self.max_calls
        if self.make_reference is None:
            if self.steps or self.save_reference:
                raise InputError("--steps and --save-reference need --make-reference")
            return total or checks, 0
        usual = (
            chains.FLOW_STEPS if self.make_reference == Sampler.FLOW else chains.walk_steps(size)
        )
        if total is None:
            return checks, self.steps or usual
        steps = self.steps or total - min(checks, total // 2)
        if total - steps < pipeline.MIN_CALLS or steps < chains.MIN_STEPS:
            raise InputError(
                f"--max-calls {total} must cover both the chain, of at least {chains.MIN_STEPS} "
                f"steps, and at least {pipeline.MIN_CALLS} calls for the checks"
            )
        return total - steps, steps

    def made_reference(
        self, flow: Flow, target: Any, steps: int, options: dict[str, Any]
    ) -> "MarkovChain | None":
        from nfconstraint.report import chains

        if self.make_reference is None:
            return None
        if self.save_reference:
            chains.check_chain_path(self.save_reference)
        run = chains.flow_metropolis if self.make_reference == Sampler.FLOW else chains.metropolis
        chain = run(flow, target, steps, **options)
        if self.save_reference:
            chain.save(self.save_reference)
        return chain


@option_groups
def validate(
    model: ModelFile,
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE",
            help="A likelihood (a pyhf workspace, or module:function or file.py:function that "
            "returns a Target), chain files, or both.",
            show_default=False,
        ),
    ] = None,
    *,
    likelihood: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="The likelihood, if not a SOURCE.")
    ] = None,
    reference: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A chain file, if not a SOURCE.")
    ] = None,
    prediction: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE.py:NAME",
            help="A function from an array of the parameters, in the model's order, to an array "
            "of bins, or an Observable.",
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The page. The numbers go beside it, as .json.")
    ] = Path("validation.html"),
    show: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Draw and profile this parameter.")
    ] = None,
    throws: Annotated[
        int,
        typer.Option(metavar="N", parser=whole_number, help="For each band of a prediction."),
    ] = 20_000,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="For the draws and chains.")] = 1,
    checking: Checking,
    reading: Reading,
) -> None:
    """Compare a model with its likelihood or a chain.

    It writes a page of figures with a verdict. The exit status is 0 if the model passes, 3 if it
    fails, 4 if there is too little evidence, and 1 or 2 if the comparison could not be made.
    """
    from nfconstraint.report import pipeline, result

    # Whatever can be refused is refused before the first call.
    flow, texts = load(model), [*(sources or []), *filter(None, [likelihood]), *(reference or [])]
    source, files = _sorted(texts, checking)
    options = Calling(workers=checking.workers, scheduler=checking.scheduler).arguments()
    with needs_extra("train"):
        import nfconstraint.report.page  # noqa: F401
    page, numbers = result.destinations(output)
    for file in [model, *files]:
        check_output(page, file)
    calls, steps = checking.budgets(len(flow.names))
    observables = [_observable(text) for text in prediction or []]
    pipeline.checked_predictors(flow, observables, throws)
    pipeline.shown_positions(flow, show)
    chain: Any = _read(files, reading, checking)

    options["seed"] = seed
    target = _target(source, checking) if source else None
    if target is not None:
        print(f"Calling the likelihood at most {calls + steps:,} times", file=sys.stderr)
        chain = chain or checking.made_reference(flow, target, steps, options)
    options |= {"parameters": show, "max_calls": calls, "throws": throws}
    if checking.min_ress is not None:
        options["min_ress"] = checking.min_ress
    report = pipeline.validate(flow, target, chain, observables, **options)
    report.save(page, title=f"Validation of {model.name}")
    # A note, such as on a column of weights that went unused, may be the cause of the verdict.
    print(*map(printable, [*str(report.verdict).splitlines(), *report.notes]), sep="\n")
    print(printable(f"Wrote {page} and {numbers}"))
    raise typer.Exit(report.verdict.exit_status)


def _sorted(
    texts: list[str], checking: Checking
) -> tuple[WorkspaceSource | PythonSource | None, list[Path]]:
    """The likelihood and the chain files."""
    parsed = [parse_sources([text], checking.measurement) for text in texts]
    likelihoods = [source for source in parsed if not isinstance(source, list)]
    if not parsed:
        raise InputError("name a likelihood, a reference chain or both after the model")
    if len(likelihoods) > 1:
        raise InputError("give one likelihood, and not several")
    if not likelihoods:
        refuse_options(checking, "a chain alone, which has no likelihood to call")
    files = [file for source in parsed if isinstance(source, list) for file in source]
    return next(iter(likelihoods), None), files


def _read(files: list[Path], reading: Reading, checking: Checking) -> "Chain | None":
    if not files:
        refuse_options(reading, "a likelihood, whose parameters its Target defines")
        return None
    if checking.make_reference:
        raise InputError(f"give a reference chain, {files[0]}, or --make-reference, not both")
    if model := next(filter(is_model, files), None):
        raise InputError(f"{model} is a model and not a chain")
    if isinstance(found := reading.read(files), Flow):
        raise InputError(f"{files[0]} is a covariance and not a chain")
    return found


def _target(source: WorkspaceSource | PythonSource, checking: Checking) -> Any:
    if not checking.factory:
        return source.target()
    if not isinstance(source, PythonSource):
        raise InputError("--factory needs module:function or file.py:function")
    return source.factory()


def _observable(text: str) -> "Observable":
    from nfconstraint.report import Observable

    source = parse_sources([text], None) if ":" in text else None
    if not isinstance(source, PythonSource):
        raise InputError(f"--prediction takes module:function or file.py:function, not {text!r}")
    found = source.found()
    return found if isinstance(found, Observable) else Observable(found, title=source.function)
