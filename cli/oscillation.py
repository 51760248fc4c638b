"""`nfconstraint oscillation`"""

import math
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from nfconstraint.cli.arguments import (
    assignments,
    check_output,
    option,
    option_groups,
    output_option,
    refuse_options,
    seed_option,
)
from nfconstraint.cli.reading import is_model
from nfconstraint.cli.terminal import printable, progress_bar
from nfconstraint.errors import InputError
from nfconstraint.files import atomic_path

if TYPE_CHECKING:
    from nfconstraint.neutrino.density import EventDensity
    from nfconstraint.neutrino.simulation import Events

RESULTS = ("posterior.png", "posterior.npz", "intervals.json")
OCTANTS = {
    "both": (0, math.pi / 2),
    "first": (0, math.pi / 4),
    "second": (math.pi / 4, math.pi / 2),
}
_simulated = partial(option, rich_help_panel="The simulation, unless it is a saved density")
_observed = partial(option, rich_help_panel="The data")
Texts = list[str] | None


@dataclass(frozen=True)
class Simulation:
    observable: Annotated[
        Texts, _simulated("NAME", "A column that the data have too. By default p_mu and theta_mu.")
    ] = None
    column: Annotated[
        Texts, _simulated("NAME=FORMULA", "Compute a column, as in E_nu=Etrue/1000.")
    ] = None
    select: Annotated[
        str | None, _simulated("CONDITION", "Use only these events, as in 'p_mu > 0.2'.")
    ] = None
    weight: Annotated[
        str | None, _simulated("FORMULA", "The events' weights, or none to ignore the file's.")
    ] = None
    tree: Annotated[str | None, _simulated("NAME", "The tree, if the file has several.")] = None
    lower: Annotated[
        Texts, _simulated("NAME=VALUE", "A column's lower bound, such as that of a cut.")
    ] = None
    upper: Annotated[Texts, _simulated("NAME=VALUE", "A column's upper bound.")] = None
    steps: Annotated[
        int | None, _simulated("N", "Training steps. By default, more for more events.", min=1)
    ] = None
    histogram: Annotated[
        int | None,
        _simulated("BINS", "Cross-check with a histogram of this many bins in each observable."),
    ] = None


@dataclass(frozen=True)
class Data:
    data_column: Annotated[Texts, _observed("NAME=FORMULA", "As --column.")] = None
    data_select: Annotated[str | None, _observed("CONDITION", "As --select.")] = None
    data_weight: Annotated[str | None, _observed("FORMULA", "As --weight.")] = None
    data_tree: Annotated[str | None, _observed("NAME", "As --tree.")] = None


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
        option("N", "The events expected without oscillation. Without it, only shapes count."),
    ] = None,
    baseline: Annotated[float, option("KM", "The distance to the detector.")] = 295.0,
    dm2: Annotated[
        tuple[float, float], option("LOWEST HIGHEST", "The range of Δm² to search, in eV².")
    ] = (0.0, 6e-3),
    octant: Annotated[
        Literal["both", "first", "second"],
        option("WHICH", "The octant of θ to search: first, second or both."),
    ] = "both",
    background: Annotated[
        Texts, option("FILE.nfm=N", "The saved density of N events that do not oscillate.")
    ] = None,
    oscillated_background: Annotated[
        Texts, option("FILE.nfm=N", "The same for events that do.")
    ] = None,
    constraint: Annotated[
        Path | None,
        option("FILE.nfm", "Marginalise a saved density's nuisance parameters over this model."),
    ] = None,
    output: Annotated[
        Path, output_option("FOLDER", "Where to write the density, plot and numbers.")
    ] = Path("oscillation_output"),
    seed: Annotated[int, seed_option("For the training and the throws.")] = 1,
    simulated: Simulation,
    observed: Data,
) -> None:
    """Measure θ and Δm² from a simulation and a data set.

    It learns the density of the simulated events, and fits the data to it without bins, for
    two-flavour disappearance. Energies and momenta are in GeV, and angles in radians.

    \b
    Example:
      nfconstraint oscillation simulation.root data.csv --count 1500
    """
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
    if is_saved := is_model(simulation):
        refuse_options("a saved density", simulated)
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
        others = (Path(file) for file, _ in plain + oscillated)
        check_output(folder / name, simulation, data, constraint, *others)

    if not is_saved:
        signals = {"Flow": _train(events, observables, simulated, seed, folder), **signals}
    within, posteriors = {"theta": OCTANTS[octant], "dm2": dm2}, {}
    for label, signal in signals.items():
        parts = [analysis.Component(signal, count or found.total, survival), *backgrounds]
        likelihood = analysis.Likelihood(found, *parts, shape_only=count is None)
        try:
            with progress_bar("Scanning θ and Δm²"):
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


def _numbers(flag: str, texts: Texts, form: str) -> list[tuple[str, float]]:
    pairs = []
    for name, number in assignments(flag, texts or [], form).items():
        try:
            pairs.append((name, float(number)))
        except ValueError:
            raise InputError(f"{flag} takes {form}, but {number!r} is no number") from None
    return pairs


def _read(
    path: Path,
    names: tuple[str, ...],
    columns: Texts,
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
    with progress_bar("Reading the events"):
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
