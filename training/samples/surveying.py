"""One pass over a chain: what to keep of it, and whether that is enough to train on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.parameters import Parameters, quote_names
from nfconstraint.training.chain import Chain
from nfconstraint.training.samples import columns, convergence
from nfconstraint.training.samples.autocorrelation import effective_size
from nfconstraint.training.samples.derived import derived_columns
from nfconstraint.training.samples.edges import lower_edge
from nfconstraint.training.samples.rows import Samples, gather
from nfconstraint.training.samples.slants import slanted_edges

# A value printed with six digits can pass its bound by this share.
PRINTING = 1e-5


@dataclass(frozen=True)
class Survey:
    parameters: Parameters
    """Those that have a density, with the edges that were found."""
    samples: Samples
    """Past the burn-in. Each angle lies within half a period of `centre`."""
    centre: Floats
    constants: dict[str, float]
    share_kept: float
    """Of the distinct rows, since memory is limited."""
    effective: Floats
    """Each parameter's effective sample size."""
    r_hat: float | None
    notes: tuple[str, ...]
    complaint: str | None
    """Why no model can be fitted, if none can."""

    @property
    def effective_samples(self) -> float:
        return float(self.effective.min())

    @property
    def typical_effective(self) -> float:
        return float(np.median(self.effective))

    def unwrapped(self, points: Floats) -> Floats:
        return self.parameters.unwrapped(self.centre, points)


def survey(chain: Chain, burn_in: float | None = None) -> Survey:
    """`burn_in` is a fraction of each run or a number of rows. By default it is found."""
    notes: list[str] = []
    samples, share = _gathered(chain, burn_in, notes)
    if all(is_sorted(run) for run in samples.runs()):
        notes.append("The rows are sorted by likelihood, so they were taken to be independent.")
        shuffle = np.random.default_rng(0).random(len(samples))
        samples, burn_in = samples[np.lexsort((shuffle, samples.run))], 0
    parameters, samples, constants = _continuous(chain.parameters, samples, notes)
    notes += _wrapping_note(parameters, samples)
    centre = circular_mean(parameters, samples)
    samples = replace(samples, points=parameters.unwrapped(centre, samples.points))

    search = burn_in is None and not convergence.too_few(samples)
    if search and not (settled := convergence.past_burn_in(samples)).all():
        lost = 1 - samples.mean(settled.astype(np.float64))
        notes.append(f"Dropped {100 * lost:.2g}% of the steps as burn-in, found from the traces.")
        samples = samples[settled]
    if complaint := convergence.too_few(samples):
        effective = effective_size(samples.points, samples.weights)
        return Survey(
            parameters, samples, centre, constants, share, effective, None, tuple(notes), complaint
        )

    _refuse_strays(chain, parameters, samples)
    if derived := derived_columns(samples):
        names = quote_names((parameters.names[i] for i in derived), 30)
        notes.append(f"Dropped as functions of the other columns: {names}.")
        parameters, samples = _without(derived, parameters, samples)
        centre = np.delete(centre, derived)
    samples = _within_bounds(parameters, samples)
    runs = samples
    if (walkers := convergence.interleaved(samples)) > 1:
        notes.append(f"The rows come from {walkers} walkers in turn, which were compared.")
        runs = convergence.by_walker(samples, walkers)
    effective, r_hats = effective_size(runs.points, runs.weights), convergence.r_hat(runs)
    complaint = convergence.unconverged(runs, parameters.names, effective, r_hats)
    if not complaint and (piled := columns.pile(samples)):
        complaint = (
            f"many samples of {parameters.names[piled[0]]!r} are exactly {piled[1]:g}, as if they "
            "were clipped there, which no density describes: leave that parameter out"
        )
    if not complaint:
        parameters = _with_edges(parameters, samples, effective, notes)
        if slanted := slanted_edges(parameters, samples, effective):
            notes.append(
                f"The model smooths over hard edges that are not bounds: {'; '.join(slanted)}. "
                "To keep one, use the distance to it as a parameter."
            )
    worst = float(min(r_hats.max(), 1e6))  # a stuck parameter's is infinite, which JSON cannot hold
    return Survey(
        parameters, samples, centre, constants, share, effective, worst, tuple(notes), complaint
    )


def _gathered(chain: Chain, burn_in: float | None, notes: list[str]) -> tuple[Samples, float]:
    skipped = [run.with_burn_in(burn_in).burn_in or 0 for run in chain.runs]
    samples, share = gather(chain, skipped)
    if sum(skipped):
        notes.append(f"Dropped {sum(skipped):,} of {chain.rows:,} rows as the stated burn-in.")
    if share < 1:
        notes.append(f"Thinned to {len(samples):,} distinct rows, {100 * share:.2g}% of them.")
    return samples, share


