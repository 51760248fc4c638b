"""`nfconstraint oscillation`"""

import math
import sys
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nfconstraint.cli.arguments import assignments, check_output, option_groups, refuse_options
from nfconstraint.cli.terminal import printable
from nfconstraint.errors import InputError
from nfconstraint.files import atomic_path

if TYPE_CHECKING:
    from nfconstraint.neutrino.density import EventDensity
    from nfconstraint.neutrino.simulation import Events

RESULTS = ("posterior.png", "posterior.npz", "intervals.json")


class Octant(StrEnum):
    both = "both"
    first = "first"
    second = "second"


OCTANTS = {
    "both": (0, math.pi / 2),
    "first": (0, math.pi / 4),
    "second": (math.pi / 4, math.pi / 2),
}


def _option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar)


@dataclass(frozen=True)
class Simulation:
    """The options for simulated events, which a saved density has no use for."""

    observable: Annotated[
        list[str] | None, _option("Repeat it for each. By default p_mu and theta_mu.", "NAME")
    ] = None
    column: Annotated[
        list[str] | None,
        _option("Where the simulation has a column, such as E_nu=Etrue/1000.", "NAME=FORMULA"),
    ] = None
    select: Annotated[str | None, _option("Which simulated events to use.", "CONDITION")] = None
    weight: Annotated[str | None, _option("The simulation's weights, or none.", "FORMULA")] = None
    tree: Annotated[str | None, _option("The simulation's tree, if it has several.", "NAME")] = None
    lower: Annotated[
        list[str] | None, _option("A column's bound, such as that of a cut.", "NAME=VALUE")
    ] = None
    upper: Annotated[list[str] | None, _option("As --lower.", "NAME=VALUE")] = None
    steps: Annotated[
        int | None, typer.Option(min=1, help="Of training. By default they grow with the events.")
    ] = None
    histogram: Annotated[
        int | None,
        _option("Cross-check with a histogram of this many bins in each observable.", "BINS"),
    ] = None


@dataclass(frozen=True)
class Data:
    data_column: Annotated[list[str] | None, _option("As --column.", "NAME=FORMULA")] = None
    data_select: Annotated[str | None, _option("As --select.", "CONDITION")] = None
    data_weight: Annotated[str | None, _option("As --weight.", "FORMULA")] = None
    data_tree: Annotated[str | None, _option("As --tree.", "NAME")] = None


