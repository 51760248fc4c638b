"""What a reshaped model says about where it came from."""

from dataclasses import replace
from typing import Any

from nfconstraint.document import About
from nfconstraint.model import Model
from nfconstraint.prior import Prior


def operations(model: Model) -> list[dict[str, Any]]:
    """The steps that led to `model`, oldest first."""
    steps = model.about.provenance.get("operations")
    return [step for step in steps if isinstance(step, dict)] if isinstance(steps, list) else []


def removed(model: Model) -> dict[str, float | None]:
    """The parameters that reshaping took away, each with its value if it was fixed."""
    steps = [step.get("removed") for step in operations(model)]
    gone = {k: v for step in steps if isinstance(step, dict) for k, v in step.items()}
    return {name: value for name, value in gone.items() if name not in model.parameters.names}


def recorded(parent: Model, operation: str, **details: Any) -> About:
    """The parent's description with one more step."""
    steps = [*operations(parent), {"operation": operation, **details}]
    provenance = {**parent.about.provenance, "operations": steps}
    return parent.about.model_copy(update={"provenance": provenance})


def derived(
    result: Model, parent: Model, prior: Prior | None, operation: str, **details: Any
) -> Model:
    """`result` as a child of `parent`, whose validation is of another density and so is history."""
    if parent.about.validation:
        details["parent_validation"] = parent.about.validation.model_dump(
            mode="json", exclude_none=True
        )
    if result.about.provenance:
        details["refit"] = result.about.provenance
    about = recorded(parent, operation, **details)
    own = {"validation": result.about.validation}
    return replace(result, prior=prior, about=about.model_copy(update=own))
