"""`nfconstraint throw`"""

import secrets
from pathlib import Path
from typing import Annotated

import typer

from nfconstraint import load
from nfconstraint.adapters.throws import write_throws
from nfconstraint.cli.arguments import ModelFile, check_output, whole_number
from nfconstraint.cli.terminal import printable, progress_bar


def throw(
    model: ModelFile,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .csv, .npz or .root file to write.")
    ],
    count: Annotated[
        int,
        typer.Option("--count", "-n", parser=whole_number, metavar="N", help="How many throws."),
    ] = 1000,
    seed: Annotated[
        int | None, typer.Option(min=0, help="By default a fresh one, which is printed.")
    ] = None,
    parameter: Annotated[
        list[str] | None,
        typer.Option(
            "--parameter", "-p", metavar="NAME", help="Write only this one. Repeat it for more."
        ),
    ] = None,
    log_prob: Annotated[
        bool, typer.Option("--log-prob", help="Add the log-density of each whole throw.")
    ] = False,
    device: Annotated[
        str | None, typer.Option(help="Draw with JAX on cpu, gpu or gpu:N. By default NumPy draws.")
    ] = None,
) -> None:
    """Draw throws from a model into a file."""
    flow = load(model)
    check_output(output, model)
    if seed is None:
        seed = secrets.randbits(63)
    with progress_bar("Throwing", count) as advance:
        write_throws(
            flow,
            output,
            count,
            seed,
            parameters=parameter,
            log_prob=log_prob,
            device=device,
            progress=advance,
        )
    print(printable(f"Wrote {count:,} throws to {output} with seed {seed}"))
