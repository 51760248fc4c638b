"""`nfconstraint info`"""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nfconstraint import Flow, load
from nfconstraint.cli.arguments import option, option_groups, refuse_options
from nfconstraint.cli.reading import Reading, is_model
from nfconstraint.cli.sources import is_workspace
from nfconstraint.cli.terminal import print_columns, printable, progress_bar
from nfconstraint.display import bounds_text, rounded
from nfconstraint.document import Validation
from nfconstraint.errors import InputError
from nfconstraint.parameters import Parameters

if TYPE_CHECKING:
    from nfconstraint.training.chain import Chain

VALIDATION_ROWS = {
    "ress": ("rESS", "{:.2%}"),
    "effective_samples": ("Effective samples (worst parameter)", "{:,.0f}"),
    "gaussian_gain": ("Gain in ln q over a Gaussian fit", "{:.3f}"),
    "worst_pull": ("Worst mean, width or quantile", "{:.1f} standard errors from the chain's"),
    "gaussian_ress": ("Post-fit Gaussian's rESS", "{:.2%}"),
    "pareto_k": ("Pareto k", "{:.2f} (below 0.7 is sound)"),
    "mode_shift": ("Mode's distance from the best fit", "{:.2g}σ"),
    "tail_error": ("Error in Δχ² on widened draws", "{:.2g}"),
    "missed_mass": ("Likelihood's mass that it misses", "{:.2%}"),
    "excluded_mass": ("Draws with zero likelihood", "{:.2%}"),
    "log_evidence": ("Log evidence", "{:.3f}"),
    "reference_error": ("Error in the reference's Δχ²", "{:.2g}"),
}


@option_groups
def info(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE", help="A .nfm model, a covariance, or chains."),
    ],
    reading: Reading,
    as_json: Annotated[
        bool, option(None, "Print JSON, with every digit, for other programs.", "--json")
    ] = False,
) -> None:
    """Check a file and show what is in it. For chains, that is what training would read."""
    if not any(map(is_model, files)):
        if workspace := next(filter(is_workspace, files), None):
            raise InputError(f"{workspace} looks like a workspace, which `pyhf inspect` shows")
        found = reading.read(files)
    elif len(files) > 1:
        raise InputError("models are shown one at a time")
    else:
        refuse_options("a .nfm model", reading)
        found = load(files[0])
    if isinstance(found, Flow):
        _show_model(found, as_json)
    else:
        _show_chain(found, as_json)


def _show_model(flow: Flow, as_json: bool) -> None:
    summary = _summary(flow)
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    print(f"Parameters ({len(flow.names)})")
    header = ["Name", "Best fit", "Error", "Bounds", "Prior" if flow.prior else ""]
    rows = [
        _parameter_row(own, bounds_text(flow.model.parameters, i), summary["prior"])
        for i, own in enumerate(summary["parameters"])
    ]
    print_columns([header, *rows], indent=2)
    print()
    print_validation(flow.validation)
    print_notes(take_notes(summary["provenance"]))
    for section in ("provenance", "metadata"):
        if notes := summary[section]:
            print(f"\n{section.capitalize()}")
            print_columns([(key, _as_text(value)) for key, value in notes.items()], indent=2)


def _show_chain(chain: "Chain", as_json: bool) -> None:
    from nfconstraint.training.samples import survey

    with progress_bar("Reading and checking the samples"):
        found = survey(chain)
    samples = found.samples
    means = samples.mean(samples.points)
    widths = samples.mean((samples.points - means) ** 2) ** 0.5
    means = found.parameters.wrap(means)
    parameters = [
        {"name": name, "mean": means[i], "width": widths[i], **_limits(found.parameters, i)}
        for i, name in enumerate(found.parameters.names)
    ]
    notes = [*chain.notes, *found.notes]
    if as_json:
        summary = {
            "source": chain.source,
            "rows": [run.rows for run in chain.runs],
            "parameters": parameters,
            "effective_samples": found.effective_samples,
            "r_hat": found.r_hat,
            "notes": notes,
            "complaint": found.complaint,
        }
        print(json.dumps(summary, indent=2))
        return
    count = "one chain" if len(chain.runs) == 1 else f"{len(chain.runs)} chains"
    print(printable(f"{chain.source}, with {chain.rows:,} rows in {count}"))
    print(f"\nParameters ({len(parameters)})")
    rows = [
        [
            own["name"],
            *rounded(own["mean"], own["width"]),
            bounds_text(found.parameters, i),
            f"{effective:,.0f}",
        ]
        for i, (own, effective) in enumerate(zip(parameters, found.effective, strict=True))
    ]
    print_columns([["Name", "Mean", "Width", "Bounds", "Effective samples"], *rows], indent=2)
    print_notes(notes)
    if found.complaint:
        print(f"\nTraining would refuse it: {printable(found.complaint)}")


def take_notes(provenance: dict[str, Any]) -> list[str]:
    """Remove the sentences that say how a file was read."""
    notes = provenance.pop("notes", [])
    return list(map(_as_text, notes if isinstance(notes, list) else [notes]))


def print_notes(notes: list[str]) -> None:
    if notes:
        print("\nNotes")
        print(*(f"  {printable(note)}" for note in notes), sep="\n")


def print_validation(validation: Validation | None) -> None:
    if validation is None:
        print("The file holds no validation.")
        return
    reference = validation.reference
    against = f"{reference}, not against a likelihood" if reference else "the likelihood"
    draws = f"fresh draws against {against}"
    if validation.effective_samples is not None:
        draws = "held-out samples"
    print_columns([[f"Validation on {validation.draws:,} {draws}"]])
    rows = []
    for key, (label, form) in VALIDATION_ROWS.items():
        if (value := getattr(validation, key)) is not None:
            error = getattr(validation, f"{key}_error", None)
            spread = "" if error is None else f" ± {form.format(error)}"
            rows.append((label, form.format(value) + spread))
    print_columns(rows, indent=2)


def _summary(flow: Flow) -> dict[str, Any]:
    prior = flow.prior
    return {
        "parameters": [
            {
                "name": name,
                "best_fit": flow.mode[i],
                "error": math.sqrt(flow.covariance[i, i]),
                **_limits(flow.model.parameters, i),
            }
            for i, name in enumerate(flow.names)
        ],
        "prior": prior
        and {
            name: {"mean": mean, "error": error}
            for name, mean, error in zip(prior.names, prior.mean, prior.sigma, strict=True)
        },
        "validation": flow.validation and flow.validation.model_dump(mode="json"),
        "provenance": flow.provenance,
        "metadata": flow.metadata,
    }


def _limits(parameters: Parameters, i: int) -> dict[str, Any]:
    lower, upper = parameters.lower[i], parameters.upper[i]
    return {
        "lower": lower if math.isfinite(lower) else None,
        "upper": upper if math.isfinite(upper) else None,
        "periodic": bool(parameters.is_periodic[i]),
    }


def _parameter_row(
    parameter: dict[str, Any], bounds: str, priors: dict[str, Any] | None
) -> list[str]:
    prior = "" if priors is None else "flat"
    if priors and (own := priors.get(parameter["name"])):
        prior = " ± ".join(rounded(own["mean"], own["error"]))
    best_fit, error = rounded(parameter["best_fit"], parameter["error"])
    return [parameter["name"], best_fit, error, bounds, prior]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
