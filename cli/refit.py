"""`nfconstraint refit`"""

from pathlib import Path
from typing import Annotated

import typer

from nfconstraint.cli.arguments import option_groups, seed_option
from nfconstraint.cli.method import Method
from nfconstraint.cli.train import ModelOutput, check_model_output, save_model


@option_groups
def refit(
    run_dir: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="The --run-dir of a finished training.")
    ],
    output: ModelOutput,
    *,
    seed: Annotated[int | None, seed_option("By default the run's own.")] = None,
    method: Method,
) -> None:
    """Fit another model to a finished run's calls. The likelihood is not needed."""
    from nfconstraint import training
    from nfconstraint.training.records.run_folder import RESULT

    check_model_output(output, run_dir / RESULT)
    save_model(training.refit(run_dir, seed=seed, **method.arguments()), output)