def _continuous(
    parameters: Parameters, samples: Samples, notes: list[str]
) -> tuple[Parameters, Samples, dict[str, float]]:
    """The columns that vary continuously, and the values of those that are constant."""
    reasons, names = columns.without_density(samples.points), parameters.names
    if len(reasons) == len(parameters):
        raise InputError(f"no column of the {len(samples):,} distinct rows varies continuously")
    for reason in dict.fromkeys(reasons.values()):
        dropped = quote_names((names[i] for i in reasons if reasons[i] == reason), 30)
        notes.append(f"Dropped as {reason}: {dropped}.")
    constants = {names[i]: float(samples.points[0, i]) for i in reasons if reasons[i] == "constant"}
    return *_without(reasons, parameters, samples), constants


def _refuse_strays(chain: Chain, parameters: Parameters, samples: Samples) -> None:
    if place := columns.stray(samples):
        row, column = place
        raise InputError(
            f"{chain.runs[samples.run[row]].label}, sample {samples.row[row] + 1:,}: "
            f"{parameters.names[column]!r} is {samples.points[place]:g}, far from all other "
            "samples, as a total or the mark of a missing value would be. Delete such rows"
        )


def is_sorted(run: Samples) -> bool:
    """As nested sampling leaves them. A minimiser's path is sorted too, but takes small steps."""
    steps = np.diff(run.values)
    if np.count_nonzero(steps) < 20 or not ((steps >= 0).all() or (steps <= 0).all()):
        return False
    jumps = np.median(abs(np.diff(run.points, axis=0)), axis=0)
    spread = np.median(abs(run.points - np.median(run.points, axis=0)), axis=0)
    return bool(np.mean(jumps >= 0.6 * spread) >= 0.5)


def _without(
    dropped: Iterable[int], parameters: Parameters, samples: Samples
) -> tuple[Parameters, Samples]:
    kept = sorted(set(range(len(parameters))) - set(dropped))
    if len(kept) == len(parameters):
        return parameters, samples
    return parameters.subset(kept), replace(samples, points=samples.points.take(kept, axis=1))


def _wrapping_note(parameters: Parameters, samples: Samples) -> list[str]:
    """A sampler may let an angle run on, but degrees with bounds in radians look the same."""
    over = parameters.is_periodic & (np.ptp(samples.points, axis=0) > 1.001 * parameters.period)
    return [f"Wrapped, as wider than their period: {parameters.quote(over)}."] if over.any() else []


def circular_mean(parameters: Parameters, samples: Samples) -> Floats:
    centre, angles = np.zeros(len(parameters)), parameters.is_periodic
    frequency = 2 * np.pi / parameters.period[angles]
    phases = np.exp(1j * frequency * samples.points[:, angles])
    centre[angles] = np.angle(samples.mean(phases)) / frequency
    return parameters.wrap(centre)


def _within_bounds(parameters: Parameters, samples: Samples) -> Samples:
    lower, upper = parameters.limits
    least, most = samples.points.min(axis=0), samples.points.max(axis=0)
    slack = PRINTING * np.maximum(abs(least), abs(most))
    if (beyond := (least + slack < lower) | (most - slack > upper)).any():
        i = beyond.argmax()
        raise InputError(
            f"samples lie outside the bounds of {parameters.quote(beyond)}: "
            f"{parameters.names[i]!r} runs from {least[i]:g} to {most[i]:g}, and its bounds are "
            f"{lower[i]:g} and {upper[i]:g}"
        )
    if (least < lower).any() or (most > upper).any():
        return replace(samples, points=np.clip(samples.points, lower, upper))
    return samples


def _with_edges(
    parameters: Parameters, samples: Samples, effective: Floats, notes: list[str]
) -> Parameters:
    bounds, found = np.array([parameters.lower, parameters.upper]), []
    for i in np.flatnonzero(~parameters.is_periodic):
        for side, (sign, relation) in enumerate([(1.0, "≥"), (-1.0, "≤")]):
            column, given = sign * samples.points[:, i], sign * bounds[side, i]
            edge = lower_edge(column, samples.weights, effective[i], bounds.size)
            # A given bound stands, unless the samples stop well short of it.
            if edge > given and column.min() - given > 0.3 * column.std():
                bounds[side, i] = sign * edge + 0.0
                found.append(f"{parameters.names[i]} {relation} {bounds[side, i]:.10g}")
    if found:
        notes.append(f"The samples stop at hard edges, now bounds: {', '.join(found)}.")
    return Parameters(parameters.names, bounds[0], bounds[1], parameters.periodic)
