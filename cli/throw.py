"""`nfconstraint throw`"""

import secrets
import shutil
from pathlib import Path
from typing import Annotated

from nfconstraint import load
from nfconstraint.adapters.throws import write_throws
from nfconstraint.cli.arguments import (
    ModelFile,
    check_output,
    option,
    output_option,
    seed_option,
    whole_number,
)
from nfconstraint.cli.terminal import printable, progress_bar
from nfconstraint.errors import InputError

# No format needs less for a number.
LEAST_BYTES = 4


def throw(
    model: ModelFile,
    output: Annotated[Path, output_option("FILE", "A .csv, .npz or .root file to write.")],
    count: Annotated[
        int, option("N", "How many throws, such as 1e6.", "--count", "-n", parser=whole_number)
    ] = 1000,
    seed: Annotated[int | None, seed_option("By default a fresh one, which is printed.")] = None,
    parameter: Annotated[
        list[str] | None, option("NAME", "Write only this parameter.", "--parameter", "-p")
    ] = None,
    log_prob: Annotated[
        bool, option(None, "Add the log-density of each whole throw.", "--log-prob")
    ] = False,
    device: Annotated[
        str | None, option("NAME", "Draw with JAX on cpu, gpu or gpu:N. By default NumPy draws.")
    ] = None,
) -> None:
    """Draw throws from a model into a file.

    \b
    Example:
      nfconstraint throw model.nfm -n 1e5 --seed 1 -o throws.csv
    """
    flow = load(model)
    check_output(output, model)
    # A slip in the exponent must not fill a shared disk. Some file systems always report 0 free.
    needed = LEAST_BYTES * count * len(parameter or flow.names)
    if 0 < (free := shutil.disk_usage(output.expanduser().resolve().parent).free) < needed:
        raise InputError(
            f"{count:.3g} throws would not fit in the {free / 1e9:.3g} GB that are free"
        )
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
