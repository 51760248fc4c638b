"""`nfconstraint demo`. It is a group of commands, so that larger studies can stand under it."""

from pathlib import Path
from typing import Annotated

import typer

from nfconstraint.cli.info import print_validation
from nfconstraint.cli.near_detector import near_detector
from nfconstraint.cli.oscillation_demo import oscillation
from nfconstraint.cli.terminal import print_columns, printable
from nfconstraint.errors import InputError
from nfconstraint.files import atomic_path, check_destination
from nfconstraint.flow import load

app = typer.Typer(subcommand_metavar="[STUDY]")
app.command()(near_detector)
app.command()(oscillation)


@app.callback(invoke_without_command=True)
def demo(
    context: typer.Context,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the model and the plot.")
    ] = Path("demo_output"),
    seed: Annotated[int, typer.Option(min=0, help="For the pseudo-data and the training.")] = 1,
) -> None:
    """Carry a small near detector into a far-detector fit."""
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
    fits = fit_three_ways(experiment.far_target(), experiment.near_target(), flow, ANGLE)
    print_columns(fits.rows(ANGLE), indent=2)

    with atomic_path(plot_file) as scratch:
        comparison_plot.plot(flow, fits).savefig(scratch)
    print("\n" + printable(f"Wrote {model_file} and {plot_file}"))
