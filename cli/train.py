"""`nfconstraint train`"""

from pathlib import Path
from typing import Annotated

import typer

from nfconstraint.cli.arguments import check_output, whole_number
from nfconstraint.cli.info import print_validation
from nfconstraint.cli.sources import parse_source
from nfconstraint.cli.terminal import printable
from nfconstraint.errors import InputError


def train(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A pyhf workspace in JSON, or module:function or file.py:function that returns "
            "a Target.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .nfm file to write.")],
    max_calls: Annotated[
        int | None,
        typer.Option(parser=whole_number, metavar="N", help="The most likelihood calls to spend."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=0, help="Processes that call the likelihood. With 0, this one does."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="With --workers 0, it makes the result repeatable.")
    ] = None,
    min_ress: Annotated[
        float, typer.Option(min=0, max=1, help="Refuse a model whose rESS is below this fraction.")
    ] = 0.5,
    measurement: Annotated[
        str | None, typer.Option(help="The workspace's measurement, if it has several.")
    ] = None,
) -> None:
    """Train a model on a likelihood, validate it and save it."""
    likelihood = parse_source(source, measurement)
    check_output(output, likelihood.file)
    # Swapped or mistyped arguments must not replace a workspace or a script with a model.
    if output.suffix.lower() != ".nfm":
        raise InputError(f"cannot write {output}: a model's name must end in .nfm")
    target = likelihood.target()

    from nfconstraint import training

    flow = training.train(
        target, max_calls=max_calls, workers=workers, seed=seed, min_ress=min_ress
    )
    flow.save(output)
    print_validation(flow.validation)
    print(printable(f"Wrote a model of {len(flow.names)} parameters to {output}"))
