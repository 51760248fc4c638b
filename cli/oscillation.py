"""`nfconstraint oscillation`"""

import json
import math
import sys
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nfconstraint.cli.arguments import assignments, check_output, option_groups, refuse_options
from nfconstraint.cli.terminal import print_columns, printable
from nfconstraint.errors import InputError
from nfconstraint.files import atomic_path

if TYPE_CHECKING:
    from nfconstraint.neutrino.density import EventDensity
    from nfconstraint.neutrino.oscillation import Posterior
    from nfconstraint.neutrino.simulation import Events

OUTPUTS = ("density.nfm", "training.png", "posterior.png", "posterior.npz", "intervals.json")
LEVELS = (0.68, 0.95)
# The share of the simulation that is kept back for the χ² test.
TEST_SHARE = 0.05
MAX_RATE_PULL = 5.0
UNITS = {"theta": ("θ (rad)", 1.0), "dm2": ("Δm² (10⁻³ eV²)", 1e3)}


class Octant(StrEnum):
    both = "both"
    first = "first"
    second = "second"


OCTANTS = {"both": (0, 2), "first": (0, 1), "second": (1, 2)}  # in units of π/4


def _option(text: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar)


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
        Path, typer.Argument(help="Unoscillated events with their E_nu, or a saved density.")
    ],
    data: Annotated[Path, typer.Argument(help="The observed events.")],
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
    seed: Annotated[int, typer.Option(min=0, help="For the training.")] = 1,
    simulated: Simulation,
    observed: Data,
) -> None:
    """Measure θ and Δm² from a simulation and a data set."""
    from nfconstraint import load
    from nfconstraint.neutrino import oscillation as analysis
    from nfconstraint.neutrino.density import load_density
    from nfconstraint.neutrino.oscillation.plots import plot_posterior
    from nfconstraint.neutrino.oscillation.probability import checked_range

    # Everything that can be refused is, before the training.
    survival = analysis.two_flavour(baseline, checked_range("dm2", dm2)[1])
    if dm2[0] < 0 or not (count is None or 0 < count < math.inf):
        raise InputError("--count must be above 0, and --dm2 cannot be below it")
    backgrounds = _backgrounds("--background", background, None)
    backgrounds += _backgrounds("--oscillated-background", oscillated_background, survival)
    if backgrounds and count is None:
        raise InputError("with a background, --count must say how large the signal is")
    flow, density, events = constraint and load(constraint), None, None
    if simulation.suffix == ".nfm":
        refuse_options(simulated, "a saved density")
        density = load_density(simulation)
        observables = density.observables
    else:
        observables = tuple(simulated.observable or ("p_mu", "theta_mu"))
        how = (simulated.column, simulated.select, simulated.weight, simulated.tree)
        events = _read(simulation, (*observables, "E_nu"), *how)
    if flow and not any(d and d.nuisances for d in (density, *(b.density for b in backgrounds))):
        raise InputError("--constraint needs a saved density that has nuisance parameters")
    found = _read(data, observables, *vars(observed).values())
    histogram = None
    if events is not None and simulated.histogram is not None:
        histogram = analysis.HistogramDensity(events, observables, bins=simulated.histogram)
    output.expanduser().mkdir(parents=True, exist_ok=True)
    for name in OUTPUTS[2 if density else 0 :]:
        saved = [Path(text.rpartition("=")[0]) for text in (background or [])]
        saved += [Path(text.rpartition("=")[0]) for text in (oscillated_background or [])]
        for source in (simulation, data, constraint, *saved):
            check_output(output / name, source)

    if events is not None:
        density = _train(events, observables, simulated.steps, seed, output)
    within = {"theta": tuple(end * math.pi / 4 for end in OCTANTS[octant]), "dm2": dm2}
    posteriors = {}
    for label, signal in {"Flow": density, "Histogram": histogram}.items():
        if signal is not None:
            parts = [analysis.Component(signal, count or found.total, survival), *backgrounds]
            likelihood = analysis.Likelihood(found, *parts, shape_only=count is None)
            posteriors[label] = analysis.posterior(likelihood, within=within, constraint=flow)  # type: ignore[arg-type]
            if label == "Flow":
                _print_rate(likelihood, posteriors[label], count)
    _print_intervals(posteriors)
    with atomic_path(output / "posterior.png") as scratch:
        plot_posterior(posteriors).savefig(scratch)
    _write_numbers(posteriors, output, {"count": count, "baseline": baseline, "ranges": within})
    print("\n" + printable(f"Wrote {', '.join(OUTPUTS[2:])} in {output}"))


