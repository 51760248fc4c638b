"""`nfconstraint demo near-detector`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nfconstraint.cli.arguments import distinct, option, output_option, seed_option
from nfconstraint.cli.terminal import print_columns, printable, progress_bar
from nfconstraint.errors import needs_extra
from nfconstraint.files import check_destination
from nfconstraint.flow import load

if TYPE_CHECKING:
    from nfconstraint.neutrino.near import NearDetector
    from nfconstraint.neutrino.studies.near_detector import Study

# As `validate` gives for a model that fails.
FAILED = 3
TRIAL_EVENTS = 100


def near_detector(
    output: Annotated[
        Path, output_option("FOLDER", "Where to write the model, report and figures.")
    ] = Path("near_detector_output"),
    events: Annotated[
        list[Path] | None,
        option("FILE", "A NUISANCE flat tree, in place of the built-in generator."),
    ] = None,
    t2k_flux: Annotated[
        list[Path] | None,
        option("PATH", "The T2K flux release's folder or files, for its shapes and covariance."),
    ] = None,
    quick: Annotated[
        bool, option(None, "Fewer events and shorter chains, with wider goals.", "--quick")
    ] = False,
    seed: Annotated[int, seed_option("For everything that is random.")] = 1,
) -> None:
    """Repeat the surrogate paper's study, and check its results.

    The paper is "Flow-Based Surrogates for High-Dimensional Likelihoods in Experimental Neutrino
    Physics". The exit status is 3 if a result misses its goal.
    """
    with needs_extra("neutrino"):
        from nfconstraint.neutrino.far import far_events
        from nfconstraint.neutrino.near import NearDetector
        from nfconstraint.neutrino.simulation import concatenate, read_events, read_t2k_flux
        from nfconstraint.neutrino.studies import near_detector as study
        from nfconstraint.training import train

    release = read_t2k_flux(t2k_flux) if t2k_flux else None
    with progress_bar("Reading the events"):
        given = concatenate(map(read_events, distinct(events))) if events else None
    folder, size = output.expanduser(), study.QUICK if quick else study.PAPER
    folder.mkdir(parents=True, exist_ok=True)
    model_file = check_destination(folder / "nd_flow.nfm")
    study.destinations(folder)

    if given is None:
        print(f"Generating {size.interactions:,} simplified interactions, twice", flush=True)
        with progress_bar("Simulating"):
            near = NearDetector.simulated(size.interactions, seed, release)
    else:
        near = NearDetector.from_events(given, seed, release)
        print(f"Half of the {len(given):,} interactions are simulation, and half pseudo-data")
        for note in (*given.notes, "Neutrinos count as FHC, and antineutrinos as RHC."):
            print(f"  {printable(note)}")
    # What the far detector cannot use is refused now, and not after the training.
    far_events(TRIAL_EVENTS if given is None else given, seed, release)
    _print_detector(near)

    train(near.target(), max_calls=size.training_calls, workers=0, seed=seed).save(model_file)
    # Not `seed` itself, whose stream made the events.
    results = study.run(near, load(model_file), size, seed + 2**32, release, given)
    _print_results(results)
    with progress_bar("Drawing the figures"):
        study.write(results, folder)
    print("\n" + printable(f"Wrote the model, report.html, figures and numbers to {output}"))
    if not results.passed:
        raise typer.Exit(FAILED)


def _print_detector(near: "NearDetector") -> None:
    from nfconstraint.neutrino.near import DIALS, SAMPLES

    rows = [["Sample", "Simulated events", "Bins"]]
    for sample, grid in near.binning.grids.items():
        count = (near.simulation["sample"] == sample).sum()
        rows.append([SAMPLES[sample], f"{count:,}", str(len(grid))])
    print_columns(rows, indent=2)
    if "p_pion_1" not in near.simulation:
        print("The events have no pion momenta, so the samples follow their topology flags")
    dials = near.systematics.dials
    print(
        f"{len(near.systematics.flux.names)} flux parameters, and the dials "
        + ", ".join(dial.name for dial in dials)
    )
    if lacking := [f"{dial.name} ({dial.column})" for dial in DIALS if dial not in dials]:
        print(f"Left out, since the events lack their columns: {', '.join(lacking)}")
    chi2 = 2 * near.nll(near.fit()[0])
    print(f"Best fit: χ² = {chi2:,.1f} for {len(near.data):,} bins", flush=True)


def _print_results(study: "Study") -> None:
    from nfconstraint.neutrino.studies.near_detector.throughput import PAPER_THROWS_PER_CPU_HOUR

    print("\nThrows in a CPU-hour (table 1)")
    rows = [["Non-linear parameters", "Here", "In the paper"]]
    for size, own in study.throughput.items():
        rows.append([str(size), f"{own:.1e}", f"{PAPER_THROWS_PER_CPU_HOUR[size]:.1e}"])
    print_columns(rows, indent=2)

    print("\nReference chains")
    rows = [["Method", "Calls", "Accepted", "Effective samples, least", "R-hat, worst"]]
    for chain in (study.chain, study.walk):
        counts = f"{chain.calls:,}", f"{chain.acceptance:.1%}", f"{chain.effective.min():,.0f}"
        rows.append([chain.method, *counts, f"{chain.r_hat.max():.3f}"])
    print_columns(rows, indent=2)
    if study.walk.complaint:
        print("  The random walk is too short to have converged, so it is only a weak check")

    for name in study.far.comparison.fits:
        print(f"\nFar detector: {name}")
        print_columns(study.far.comparison.rows(name), indent=2)

    print(f"\n{study.report.verdict}\n")
    print_columns([["", "Flow", "Gaussian", "Goal", ""], *(check.row() for check in study.checks)])
