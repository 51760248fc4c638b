"""`nfconstraint export`"""

from pathlib import Path
from typing import Annotated

from nfconstraint import load
from nfconstraint.cli.arguments import ModelFile, check_output, option, output_option
from nfconstraint.cli.terminal import printable, progress_bar


def export(
    model: ModelFile,
    output: Annotated[
        Path | None,
        output_option(
            "NAME.onnx",
            "The density's file. NAME.gradient.onnx and NAME.sampler.onnx go beside it. By default "
            "NAME is the model's.",
        ),
    ] = None,
    sampler: Annotated[bool, option(None, "Whether to write the sampler.")] = True,
) -> None:
    """Write a model as ONNX, for C++. Its density, gradient and sampler each get a file."""
    flow = load(model)
    output = output or model.with_suffix(".onnx")
    check_output(output, model)
    from nfconstraint.adapters import onnx

    with progress_bar("Tracing and checking the graphs"):
        written = onnx.export(flow, output, sampler=sampler)
    for part, path in written.items():
        print(printable(f"Wrote the {part} to {path}"))