def _backgrounds(option: str, texts: list[str] | None, survival: Any) -> list[Any]:
    from nfconstraint.neutrino.oscillation import Component

    parts = []
    for file, number in assignments(option, texts or [], "FILE.nfm=N").items():
        try:
            count = float(number)
        except ValueError:
            raise InputError(f"{option} takes FILE.nfm=N, but {number!r} is no number") from None
        parts.append(Component(file, count, survival))
    return parts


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
    events: "Events", observables: tuple[str, ...], steps: int | None, seed: int, output: Path
) -> "EventDensity":
    from nfconstraint.neutrino.density import fit_density, goodness_of_fit
    from nfconstraint.neutrino.density.plots import plot_training

    unseen, training = events.split(TEST_SHARE, seed)
    density = fit_density(training, observables, steps=steps, seed=seed)
    density.save(output / "density.nfm")
    with atomic_path(output / "training.png") as scratch:
        plot_training(density).savefig(scratch)
    print(printable(f"Saved {output / 'density.nfm'}: give it as the simulation to skip training."))
    test = goodness_of_fit(density, unseen)
    print(f"The χ² test on {len(unseen):,} unseen events {test}")
    if not test.passed:
        print(
            "Warning: the density differs from the simulation; measure its bias.", file=sys.stderr
        )
    return density


def _print_rate(likelihood: Any, found: "Posterior", count: float | None) -> None:
    if count is None:
        print("The number of events was not used. --count adds it, and narrows the intervals.")
    elif not likelihood.nuisances:
        expected, seen = likelihood.expected(found.best_fit), likelihood.data.total
        print(f"The best fit expects {expected:,.1f} events, and {seen:,.1f} were observed.")
        if abs(seen - expected) > MAX_RATE_PULL * math.sqrt(expected + 1):
            raise InputError(
                f"no oscillation explains {seen:,.0f} events: the best fit expects {expected:,.0f}. "
                "--count is the number expected without oscillation; check it, and --baseline"
            )


def _print_intervals(posteriors: dict[str, "Posterior"]) -> None:
    rows = [["", "", "Best fit", *(f"{level:.0%} interval" for level in LEVELS), "95% densest"]]
    for label, found in posteriors.items():
        for name, (title, scale) in UNITS.items():
            spans = [[found.interval(name, level)] for level in LEVELS] + [found.regions(name)]
            cells = [", ".join(f"{a * scale:.4f} to {b * scale:.4f}" for a, b in s) for s in spans]
            rows.append([label, title, f"{found.best_fit[name] * scale:.4f}", *cells])
    print()
    print_columns(rows)


def _write_numbers(posteriors: dict[str, "Posterior"], output: Path, settings: Any) -> None:
    import numpy as np

    results = {
        label.lower(): {
            name: {
                "best_fit": found.best_fit[name],
                "intervals": {level: found.interval(name, level) for level in LEVELS},
                "regions": {level: found.regions(name, level) for level in LEVELS},
            }
            for name in found.names
        }
        for label, found in posteriors.items()
    }
    with atomic_path(output / "intervals.json") as scratch:
        scratch.write_text(json.dumps(results | settings, indent=2) + "\n", encoding="utf-8")
    flow = posteriors["Flow"]
    with atomic_path(output / "posterior.npz") as scratch:
        np.savez(scratch, theta=flow.axes["theta"], dm2=flow.axes["dm2"], density=flow.density)
