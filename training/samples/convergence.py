"""Where a chain's burn-in ends, and whether the rest has converged."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from nfconstraint.arrays import Floats
from nfconstraint.parameters import quote_names
from nfconstraint.training.samples.autocorrelation import arviz
from nfconstraint.training.samples.rows import Samples

TRACE_LENGTH, TRACE_NUMBERS = 2000, 10_000_000
MAX_R_HAT = 1.1
MIN_EFFECTIVE = 50
MIN_ROWS = 20
# A start counts as atypical if it is this share of the later range beyond that range.
MARGIN = 0.1
MAX_WALKERS, SEARCHED_ROWS, LEAST_PAIRS = 2000, 50_000, 100


def past_burn_in(samples: Samples) -> NDArray[np.bool_]:
    """Which rows remain once each run's transient is dropped. At least half its weight does."""
    traces = _traces(samples, with_values=True)
    later = traces[:, traces.shape[1] // 2 :].reshape(-1, traces.shape[2])
    spread = later.std(axis=0)
    traces = (traces - later.mean(axis=0)) / np.where(spread > 0, spread, np.inf)
    traces = np.dstack([traces, np.sqrt((traces**2).sum(axis=2))])
    # Walkers that start in a small ball each look typical, but their average does not.
    shares = np.maximum(_transients(traces), _transients(traces.mean(axis=0, keepdims=True)))
    runs = zip(samples.runs(), shares, strict=True)
    return np.concatenate([run.progress + run.weights / run.weights.sum() > s for run, s in runs])


def _transients(traces: Floats) -> Floats:
    """For each run, twice the time that its slowest atypical series takes to reach its median."""
    length = traces.shape[1]
    later = traces[:, length // 2 :]
    low, high = later.min(axis=(0, 1)), later.max(axis=(0, 1))
    # The range of a short run is narrow by chance.
    margin = (high - low) * max(MARGIN, 4 / np.sqrt(later[:, :, 0].size))
    atypical = (traces < low - margin) | (traces > high + margin)
    side = np.sign(traces - np.median(later, axis=1, keepdims=True))
    on_the_way = np.logical_and.accumulate(side == side[:, :1], axis=1)
    steps = on_the_way.sum(axis=1) * (on_the_way & atypical).any(axis=1)
    return np.minimum(2 * steps.max(axis=1) / length, 0.5)


def interleaved(samples: Samples) -> int:
    """How many walkers take turns in the rows, as in a flattened ensemble, or else 1.

    A row then resembles the one that many before it, and not its neighbour.
    """
    run = next(samples.runs())
    run = run[run.row < run.row[0] + SEARCHED_ROWS]
    signs = np.sign(run.points[:, :8] - np.median(run.points[:, :8], axis=0))
    series = np.zeros((np.ptp(run.row) + MAX_WALKERS + 1, signs.shape[1] + 1))
    series[run.row - run.row[0]] = np.c_[np.ones(len(run)), signs]
    sums = fft.irfft(abs(fft.rfft(series, axis=0)) ** 2, len(series), axis=0)[1 : MAX_WALKERS + 1]
    lags = np.flatnonzero(sums[:, 0] > LEAST_PAIRS)
    alike = sums[lags, 1:].mean(axis=1) / sums[lags, 0]
    if not (alike > 0.5).any() or alike[0] > 0.25:
        return 1
    walkers = int(lags[np.argmax(alike > 0.5)]) + 1
    return walkers if walkers > 2 else 1  # a Hamiltonian sampler may swing from side to side


def by_walker(samples: Samples, walkers: int) -> Samples:
    run = samples.run * walkers + samples.row % walkers
    return replace(samples, run=run)[np.argsort(run, kind="stable")]


def r_hat(samples: Samples) -> Floats:
    """Rank-normalised R-hat of each parameter, between the halves of all runs."""
    traces = _traces(samples, with_values=False)
    if len(traces) == 1:  # the library wants two runs, and halves them again
        traces = traces[:, : traces.shape[1] // 2 * 2].reshape(2, -1, traces.shape[2])
    with np.errstate(all="ignore"):
        return np.nan_to_num(arviz().rhat(traces, chain_axis=0, draw_axis=1), nan=np.inf)


def _traces(samples: Samples, with_values: bool) -> Floats:
    """Each run at equal steps in weight, as (runs, steps, columns)."""
    runs = list(samples.runs())
    room = TRACE_NUMBERS // (len(runs) * samples.points.shape[1])
    length = max(8, min(TRACE_LENGTH, room, len(samples) // len(runs)))
    steps = (np.arange(length) + 1e-6) / length
    picked = [run[np.searchsorted(run.progress, steps, side="right") - 1] for run in runs]
    return np.array([np.c_[p.points, p.values] if with_values else p.points for p in picked])


def too_few(samples: Samples) -> str | None:
    size = samples.points.shape[1]
    if len(samples) < (needed := max(MIN_ROWS, 2 * size)):
        return (
            f"there are too few samples: {len(samples):,} distinct rows, where {size:,} "
            f"parameters need at least {needed:,}"
        )
    if samples.worth < needed / 2:
        return (
            f"weights or repeats are so uneven that the samples are worth {samples.worth:.3g} "
            f"equal ones, where {size:,} parameters need at least {needed // 2:,}"
        )
    return None


def unconverged(
    samples: Samples, names: tuple[str, ...], effective: Floats, r_hats: Floats
) -> str | None:
    # A handful of independent draws is few, not unconverged, and its R-hat is noisy.
    worth = samples.worth
    halves = 2 * max(2, len(np.unique(samples.run)))
    slow = effective < min(MIN_EFFECTIVE, worth / 6)
    apart = r_hats > np.hypot(MAX_R_HAT, np.sqrt(25 * np.sqrt(halves) / worth))
    if not (slow | apart).any():
        return None
    worst = [i for i in np.argsort(effective) if slow[i] or apart[i]]
    first = worst[0]
    return (
        f"the chain has not converged in {quote_names(names[i] for i in worst)}: "
        f"{names[first]!r} has an effective sample size of {effective[first]:.0f} and R-hat "
        f"{r_hats[first]:.3g}, where at least {MIN_EFFECTIVE} and at most {MAX_R_HAT} are needed. "
        "Run it for longer or drop more burn-in. If the rows are independent but sorted, "
        "shuffle them"
    )
