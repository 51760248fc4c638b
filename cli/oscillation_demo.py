"""`nfconstraint demo oscillation`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from nfconstraint.cli.arguments import distinct, option, output_option, seed_option
from nfconstraint.cli.near_detector import FAILED
from nfconstraint.cli.terminal import print_columns, printable
from nfconstraint.errors import InputError, needs_extra
from nfconstraint.files import check_destination


class Part(StrEnum):
    density = "density"
    experiments = "experiments"
    bias = "bias"
    coverage = "coverage"
    systematics = "systematics"
    recovery = "recovery"


def oscillation(
    output: Annotated[
        Path, output_option("FOLDER", "Where to write the density, tables and figures.")
    ] = Path("oscillation_demo"),
    density: Annotated[
        Path | None, option("FILE", "The density.nfm of an earlier run, to skip training.")
    ] = None,
    events: Annotated[
        list[Path] | None, option("FILE", "A NUISANCE flat tree, for the part 'recovery'.")
    ] = None,
    only: Annotated[
        list[Part] | None, option("PART", f"Run only this part: {', '.join(Part)}.")
    ] = None,
    quick: Annotated[
        bool, option(None, "Fewer events and experiments, with wider goals.", "--quick")
    ] = False,
    seed: Annotated[int, seed_option("For everything that is random.")] = 1,
) -> None:
    """Repeat the oscillation paper's study, with systematics.

    The paper is "Likelihood-free inference of experimental Neutrino Oscillations using Neural
    Spline Flows". The exit status is 3 if a result misses its goal.
    """
    with needs_extra("train"):
        from nfconstraint.neutrino import simulation
        from nfconstraint.neutrino.density import load_density
        from nfconstraint.neutrino.studies import oscillation as paper
        from nfconstraint.neutrino.studies.oscillation.section import write_table

    if only and (Part.recovery in only) != bool(events):
        raise InputError("--events is for the part 'recovery', and that part needs it")
    names, select = simulation.MUON_AND_ENERGY, simulation.CCQE_NUMU
    tables = [simulation.read_events(file, names, select=select) for file in distinct(events)]
    learned = load_density(density) if density else None
    folder, study = output.expanduser(), paper.Study(paper.QUICK if quick else paper.PAPER, seed)
    folder.mkdir(parents=True, exist_ok=True)
    check_destination(folder / "density.nfm")

    runs = {
        Part.density: paper.density_checks,
        Part.experiments: paper.ten_experiments,
        Part.bias: paper.bias_table,
        Part.coverage: paper.coverage,
        Part.systematics: paper.three_levels,
    }
    checks = []
    for part in (part for part in Part if part in (only or Part)):
        if part in runs:
            if learned is None:
                print(f"Training on {study.size.training_events:,} generated events", flush=True)
                (learned := paper.learn(study)).save(folder / "density.nfm")
            section = runs[part](study, learned)
        elif tables:
            section = paper.recovery(study, simulation.concatenate(tables))
        else:
            print("\nNot run: the recovery test on a real generator's events, which needs --events")
            continue
        print(f"\n{section.title}")
        print_columns(section.rows, indent=2)
        print(end="", flush=True)
        section.write(folder)
        checks += section.checks

    rows = [["Check", "Found", "Goal", "Result"], *(check.row() for check in checks)]
    print()
    print_columns(rows)
    write_table(rows, folder / "checks.csv")
    print("\n" + printable(f"Wrote the tables and figures to {output}"))
    if not all(check.passed for check in checks):
        raise typer.Exit(FAILED)
