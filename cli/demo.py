"""`nfconstraint demo`. It is a group of commands, so that larger studies can stand under it."""

from pathlib import Path
from typing import Annotated

import typer

from nfconstraint.cli.arguments import output_option, seed_option
from nfconstraint.cli.help_layout import Command
from nfconstraint.cli.info import print_validation
from nfconstraint.cli.near_detector import near_detector
from nfconstraint.cli.oscillation_demo import oscillation
from nfconstraint.cli.terminal import print_columns, printable, progress_bar
from nfconstraint.errors import InputError
from nfconstraint.files import atomic_path, check_destination
from nfconstraint.flow import load

app = typer.Typer(subcommand_metavar="[STUDY]")
app.command(cls=Command)(near_detector)
app.command(cls=Command)(oscillation)


@app.callback(invoke_without_command=True)
def demo(
    context: typer.Context,
    output: Annotated[
        Path, output_option("FOLDER", "Where to write the model and the plot.")
    ] = Path("demo_output"),
    seed: Annotated[int, seed_option("For the pseudo-data and the training.")] = 1,
) -> None:
    """Try it all on a built-in example. No file is needed.

    Without a STUDY, it trains a model on a small near detector and uses it in a far-detector fit.
    It compares the result with the exact joint fit's, and with the post-fit Gaussian's.
    """
    if study := context.invoked_subcommand:
        for name in context.params:
            if (source := context.get_parameter_source(name)) and source.name != "DEFAULT":
                raise InputError(f"put --{name} after {study}, or it would not apply")
        return

    from nfconstraint.neutrino.comparison import fit_three_ways
    from nfconstraint.neutrino.studies import comparison_plot
    from nfconstraint.neutrino.studies.small_experiment import ANGLE, Experiment
    from nfconstraint.training import train

    output.expanduser().mkdir(parents=True, exist_ok=True)
    model_file, plot_file = output / "nd_flow.nfm", output / "far_detector_fit.png"
    check_destination(model_file)
    check_destination(plot_file)

    experiment = Experiment.simulated(seed)
    print(
        f"Training on a near detector with {experiment.near_counts.sum():,.0f} events", flush=True
    )
    train(experiment.near_target(), workers=0, seed=seed).save(model_file)
    flow = load(model_file)
    print_validation(flow.validation)

    print(
        f"\nFitting sin²2θ₁₃ to {experiment.far_counts.sum():,.0f} far-detector events", flush=True
    )
    with progress_bar("Fitting three ways"):
        fits = fit_three_ways(experiment.far_target(), experiment.near_target(), flow, ANGLE)
    print_columns(fits.rows(ANGLE), indent=2)

    with atomic_path(plot_file) as scratch:
        comparison_plot.plot(flow, fits).savefig(scratch)
    print("\n" + printable(f"Wrote {model_file} and {plot_file}"))
