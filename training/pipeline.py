"""`train`: best fit, choice of model, training, validation."""

import time
from dataclasses import replace

import numpy as np

import nfconstraint
from nfconstraint.document import About
from nfconstraint.errors import InputError, TrainingError
from nfconstraint.flow import Flow
from nfconstraint.sampling import checked_count, generator
from nfconstraint.training.blocks import nonlinear_block, walled
from nfconstraint.training.family import Family
from nfconstraint.training.peaks import all_peaks, first_peak
from nfconstraint.training.progress import Display
from nfconstraint.training.proposals import Batch, Proposal, draw_batch, joined
from nfconstraint.training.target import Target
from nfconstraint.training.validation import check_peak, complaint, validate
from nfconstraint.training.workers import Workers, default_count

MIN_CALLS = 1000
MIN_TRAINING_CALLS = 300
VALIDATION_SHARES = (0.75, 0.15, 0.1, 0.0)


def train(
    target: Target,
    *,
    max_calls: int | None = None,
    workers: int | None = None,
    seed: int | None = None,
    min_ress: float = 0.5,
    progress: bool = True,
) -> Flow:
    """Learn `target`'s likelihood, and validate the model on fresh draws.

    Args:
        max_calls: The most likelihood calls to make, all stages included. Training stops earlier
            if it no longer improves. The default is 50,000, and more for a large problem.
        workers: How many processes call the likelihood; by default, one for each spare core.
            With 0 it runs in this process, and the result then depends on the seed alone.
        min_ress: The lowest rESS to accept. With 0, any model is returned.
        progress: Whether to show progress on standard error.

    Raises:
        TrainingError: If the likelihood cannot be learned or the model is poor. A poor model is
            the error's `flow`.
    """
    if not isinstance(target, Target):
        raise InputError(f"train takes a Target, not {type(target).__name__}")
    if not (isinstance(min_ress, int | float) and 0 <= min_ress < 1):
        raise InputError(f"min_ress must be a fraction from 0 to below 1, not {min_ress!r}")
    budget = default_budget(target) if max_calls is None else max_calls
    budget = checked_count(budget, "max_calls", least=MIN_CALLS)
    count = default_count() if workers is None else checked_count(workers, "workers")
    seed = int(generator(None).integers(2**32)) if seed is None else checked_count(seed, "seed")
    began = time.monotonic()
    likelihood = target.likelihood.settled(target.start[0])
    with (
        Display(progress, budget) as display,
        Workers(likelihood, count, budget, display.calls) as pool,
    ):
        flow = _train(target, pool, generator(seed), display)
    provenance = flow.provenance | {
        "nfconstraint": nfconstraint.__version__,
        "calls": pool.calls,
        "gradients": likelihood.has_gradient,
        "seed": seed,
        "workers": count,
        "seconds": round(time.monotonic() - began, 1),
    }
    assert flow.validation is not None
    flow = Flow(replace(flow.model, about=About(validation=flow.validation, provenance=provenance)))
    if reason := complaint(flow.validation, min_ress):
        raise TrainingError(
            f"the model is not good enough after {pool.calls:,} calls: {reason}. Try a larger "
            "max_calls, a gradient, bounds where the likelihood ends, or a start in each peak",
            flow,
        )
    return flow


def default_budget(target: Target) -> int:
    size = len(target.names)
    if target.likelihood.has_gradient:
        return 50_000
    fit = 0 if target.covariance is not None or size <= 30 else 4 * size**2
    return max(50_000, 400 * size) + fit


def _train(target: Target, workers: Workers, rng: np.random.Generator, display: Display) -> Flow:
    # Workers import this package too, and should not pay for JAX.
    from nfconstraint.assembly import assemble
    from nfconstraint.training.fitting import Fitting
    from nfconstraint.training.trainer import Trainer

    parameters = target.parameters
    display.stage("Finding the best fit")
    peak = first_peak(target, workers, rng)
    given = None if target.nonlinear is None else parameters.positions(target.nonlinear)
    nonlinear = nonlinear_block(workers, peak, given, rng)
    suspects = list(dict.fromkeys(nonlinear + walled(parameters, peak)))
    peaks = all_peaks(target, workers, peak, suspects, rng)
    family = Family(parameters, peaks, nonlinear)

    reserved = int(np.clip(0.08 * workers.budget, 300, 8000))
    if (calls := workers.calls_left - reserved) < MIN_TRAINING_CALLS:
        raise workers.out_of_calls()
    display.stage("Training")
    fitting = Fitting(family, calls, workers.likelihood.has_gradient, rng)
    variables = Trainer(fitting, workers, rng, display.training).run().variables

    display.stage("Validating")
    model = assemble(parameters, *family.stored(variables))
    # A run that stopped early should not spend most of its calls here.
    draws = min(workers.calls_left, reserved, max(1500, workers.calls // 4))
    batch = _fresh_draws(workers, fitting.proposal(model.density, VALIDATION_SHARES), draws, rng)
    check_peak(workers.likelihood, batch, peaks[0])
    provenance = {
        "steps": fitting.step,
        "peaks": len(peaks),
        "nonlinear": [parameters.names[i] for i in family.nonlinear],
    }
    about = About(validation=validate(model, batch, peaks), provenance=provenance)
    return Flow(replace(model, about=about))


def _fresh_draws(
    workers: Workers, proposal: Proposal, count: int, rng: np.random.Generator
) -> Batch:
    shares = np.array_split(np.arange(count), max(workers.count, count // 500, 1))
    seeds = rng.integers(2**63, size=len(shares)).tolist()
    futures = [
        workers.submit(draw_batch, proposal, len(share), seed, False)
        for share, seed in zip(shares, seeds, strict=True)
    ]
    return joined([workers.collect(future) for future in futures])
