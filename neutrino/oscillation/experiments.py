"""Pseudo-experiments (the paper's appendix A)."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nfconstraint import sampling
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.oscillation.probability import Oscillation
from nfconstraint.neutrino.simulation import Events, as_events
from nfconstraint.parameters import quote_names

Draw = Callable[[int, np.random.Generator], Events]

MAX_TRIES = 50_000_000


def pseudo_experiment(
    source: Any,
    oscillation: Oscillation,
    truth: Mapping[str, float],
    *,
    observed: int | None = None,
    count: float | None = None,
    seed: sampling.Seed = None,
    energy: str = "E_nu",
) -> tuple[Events, float]:
    """The events that survive, and the number that were expected without oscillation.

    Give that `count`, or about how many events should be `observed`. `source` is a generator, a
    density, or a table or file of simulated events, which are drawn by weight with replacement.
    With neither number, each event of a table is tried once.
    """
    rng = sampling.generator(seed)
    # A density is not told by `sample`, which a DataFrame has too.
    is_table = not (hasattr(source, "generate") or hasattr(source, "given"))
    if observed is None and count is None and is_table:
        events = _table(source)
        shares = events.each_weight / events.each_weight.max()
        kept = rng.random(len(events)) < shares * chances(oscillation, truth, events[energy])
        return events.with_weights(None).select(kept), float(shares.sum())
    if (observed is None) == (count is None):
        raise InputError("give either observed= or count=, the events without oscillation")
    draw = _resampling(_table(source)) if is_table else _generating(source)

    def tries(number: float) -> tuple[Events, Any]:
        """So many neutrinos, and whether each is seen."""
        if not 0 <= number <= MAX_TRIES:
            raise InputError(f"an experiment takes up to {MAX_TRIES:,} events, not {number:,.0f}")
        events = draw(int(number), rng)
        return events, rng.random(len(events)) < chances(oscillation, truth, events[energy])

    if count is None:
        wanted, kept = sampling.checked_count(observed, "observed", least=1), np.zeros(0, bool)
        while kept.sum() < wanted:
            kept = np.concatenate([kept, tries(max(len(kept) // 2, 2 * wanted))[1]])
        count = float(np.flatnonzero(kept)[wanted - 1] + 1)
    if not 0 < count <= MAX_TRIES:
        raise InputError(f"count must be above 0 and at most {MAX_TRIES:,}, not {count}")
    # The paper makes exactly `count` tries, but its likelihood takes their number to fluctuate.
    events, kept = tries(rng.poisson(count))
    return events.select(kept), count


def chances(oscillation: Oscillation, truth: Mapping[str, float], energies: Floats) -> Floats:
    """Each neutrino's chance to be seen."""
    if set(truth) != set(oscillation.ranges):
        raise InputError(
            f"the true values must be those of {quote_names(oscillation.ranges)}, "
            f"not of {quote_names(truth)}"
        )
    for name, (lower, upper) in oscillation.ranges.items():
        if not lower <= truth[name] <= upper:
            raise InputError(
                f"the true {name} = {truth[name]} is outside the oscillation's range, {lower:.6g} "
                f"to {upper:.6g}. Check the unit (rad, eV²)"
            )
    return np.clip(oscillation.table(energies, truth)[:, 0], 0, 1)


def _table(source: Any) -> Events:
    if not (events := as_events(source)).total:
        raise InputError("the simulation is empty")
    return events


def _generating(source: Any) -> Draw:
    method = source.generate if hasattr(source, "generate") else source.sample

    def draw(number: int, rng: np.random.Generator) -> Events:
        # A small Poisson count can be 0, which a generator would refuse.
        return method(max(number, 1), int(rng.integers(2**62))).select(slice(number))

    return draw


def _resampling(events: Events) -> Draw:
    shares, unweighted = events.each_weight / events.total, events.with_weights(None)
    return lambda number, rng: unweighted.select(rng.choice(len(events), number, p=shares))
