"""A chain as a reference: the model's columns, past the burn-in, with their convergence."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.parameters import Parameters, quote_names, suggestion
from nfconstraint.report.sample import Sample
from nfconstraint.training.chain import Chain, Values
from nfconstraint.training.samples import convergence
from nfconstraint.training.samples.autocorrelation import effective_size
from nfconstraint.training.samples.rows import Samples, gather
from nfconstraint.training.samples.surveying import circular_mean, is_sorted

FAR, DWELLING = 4.0, 20


@dataclass(frozen=True)
class Reference:
    sample: Sample
    effective: Floats
    """Each parameter's effective sample size."""
    r_hat: Floats
    """NaN where there are too few samples to tell."""
    complaint: str | None
    """Why the chain cannot be trusted, if it cannot."""
    log_likelihood: Floats | None
    """At each row, if the chain has it in a known convention."""
    source: str
    notes: tuple[str, ...]

    @classmethod
    def of(cls, chain: Chain, parameters: Parameters) -> "Reference":
        """Other columns are left out, which integrates over them."""
        others = [name for name in chain.names if name not in parameters.names]
        if missing := [name for name in parameters.names if name not in chain.names]:
            raise InputError(
                f"the reference has no column for {quote_names(missing)}"
                f"{suggestion(missing[0], others) or '.'} Rename its columns, or validate the "
                "model's marginal"
            )
        notes = [*chain.notes]
        if others:
            notes.append(f"Columns of the chain that the model lacks: {quote_names(others)}.")
        samples, share = gather(chain, [run.burn_in or 0 for run in chain.runs])
        if share < 1:
            notes.append(f"The chain was thinned to {100 * share:.2g}% of its distinct rows.")
        if chain.names != parameters.names:
            columns = chain.parameters.positions(parameters.names)
            samples = replace(samples, points=samples.points.take(columns, axis=1))
        centre = circular_mean(parameters, samples)
        samples = replace(samples, points=parameters.unwrapped(centre, samples.points))

        complaint = convergence.too_few(samples)
        if all(map(is_sorted, samples.runs())):  # as nested sampling leaves them
            shuffle = np.random.default_rng(0).random(len(samples))
            samples = samples[np.lexsort((shuffle, samples.run))]
        elif not complaint and not (settled := _past_burn_in(samples)).all():
            lost = 1 - samples.mean(settled.astype(np.float64))
            notes.append(f"Dropped {100 * lost:.2g}% of the chain as burn-in, found from traces.")
            samples = samples[settled]
        if not complaint and (walkers := convergence.interleaved(samples)) > 1:
            samples = convergence.by_walker(samples, walkers)
        effective = effective_size(samples.points, samples.weights)
        r_hat = np.full(len(parameters), np.nan) if complaint else convergence.r_hat(samples)
        return cls(
            Sample(samples.points, samples.weights),
            effective,
            r_hat,
            complaint or convergence.unconverged(samples, parameters.names, effective, r_hat),
            samples.values if chain.values == Values.LOG_LIKELIHOOD else None,
            chain.source,
            tuple(notes),
        )


def _past_burn_in(samples: Samples) -> NDArray[np.bool_]:
    """Which rows to keep. A start in another mode is kept, since the model may lack that mode.

    It is told from a real burn-in, which drifts, by holding many independent steps far away.
    """
    settled = convergence.past_burn_in(samples)
    later = Sample(samples.points[settled], samples.weights[settled])
    early = samples[~settled]
    pulls = abs(early.points - later.mean) / np.where(later.std > 0, later.std, np.inf)
    column = (early.weights @ (pulls > FAR)).argmax()
    far = early[pulls[:, column] > FAR]
    if len(far) > DWELLING:
        effective = effective_size(far.points[:, column], far.weights)
        settled |= effective > DWELLING * len(np.unique(far.run))
    return settled
