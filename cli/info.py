"""`nfconstraint info`"""

import json
import math
from typing import Annotated, Any

import typer

from nfconstraint import Flow, load
from nfconstraint.cli.arguments import ModelFile
from nfconstraint.cli.terminal import print_columns
from nfconstraint.document import Validation

VALIDATION_ROWS = {
    "gaussian_ress": ("Post-fit Gaussian's rESS", "{:.2%}"),
    "pareto_k": ("Pareto k", "{:.2f} (below 0.7 is sound)"),
    "mode_shift": ("Mode's distance from the best fit", "{:.2g}σ"),
    "tail_error": ("Error in Δχ² on widened draws", "{:.2g}"),
    "excluded_mass": ("Draws with zero likelihood", "{:.2%}"),
    "log_evidence": ("Log evidence", "{:.3f}"),
    "reference_error": ("Error in the reference's Δχ²", "{:.2g}"),
}


def info(
    model: ModelFile,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with every digit, for other programs.")
    ] = False,
) -> None:
    """Check a model file and show what is in it."""
    flow = load(model)
    summary = _summary(flow)
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    print(f"Parameters ({len(flow.names)})")
    header = ["Name", "Best fit", "Error", "Bounds", "Prior" if flow.prior else ""]
    rows = [_parameter_row(parameter, summary["prior"]) for parameter in summary["parameters"]]
    print_columns([header, *rows], indent=2)
    print()
    print_validation(flow.validation)
    for section in ("provenance", "metadata"):
        if notes := summary[section]:
            print(f"\n{section.capitalize()}")
            print_columns([(key, _as_text(value)) for key, value in notes.items()], indent=2)


def print_validation(validation: Validation | None) -> None:
    if validation is None:
        print("The file holds no validation.")
        return
    reference = validation.reference
    against = f"{reference}, not against a likelihood" if reference else "the likelihood"
    print_columns([[f"Validation on {validation.draws:,} fresh draws against {against}"]])
    rows = [("rESS", f"{validation.ress:.2%} ± {validation.ress_error:.2%}")]
    for key, (label, form) in VALIDATION_ROWS.items():
        if (value := getattr(validation, key)) is not None:
            rows.append((label, form.format(value)))
    print_columns(rows, indent=2)


def _summary(flow: Flow) -> dict[str, Any]:
    prior, periodic = flow.prior, set(flow.periodic)
    return {
        "parameters": [
            {
                "name": name,
                "best_fit": flow.mode[i],
                "error": math.sqrt(flow.covariance[i, i]),
                "lower": flow.lower[i] if math.isfinite(flow.lower[i]) else None,
                "upper": flow.upper[i] if math.isfinite(flow.upper[i]) else None,
                "periodic": name in periodic,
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


def _parameter_row(parameter: dict[str, Any], priors: dict[str, Any] | None) -> list[str]:
    lower, upper = parameter["lower"], parameter["upper"]
    if lower is None:
        bounds = "none" if upper is None else f"≤ {upper:g}"
    else:
        bounds = f"≥ {lower:g}" if upper is None else f"{lower:g} to {upper:g}"
    if parameter["periodic"]:
        bounds += ", periodic"
    prior = "" if priors is None else "flat"
    if priors and (own := priors.get(parameter["name"])):
        prior = " ± ".join(_rounded(own["mean"], own["error"]))
    return [parameter["name"], *_rounded(parameter["best_fit"], parameter["error"]), bounds, prior]


def _rounded(value: float, error: float) -> tuple[str, str]:
    """Both to the error's third significant digit."""
    decimals = 2 - math.floor(math.log10(error))
    return f"{round(value, decimals) + 0.0:.15g}", f"{error:.3g}"


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
