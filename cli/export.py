"""`nfconstraint export`"""

from pathlib import Path
from typing import Annotated

import typer

from nfconstraint import load
from nfconstraint.cli.arguments import ModelFile, check_output
from nfconstraint.cli.terminal import printable


def export(
    model: ModelFile,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="NAME.onnx for the density; NAME.gradient.onnx and NAME.sampler.onnx go beside "
            "it. By default NAME is the model's.",
        ),
    ] = None,
    sampler: Annotated[bool, typer.Option(help="Whether to write the sampler.")] = True,
) -> None:
    """Write a model as ONNX, for C++. Its density, gradient and sampler each get a file."""
    flow = load(model)
    output = output or model.with_suffix(".onnx")
    check_output(output, model)
    from nfconstraint.adapters import onnx

    for part, path in onnx.export(flow, output, sampler=sampler).items():
        print(printable(f"Wrote the {part} to {path}"))
