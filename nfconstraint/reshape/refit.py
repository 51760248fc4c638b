"""Train a new flow on a cost computed from old ones, and refuse it unless it is good."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import stats

from nfconstraint.arrays import Floats
from nfconstraint.document import Validation
from nfconstraint.errors import TrainingError, needs_extra
from nfconstraint.model import Model
from nfconstraint.reshape.estimate import Estimate, throws
from nfconstraint.reshape.fibre import RELEVANT
from nfconstraint.reshape.minimise import Minima, minimise, same_minimum

SEED = 1
# The budget of calls: so many, and more for each parameter, with gradients and without.
LEAST_CALLS, CALLS_EACH = 8000, {True: 60, False: 600}
# The largest errors in Δχ²: the RMS of the cost that is fitted, and the result's at any mode.
MAX_REFERENCE_ERROR = 0.3
MAX_MODE_ERROR = 1.0
THROWS = 16_384
# Chance alone gives two sets of throws a gap of 0.01 between their distribution functions.
MAX_GAP = 0.04
SAME_DEPTH = 0.2
# A mode whose cost is this far above the best is beyond 6σ, where training ignores a peak too.
NEGLIGIBLE = 18.0


def refit(estimate: Estimate, what: str, min_ress: float) -> Model:
    if not estimate.error <= MAX_REFERENCE_ERROR:
        raise TrainingError(
            f"the {what} cannot be computed well enough: its Δχ² is uncertain by "
            f"{estimate.error:.2g}. Keep more of the parameters"
        )
    modes, depths = _modes(estimate)
    if estimate.check_best_fit:
        estimate.check_best_fit(modes[0])
    estimate = estimate._replace(gradients=estimate.gradients and _is_smooth(estimate, modes[0]))
    try:
        model = _trained(estimate, modes, min_ress)
    except TrainingError as error:
        # A poor model's own message gives advice about the arguments of `train`.
        reason = _shortfall(error.flow.validation, min_ress) if error.flow else error
        raise TrainingError(f"the {what} could not be refitted: {reason}") from None
    errors = (model.density.log_prob(modes) + depths)[depths < depths[0] + RELEVANT]
    if (worst := 2 * np.ptp(errors)) > MAX_MODE_ERROR:
        raise TrainingError(
            f"the {what} has {len(modes)} modes, and the refit has one wrong by Δχ² = {worst:.2g}"
        )
    assert model.about.validation
    reference = {"reference": f"the {what} of its parent", "reference_error": estimate.error}
    validation = model.about.validation.model_copy(update=reference | {"log_evidence": None})
    return replace(model, about=model.about.model_copy(update={"validation": validation}))


def check_throws(result: Model, parent: Model, kept: list[int]) -> None:
    """The parent's own throws test a marginal without relying on any integral."""
    rng = np.random.default_rng(SEED)
    found, expected = throws(result, THROWS, rng), throws(parent, THROWS, rng)[:, kept]
    gaps = stats.ks_2samp(found, expected, method="asymp").statistic
    if (wrong := gaps > MAX_GAP).any():
        raise TrainingError(
            f"the refitted marginal misplaces {gaps.max():.0%} of the throws of "
            f"{result.parameters.quote(wrong)}. Keep more of the parameters"
        )


def _trained(estimate: Estimate, modes: Floats, min_ress: float) -> Model:
    """A small budget usually does. If it gives a poor model, a larger one gets a try."""
    with needs_extra("train"):
        from nfconstraint.training import Target, train
        from nfconstraint.training.search.survey import KnownPeaks

    parameters = estimate.parameters
    target = (Target if estimate.search else KnownPeaks)(
        nll=estimate.cost if estimate.gradients else lambda points: estimate.cost(points)[0],
        gradient=estimate.gradients,
        vectorized=True,
        names=parameters.names,
        start=modes,
        lower=parameters.lower,
        upper=parameters.upper,
        periodic=parameters.periodic,
    )
    calls = LEAST_CALLS + CALLS_EACH[estimate.gradients] * len(parameters)
    attempt = partial(train, target, workers=0, seed=SEED, min_ress=min_ress)
    try:
        return attempt(max_calls=calls).model
    except TrainingError:
        return attempt(max_calls=4 * calls).model


def _shortfall(validation: Validation, min_ress: float) -> str | None:
    from nfconstraint.training.validation import complaint

    return complaint(validation, min_ress)


def _is_smooth(estimate: Estimate, mode: Floats) -> bool:
    """Whether a numerical cost's values bear out its gradients near the mode.

    They may not where one conditional minimum splits in two.
    """
    if not estimate.error:
        return True
    factor = np.linalg.cholesky(estimate.covariance)
    offsets = np.random.default_rng(SEED).standard_normal((2, 64, len(mode))) @ factor.T
    ends = mode + offsets[0] + np.multiply.outer([0.05, -0.05], offsets[1])
    ends = np.clip(ends, *estimate.parameters.limits)
    values, gradients = estimate.cost(ends)
    actual, claimed = values[0] - values[1], (gradients.mean(axis=0) * (ends[0] - ends[1])).sum(1)
    return bool(np.quantile(abs(actual - claimed), 0.9) <= 0.1 * np.median(abs(actual)))


def _modes(estimate: Estimate) -> tuple[Floats, Floats]:
    """The separate minima that matter, deepest first, and their costs."""
    parameters, cost, starts, covariance, *_ = estimate
    runs = [
        minimise(cost, points, parameters, range(len(parameters)), steps, 1e-5)
        for points, steps in [(starts, covariance), *estimate.components]
    ]
    found = Minima(*map(np.concatenate, zip(*runs, strict=True)))
    found = Minima(*(array[np.argsort(found.values)] for array in found))
    missing, chosen = found.values < found.values[0] + NEGLIGIBLE, []
    while missing.any():
        chosen.append(row := int(np.argmax(missing)))
        missing &= ~same_minimum(cost, parameters, found, row, SAME_DEPTH)
        missing[row] = False
    return parameters.wrap(found.points[chosen]), found.values[chosen]
