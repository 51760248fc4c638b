"""`nfconstraint refit`"""

from pathlib import Path
from typing import Annotated

import typer

from nfconstraint.cli.arguments import check_output
from nfconstraint.cli.calling import Calling
from nfconstraint.cli.info import print_validation
from nfconstraint.cli.terminal import printable
from nfconstraint.errors import InputError


def refit(
    run_dir: Annotated[Path, typer.Argument(metavar="FOLDER", help="A finished run's --run-dir.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .nfm file to write.")],
    architecture: Annotated[
        str | None, typer.Option(metavar="NAME", help="smooth (default) or paper.")
    ] = None,
    size: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A size of the paper's architecture, as bins=8."),
    ] = None,
    loss: Annotated[
        str | None, typer.Option(metavar="NAME", help="regression (default) or symmetric_kl.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="By default the run's own.")] = None,
    min_ress: Annotated[
        float, typer.Option(min=0, max=1, help="Refuse a model whose rESS is below this fraction.")
    ] = 0.5,
    device: Annotated[
        str | None, typer.Option(help="cpu, gpu or gpu:N. By default a GPU if JAX has one.")
    ] = None,
) -> None:
    """Fit another model to a finished run's calls. The likelihood is not needed."""
    check_output(output, None)
    if output.suffix.lower() != ".nfm":
        raise InputError(f"cannot write {output}: a model's name must end in .nfm")
    chosen = Calling(
        architecture=architecture, size=size, loss=loss, min_ress=min_ress, device=device
    )

    from nfconstraint import training

    flow = training.refit(run_dir, seed=seed, **chosen.arguments())
    flow.save(output)
    print_validation(flow.validation)
    print(printable(f"Wrote a model of {len(flow.names)} parameters to {output}"))