@option_groups
def oscillation(
    simulation: Annotated[
        Path,
        typer.Argument(
            metavar="SIMULATION", help="Unoscillated events with their E_nu, or a saved density."
        ),
    ],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="The observed events.")],
    *,
    count: Annotated[
        float | None,
        _option("The events expected without oscillation. Without it, only shapes count.", "N"),
    ] = None,
    baseline: Annotated[float, _option("The distance to the detector.", "KM")] = 295.0,
    dm2: Annotated[
        tuple[float, float], _option("The range to search, in eV².", "LOWEST HIGHEST")
    ] = (0.0, 6e-3),
    octant: Annotated[Octant, typer.Option(help="Of the mixing angle.")] = Octant.both,
    background: Annotated[
        list[str] | None,
        _option("The saved density of N events that do not oscillate.", "FILE.nfm=N"),
    ] = None,
    oscillated_background: Annotated[
        list[str] | None, _option("The same for events that do.", "FILE.nfm=N")
    ] = None,
    constraint: Annotated[
        Path | None, _option("Marginalise the density's nuisances over this flow.", "FILE.nfm")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the density, plot and numbers.")
    ] = Path("oscillation_output"),
    seed: Annotated[int, typer.Option(min=0, help="For the training and the throws.")] = 1,
    simulated: Simulation,
    observed: Data,
) -> None:
    """Measure θ and Δm² from a simulation and a data set."""
    from nfconstraint import load
    from nfconstraint.cli import oscillation_results as results
    from nfconstraint.neutrino import oscillation as analysis
    from nfconstraint.neutrino.density import load_density
    from nfconstraint.neutrino.oscillation.basis import EnergyBasis

    # Everything that can be refused is, before the training.
    if not (0 <= dm2[0] < dm2[1] < math.inf and (count is None or 0 < count < math.inf)):
        raise InputError("--count must be above 0, and --dm2 a rising range from 0 or more")
    survival = analysis.two_flavour(baseline, dm2[1])
    plain = _numbers("--background", background, "FILE.nfm=N")
    oscillated = _numbers("--oscillated-background", oscillated_background, "FILE.nfm=N")
    backgrounds = [analysis.Component(*source, None) for source in plain]
    backgrounds += [analysis.Component(*source, survival) for source in oscillated]
    if backgrounds and count is None:
        raise InputError("with a background, --count must say how large the signal is")
    flow, signals = load(constraint) if constraint else None, dict[str, Any]()
    if is_saved := simulation.suffix == ".nfm":
        refuse_options(simulated, "a saved density")
        signals["Flow"] = load_density(simulation)
        observables = signals["Flow"].observables
    else:
        observables = tuple(simulated.observable or ("p_mu", "theta_mu"))
        how = (simulated.column, simulated.select, simulated.weight, simulated.tree)
        events = _read(simulation, (*observables, "E_nu"), *how)
        EnergyBasis(survival, events["E_nu"].min(), events["E_nu"].max())  # finds wrong units
    if bool(flow) != any(part.nuisances for part in (*signals.values(), *backgrounds)):
        raise InputError("a saved density with nuisance parameters and --constraint go together")
    found = _read(data, observables, *vars(observed).values())
    if (bins := simulated.histogram) is not None:
        signals["Histogram"] = analysis.HistogramDensity(events, observables, bins=bins)
    (folder := output.expanduser()).mkdir(parents=True, exist_ok=True)
    for name in RESULTS if is_saved else (*RESULTS, "density.nfm", "training.png"):
        for source in (simulation, data, constraint, *(Path(f) for f, _ in plain + oscillated)):
            check_output(folder / name, source)

    if not is_saved:
        signals = {"Flow": _train(events, observables, simulated, seed, folder), **signals}
    within, posteriors = {"theta": OCTANTS[octant], "dm2": dm2}, {}
    for label, signal in signals.items():
        parts = [analysis.Component(signal, count or found.total, survival), *backgrounds]
        likelihood = analysis.Likelihood(found, *parts, shape_only=count is None)
        try:
            posteriors[label] = analysis.posterior(
                likelihood, within=within, constraint=flow, seed=seed
            )
        except analysis.OffGridError as error:
            raise InputError(f"{error}. The options are --dm2, --baseline and --count") from None
        if label == "Flow":
            doubts = analysis.review_fit(likelihood, posteriors[label].best_fit)
    results.print_intervals(posteriors)
    if count is None:
        print("\nThe number of events was not used. --count adds it, and narrows the intervals.")
    for doubt in doubts:
        print("\n" + printable(f"Warning: {doubt}"))
    settings = {"count": count, "baseline": baseline, "ranges": within, "warnings": doubts}
    results.write_results(posteriors, folder, settings)
    print("\n" + printable(f"Wrote {', '.join(RESULTS)} in {output}"))


def _numbers(option: str, texts: list[str] | None, form: str) -> list[tuple[str, float]]:
    pairs = []
    for name, number in assignments(option, texts or [], form).items():
        try:
            pairs.append((name, float(number)))
        except ValueError:
            raise InputError(f"{option} takes {form}, but {number!r} is no number") from None
    return pairs


def _read(
    path: Path,
    names: tuple[str, ...],
    columns: list[str] | None,
    select: str | None,
    weight: str | None,
    tree: str | None,
) -> "Events":
    from nfconstraint.neutrino.simulation import AUTO, read_events

    formulas = {}
    for text in columns or []:
        name, _, formula = text.partition("=")
        if not formula:
            raise InputError(f"a column is given as NAME=FORMULA, not as {text!r}")
        formulas[name.strip()] = formula
    weight = None if weight == "none" else weight or AUTO
    events = read_events(path, names, columns=formulas, weight=weight, select=select, tree=tree)
    print(printable(" ".join([f"{path}: {len(events):,} events.", *events.notes])), file=sys.stderr)
    return events


def _train(
    events: "Events", observables: tuple[str, ...], options: Simulation, seed: int, output: Path
) -> "EventDensity":
    from nfconstraint.neutrino.density import fit_density
    from nfconstraint.neutrino.density.plots import plot_training

    lower = dict(_numbers("--lower", options.lower, "NAME=VALUE"))
    upper = dict(_numbers("--upper", options.upper, "NAME=VALUE"))
    density = fit_density(
        events, observables, lower=lower, upper=upper, steps=options.steps, seed=seed
    )
    density.save(output / "density.nfm")
    with atomic_path(output / "training.png") as scratch:
        plot_training(density).savefig(scratch)
    print(printable(f"Saved {output / 'density.nfm'}: give it as the simulation to skip training."))
    return density
