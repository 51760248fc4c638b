"""`nfconstraint train`"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from nfconstraint import Flow
from nfconstraint.cli.arguments import (
    check_output,
    given_options,
    option,
    option_groups,
    output_option,
    refuse_options,
    seed_option,
    whole_number,
)
from nfconstraint.cli.calling import Calling, calling_option
from nfconstraint.cli.info import print_notes, print_validation, take_notes
from nfconstraint.cli.method import Method, method_option
from nfconstraint.cli.reading import Reading, is_model
from nfconstraint.cli.sources import parse_sources
from nfconstraint.cli.terminal import printable
from nfconstraint.errors import InputError

ModelOutput = Annotated[Path, output_option("FILE.nfm", "The model to write.")]


@dataclass(frozen=True)
class Spending:
    max_calls: Annotated[
        int | None,
        calling_option(
            "N",
            "The most calls to spend. By default 50,000, and more for a large problem.",
            parser=whole_number,
        ),
    ] = None
    run_dir: Annotated[
        Path | None,
        calling_option("FOLDER", "Keep every call here, so that the same command resumes the run."),
    ] = None
    call_timeout: Annotated[
        float | None, calling_option("SECONDS", "Replace a worker whose call takes longer.")
    ] = None
    first_data: Annotated[
        str | None,
        method_option("N|FILE", "Begin with this many Gaussian draws, or with this chain."),
    ] = None

    def arguments(self) -> dict[str, Any]:
        """For `train` in Python."""
        from nfconstraint.training import read_chain

        options = given_options(self)
        if self.first_data is not None:
            try:
                options["first_data"] = whole_number(self.first_data)
            except typer.BadParameter:
                options["first_data"] = read_chain(self.first_data)
        return options


@option_groups
def train(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE",
            help="Chain files; a covariance file; a pyhf workspace in JSON; or module:function "
            "or file.py:function that returns a nfconstraint.training.Target.",
        ),
    ],
    output: ModelOutput,
    *,
    seed: Annotated[
        int | None,
        seed_option("Makes the result repeatable. A likelihood also needs --workers 0 for that."),
    ] = None,
    start: Annotated[
        Path | None, option("FILE", "A best fit with its covariance, or a model, to begin from.")
    ] = None,
    prior: Annotated[
        Path | None,
        option("FILE", "The Gaussian prior that SOURCE already contains. It is only recorded."),
    ] = None,
    reading: Reading,
    spending: Spending,
    calling: Calling,
    method: Method,
) -> None:
    """Make a model from a likelihood, chains or a covariance.

    \b
    Examples:
      nfconstraint train chain_1.root chain_2.root -o model.nfm
      nfconstraint train workspace.json -o model.nfm
      nfconstraint train my_fit.py:make_target -o model.nfm --run-dir run
    """
    likelihood, files = parse_sources(sources, calling.measurement)
    check_model_output(output, *files, likelihood.file if likelihood else None, start, prior)
    if likelihood is None:
        what = "chains or a covariance, which have no likelihood to call"
        refuse_options(what, spending, calling, method)
        flow = _from_files(files, reading, seed, start, prior)
    elif files:
        raise InputError(
            f"give a likelihood or files, not both. To begin from {files[0]}, use --first-data "
            "for a chain, or --start for a covariance"
        )
    else:
        refuse_options("a likelihood, whose parameters its Target defines", reading)
        if calling.factory and (start or prior):
            raise InputError(
                "with --factory the parameters are not known here: instead of --start and --prior, "
                "use started_at in the function and with_prior on the model"
            )
        options = calling.arguments() | method.arguments() | spending.arguments() | {"seed": seed}
        flow = _from_likelihood(calling.target(likelihood), options, start, prior)
    save_model(flow, output)


def check_model_output(output: Path, *sources: Path | None) -> None:
    check_output(output, *sources)
    # Swapped or mistyped arguments must not replace a workspace or a script with a model.
    if output.suffix.lower() != ".nfm":
        raise InputError(f"cannot write {output}: a model's name must end in .nfm")


def save_model(flow: Flow, output: Path) -> None:
    flow.save(output)
    if flow.validation:
        print_validation(flow.validation)
    else:  # of a covariance; training has shown its notes already
        print_notes(take_notes(flow.provenance))
    count = len(flow.names)
    print(printable(f"Wrote a model of {count:,} parameter{'s' * (count > 1)} to {output}"))


def _from_files(
    files: list[Path], reading: Reading, seed: int | None, start: Path | None, prior: Path | None
) -> Flow:
    from nfconstraint.training.covariances import as_model, read_prior

    if model := next(filter(is_model, files), None):
        raise InputError(f"{model} is a model already: to begin from it, give it as --start")
    found = reading.read(files)
    if isinstance(found, Flow):
        if start:
            raise InputError("--start does not apply to a covariance, which needs no training")
        return found.with_prior(read_prior(prior, found.names)) if prior else found

    from nfconstraint.training.samples import fit_samples

    recorded = None
    if prior:
        recorded = read_prior(prior, [*found.names, *found.dropped]).marginal(found.names)
    return fit_samples(
        found,
        start=as_model(start) if start else None,
        prior=recorded,
        seed=1 if seed is None else seed,
    )


def _from_likelihood(
    target: Any, options: dict[str, Any], start: Path | None, prior: Path | None
) -> Flow:
    from nfconstraint import training

    if start:
        target = training.started_at(target, start)
    if recorded := prior and training.read_prior(prior, target.names):
        recorded.check(target.parameters)
    flow = training.train(target, **options)
    return flow.with_prior(recorded) if recorded else flow
