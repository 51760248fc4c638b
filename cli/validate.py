"""`nfconstraint validate`"""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from nfconstraint import Flow, load
from nfconstraint.cli.arguments import (
    ModelFile,
    check_output,
    option,
    option_groups,
    output_option,
    refuse_options,
    seed_option,
    whole_number,
)
from nfconstraint.cli.calling import Calling
from nfconstraint.cli.reading import Reading, is_model
from nfconstraint.cli.sources import PythonSource, parse_sources
from nfconstraint.cli.terminal import printable, progress_bar
from nfconstraint.errors import InputError, needs_extra
from nfconstraint.sampling import checked_count

if TYPE_CHECKING:
    from nfconstraint.report import MarkovChain, Observable
    from nfconstraint.training.chain import Chain

_option = partial(option, rich_help_panel="Checking against a likelihood")


@dataclass(frozen=True)
class Checking:
    max_calls: Annotated[
        int | None,
        _option(
            "N",
            "The most calls, those of --make-reference included. By default the checks get "
            "20,000, or 40 for each parameter.",
            parser=whole_number,
        ),
    ] = None
    min_ress: Annotated[
        float | None,
        _option(
            "FRACTION",
            "The least relative effective sample size that passes. By default 0.5.",
            min=0,
            max=0.999,
        ),
    ] = None
    make_reference: Annotated[
        Literal["flow", "metropolis"] | None,
        _option(
            "SAMPLER",
            "Run a reference chain: flow takes its proposals from the model, and metropolis is a "
            "random walk.",
        ),
    ] = None
    steps: Annotated[int | None, _option("N", "That chain's length.", parser=whole_number)] = None
    save_reference: Annotated[Path | None, _option("FILE.npz", "Keep that chain.")] = None

    def budgets(self, size: int) -> tuple[int, int]:
        """The calls for the checks, and the steps of the chain."""
        from nfconstraint.report import chains, pipeline

        checks, total, steps = pipeline.default_calls(size), self.max_calls, self.steps or 0
        if self.make_reference is None:
            if steps or self.save_reference:
                raise InputError("--steps and --save-reference need --make-reference")
        elif steps:
            checked_count(steps, "--steps", least=chains.MIN_STEPS)
        elif total:
            steps = max(total - min(checks, total // 2), chains.MIN_STEPS)
        else:
            steps = chains.FLOW_STEPS if self.make_reference == "flow" else chains.walk_steps(size)
        if total is None:
            return checks, steps
        if total - steps < pipeline.MIN_CALLS:
            chain = f"both the chain's {steps:,} steps and " if steps else ""
            raise InputError(f"--max-calls must cover {chain}{pipeline.MIN_CALLS} calls of checks")
        return total - steps, steps

    def made_reference(
        self, flow: Flow, target: Any, steps: int, options: dict[str, Any]
    ) -> "MarkovChain | None":
        from nfconstraint.report import chains

        if self.make_reference is None:
            return None
        run = chains.flow_metropolis if self.make_reference == "flow" else chains.metropolis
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
        ),
    ] = None,
    *,
    likelihood: Annotated[str | None, option("SOURCE", "Another way to give a likelihood.")] = None,
    reference: Annotated[list[str] | None, option("FILE", "Another way to give a chain.")] = None,
    prediction: Annotated[
        list[str] | None,
        option(
            "FILE.py:NAME",
            "Also compare this prediction: a function from an array of the parameters, in the "
            "model's order, to an array of bins, or an Observable.",
        ),
    ] = None,
    throws: Annotated[
        int, option("N", "The throws for each band of a prediction.", parser=whole_number)
    ] = 20_000,
    output: Annotated[
        Path, output_option("FILE.html", "The page. The numbers go beside it, as .json.")
    ] = Path("validation.html"),
    show: Annotated[
        list[str] | None,
        option("NAME", "Draw and profile this parameter, and not those that look worst."),
    ] = None,
    seed: Annotated[int, seed_option("For the draws and chains.")] = 1,
    checking: Checking,
    calling: Calling,
    reading: Reading,
) -> None:
    """Compare a model with its likelihood or a chain.

    It writes a page of figures with a verdict. The exit status is 0 if the model passes, 3 if it
    fails, 4 if there is too little evidence, and 1 or 2 if the comparison could not be made.

    \b
    Examples:
      nfconstraint validate model.nfm my_fit.py:make_target
      nfconstraint validate model.nfm chain.root -o report.html
    """
    from nfconstraint.report import chains, pipeline, result

    # Whatever can be refused is refused before the first call.
    flow, texts = load(model), [*(sources or []), *filter(None, [likelihood]), *(reference or [])]
    if not texts:
        raise InputError("name a likelihood, a reference chain or both after the model")
    source, files = parse_sources(texts, calling.measurement)
    if source is None:
        refuse_options("a chain alone, which has no likelihood to call", checking, calling)
    options: dict[str, Any] = calling.arguments() | {"seed": seed}
    with needs_extra("train"):
        import nfconstraint.report.page  # noqa: F401
    page, numbers = result.destinations(output)
    check_output(page, model, *files)
    if checking.save_reference:
        chains.check_chain_path(checking.save_reference)
    calls, steps = checking.budgets(len(flow.names))
    observables = [_observable(text) for text in prediction or []]
    pipeline.checked_predictors(flow, observables, throws)
    pipeline.shown_positions(flow, show)
    chain: Any = _read(files, reading, checking)

    target = calling.target(source) if source else None
    if target is not None:
        print(f"Calling the likelihood at most {calls + steps:,} times", file=sys.stderr)
        chain = chain or checking.made_reference(flow, target, steps, options)
    options |= {"parameters": show, "max_calls": calls, "throws": throws}
    if checking.min_ress is not None:
        options["min_ress"] = checking.min_ress
    report = pipeline.validate(flow, target, chain, observables, **options)
    with progress_bar("Drawing the figures"):
        report.save(page, title=f"Validation of {model.name}")
    # A note, such as on a column of weights that went unused, may be the cause of the verdict.
    print(*map(printable, [*str(report.verdict).splitlines(), *report.notes]), sep="\n")
    print(printable(f"Wrote {page} and {numbers}"))
    raise typer.Exit(report.verdict.exit_status)


def _read(files: list[Path], reading: Reading, checking: Checking) -> "Chain | None":
    if not files:
        refuse_options("a likelihood, whose parameters its Target defines", reading)
        return None
    if checking.make_reference:
        raise InputError(f"give a reference chain, {files[0]}, or --make-reference, not both")
    if model := next(filter(is_model, files), None):
        raise InputError(f"{model} is a model and not a chain")
    if isinstance(found := reading.read(files), Flow):
        raise InputError(f"{files[0]} is a covariance and not a chain")
    return found


def _observable(text: str) -> "Observable":
    from nfconstraint.report import Observable

    source = parse_sources([text], None)[0] if ":" in text else None
    if not isinstance(source, PythonSource):
        raise InputError(f"--prediction takes module:function or file.py:function, not {text!r}")
    found = source.found()
    return found if isinstance(found, Observable) else Observable(found, title=source.function)
