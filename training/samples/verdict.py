"""From a survey to a model, with what was measured on it and what its user should know."""

from dataclasses import replace
from typing import Any

import numpy as np

from nfconstraint.document import About, Validation
from nfconstraint.flow import Flow
from nfconstraint.prior import Gaussian
from nfconstraint.training.chain import Chain
from nfconstraint.training.progress import Display
from nfconstraint.training.samples import gaussians, values
from nfconstraint.training.samples.agreement import Comparison
from nfconstraint.training.samples.choice import Choice, Chooser, gain
from nfconstraint.training.samples.models import Models
from nfconstraint.training.samples.surveying import Survey

# A model is refused if it misses some mean, width or quantile by both this many standard errors
# and this share of that quantity's spread.
REFUSED_PULL, REFUSED_SIZE = 6.0, 0.15
NOTABLE_CHI2_ERROR = 1.0


def fit_and_validate(
    chain: Chain, found: Survey, start: Gaussian | None, rng: np.random.Generator, display: Display
) -> tuple[Flow, str | None]:
    """The model, and why it should not be handed over, if it should not."""
    display.stage("Fitting a Gaussian")
    models = Models(chain, found, start, rng, display)
    choice, unused = Chooser(models, rng).choose(chain.values)
    display.stage("Validating")
    # Nothing in the Gaussian was tuned, so once it is chosen it can have the other rows too.
    flow = models.gaussian_of_all_rows() if choice.flow is models.gaussian else choice.flow
    worst = Comparison(flow, found, rng).worst_marginal(found.samples.weights)
    validation = Validation(
        effective_samples=found.effective_samples,
        worst_pull=worst.pull,
        **_on_held_out_rows(choice, models),
    )

    notes = [*chain.notes, *found.notes]
    if unused:
        notes.append(f"The log-likelihood values were not used: {unused}.")
    notes.append(choice.note)
    effective = found.typical_effective / (found.share_kept if models.reread else 1)
    chi2_error = 2 * np.sqrt(gaussians.coefficients(len(flow.names)) / effective)
    if not choice.factor and chi2_error > NOTABLE_CHI2_ERROR:
        notes.append(
            f"With about {effective:,.0f} effective samples for {len(flow.names)} parameters, Δχ² "
            f"at a typical point may be wrong by {chi2_error:.2g}."
        )
    if worst.significant:
        notes.append(f"The model is not exact: {worst}.")
    provenance = {
        "notes": notes,
        "model": "flow" if flow.provenance else "Gaussian",
        "fitted_to": "values" if choice.factor else "points",
        **flow.provenance,
    }
    flow = Flow(replace(flow.model, about=About(validation=validation, provenance=provenance)))
    if worst.pull > REFUSED_PULL and worst.size > REFUSED_SIZE:
        return flow, (
            f"the model does not describe the samples: {worst}. Give the bounds and the periodic "
            "parameters, drop derived columns, or change to parameters with a simpler shape"
        )
    return flow, None


def _on_held_out_rows(choice: Choice, models: Models) -> dict[str, Any]:
    flow, rows = choice.flow, models.split.held_out
    advantage, error = gain(flow, models.gaussian, rows)
    measured = {"draws": len(rows), "gaussian_gain": advantage, "gaussian_gain_error": error}
    if choice.factor and choice.follows_values:
        measured["ress"], measured["ress_error"] = values.relative_ess(flow, rows, choice.factor)
        measured["gaussian_ress"] = values.relative_ess(models.gaussian, rows, choice.factor)[0]
    return measured
