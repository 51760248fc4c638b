"""`nfconstraint train`"""

from pathlib import Path
from typing import Annotated

import typer

from nfconstraint import Flow
from nfconstraint.cli.arguments import check_output, option_groups, refuse_options
from nfconstraint.cli.calling import Calling
from nfconstraint.cli.info import print_notes, print_validation, take_notes
from nfconstraint.cli.reading import Reading, is_model
from nfconstraint.cli.sources import PythonSource, WorkspaceSource, parse_sources
from nfconstraint.cli.terminal import printable
from nfconstraint.errors import InputError


@option_groups
def train(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE",
            help="Chain files; a covariance file; a pyhf workspace in JSON; or module:function "
            "or file.py:function that returns a Target.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .nfm file to write.")],
    *,
    seed: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="For a likelihood, it repeats with --workers 0."),
    ] = None,
    start: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A fit result or model to begin from.")
    ] = None,
    prior: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Record this Gaussian prior, which SOURCE contains."),
    ] = None,
    reading: Reading,
    calling: Calling,
) -> None:
    """Make a model from a likelihood, chains or a covariance."""
    source = parse_sources(sources, calling.measurement)
    for file in [*(source if isinstance(source, list) else [source.file]), start, prior]:
        check_output(output, file)
    # Swapped or mistyped arguments must not replace a workspace or a script with a model.
    if output.suffix.lower() != ".nfm":
        raise InputError(f"cannot write {output}: a model's name must end in .nfm")
    if isinstance(source, list):
        refuse_options(calling, "chains or a covariance, which have no likelihood to call")
        flow = _from_files(source, reading, seed, start, prior)
    else:
        refuse_options(reading, "a likelihood, whose parameters its Target defines")
        flow = _from_likelihood(source, calling, seed, start, prior)
    flow.save(output)
    if flow.validation:
        print_validation(flow.validation)
    else:  # training shows its own
        print_notes(take_notes(flow.provenance))
    print(printable(f"Wrote a model of {len(flow.names)} parameters to {output}"))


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
    source: WorkspaceSource | PythonSource,
    calling: Calling,
    seed: int | None,
    start: Path | None,
    prior: Path | None,
) -> Flow:
    from nfconstraint import training
    from nfconstraint.training.covariances import read_prior, started_at

    arguments = calling.arguments()
    if calling.factory:
        if not isinstance(source, PythonSource):
            raise InputError("--factory needs module:function or file.py:function")
        if start or prior:
            raise InputError(
                "with --factory the parameters are not known here: instead of --start and --prior, "
                "use started_at in the function and with_prior on the model"
            )
        return training.train(source.factory(), seed=seed, **arguments)
    target = started_at(source.target(), start) if start else source.target()
    if recorded := prior and read_prior(prior, target.names):
        recorded.check(target.parameters)
    flow = training.train(target, seed=seed, **arguments)
    return flow.with_prior(recorded) if recorded else flow
