"""`fit_samples`: survey, choice of model, validation."""

import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import nfconstraint
from nfconstraint.document import About
from nfconstraint.errors import InputError, TrainingError
from nfconstraint.flow import Flow
from nfconstraint.parameters import Parameters, quote_names
from nfconstraint.prior import Gaussian, Prior, as_prior
from nfconstraint.sampling import checked_count, generator
from nfconstraint.training.chain import Chain
from nfconstraint.training.progress import Display
from nfconstraint.training.samples.surveying import Survey, survey


def fit_samples(
    points: ArrayLike | Chain,
    names: Iterable[str] | None = None,
    weights: ArrayLike | None = None,
    log_likelihood: ArrayLike | None = None,
    lower: Any = None,
    upper: Any = None,
    seed: int = 1,
    *,
    periodic: Iterable[str] = (),
    burn_in: float | None = None,
    start: Flow | None = None,
    prior: Prior | None = None,
    progress: bool = True,
) -> Flow:
    """Learn the density that samples were drawn from, and validate it on held-out samples.

    `flow.provenance["notes"]` says what was dropped, found and chosen.

    Args:
        points: An array of shape (steps, D) or (chains, steps, D) in the order drawn, a table
            indexed by name, or a `Chain`, which brings its own names, weights and values.
        weights: Multiplicities or importance weights, one for each point.
        log_likelihood: ln of the sampled density at each point, prior included, up to a constant.
            It is used only if it passes a test against the points.
        lower, upper: Bounds, as a list, a mapping by name or one number for all.
        periodic: The names whose bounds are the two ends of one period.
        burn_in: A fraction of each chain or a number of rows to drop. By default it is found.
        start: A post-fit Gaussian. It helps when the samples are few for so many parameters.
        prior: The Gaussian prior that the sampled density contained, to be recorded.
        progress: Whether to show progress and the notes on standard error.

    Raises:
        TrainingError: If the chain has not converged, the samples are too few, or the model
            plainly differs from them. Such a model is the error's `flow`.
    """
    began, seed = time.monotonic(), checked_count(seed, "seed")
    chain = _as_chain(points, names, weights, log_likelihood, lower, upper, periodic)
    if prior is not None:
        as_prior(prior).check(chain.parameters)
    with Display(progress, 0) as display:
        display.stage("Reading the samples")
        found = survey(chain, burn_in)
        if found.complaint:
            raise TrainingError(found.complaint)
        # This loads JAX, which a survey or a refusal can do without.
        from nfconstraint.training.samples.verdict import fit_and_validate

        guess = _as_start(start, found)
        flow, complaint = fit_and_validate(chain, found, guess, generator(seed), display)
    provenance: dict[str, Any] = flow.provenance | {
        "nfconstraint": nfconstraint.__version__,
        "source": chain.source,
        "rows": chain.rows,
        "chains": len(chain.runs),
        "r_hat": round(found.r_hat or 0.0, 4),
        "seed": seed,
        "seconds": round(time.monotonic() - began, 1),
    }
    flow = Flow(replace(flow.model, about=About(validation=flow.validation, provenance=provenance)))
    if prior is not None:
        flow = flow.with_prior(prior.condition(found.constants).marginal(flow.names))
    if progress:
        print(*provenance["notes"], sep="\n", file=sys.stderr)
    if complaint:
        raise TrainingError(complaint, flow)
    return flow


def _as_chain(
    points: Any, names: Any, weights: Any, values: Any, lower: Any, upper: Any, periodic: Any
) -> Chain:
    if not isinstance(points, Chain):
        return Chain.from_arrays(points, names, weights, values, lower, upper, periodic)
    if not (names is None and weights is None and values is None):
        raise InputError("a Chain brings its own names, weights and log-likelihood values")
    own, given = points.parameters, Parameters(points.names, lower, upper)
    lower = np.where(np.isfinite(given.lower), given.lower, own.lower)
    upper = np.where(np.isfinite(given.upper), given.upper, own.upper)
    angles = [*own.periodic, *(own.names[i] for i in own.positions(periodic))]
    return replace(points, parameters=Parameters(own.names, lower, upper, angles))


def _as_start(start: Flow | None, found: Survey) -> Gaussian | None:
    if start is None:
        return None
    if not isinstance(start, Flow):
        raise InputError(f"start must be a Flow, not {type(start).__name__}")
    if missing := [name for name in found.parameters.names if name not in start.names]:
        raise InputError(f"the starting Gaussian lacks {quote_names(missing)}")
    whole = Gaussian(start.names, start.mode, start.covariance)
    return whole.condition(found.constants).marginal(found.parameters.names)
