"""The events that a density is trained on, checked and split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.density.coordinates import with_rounding
from nfconstraint.neutrino.density.keys import row_keys, totals
from nfconstraint.neutrino.simulation import Events, as_events
from nfconstraint.neutrino.simulation.columns import refuse
from nfconstraint.neutrino.simulation.events import effective_count
from nfconstraint.parameters import Parameters

PHYSICAL_BOUNDS = {
    "p_mu": (0.0, np.inf),
    "E_mu": (0.0, np.inf),
    "theta_mu": (0.0, np.pi),
    "cos_theta_mu": (-1.0, 1.0),
    "Q2": (0.0, np.inf),
}
MIN_EVENTS, MAX_OBSERVABLES, MAX_NUISANCES = 200, 32, 200
HELD_OUT_SHARE, MAX_HELD_OUT = 0.1, 10_000
# More than this share of the events at one value is no rounding of a continuous variable.
MAX_PILE = 0.2
SURVEY_ROWS, BLOCK_ROWS = 200_000, 4096


class VariedEvents(Events):
    """Events that also know their weights at one reference value of the nuisance parameters.

    A table made from these is plain `Events`, since any change could make those weights wrong.
    """

    def __init__(self, events: Events, reference: dict[str, float], weights: Floats) -> None:
        vars(self).update(vars(events))
        self.reference, self.reference_weights = reference, weights


@dataclass(frozen=True)
class Sample:
    """A row for each event: the nuisance parameters, the observables, the energy."""

    points: Floats
    weights: Floats
    reference: Floats | None = None
    """For events from `vary`: the nuisance values at which every event has a second weight."""
    twin_weights: Floats | None = None
    """Those second weights. An event at the `reference` values is called its twin."""

    @property
    def joint_weights(self) -> Floats:
        return self.weights if self.twin_weights is None else self.weights + self.twin_weights

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Any) -> "Sample":
        twin_weights = None if self.twin_weights is None else self.twin_weights[rows]
        return Sample(self.points[rows], self.weights[rows], self.reference, twin_weights)

    def at_most(self, count: int) -> "Sample":
        if len(self) <= count:
            return self
        return self[np.random.default_rng(0).choice(len(self), count, replace=False)]


class Split(NamedTuple):
    fitted: Sample
    apart: Sample
    worth: float
    """The fitted events, counted as independent ones without weights."""


def blocks(rows: Any) -> list[Any]:
    """Pieces that bound the memory used. There is at least one, so no rows give an empty result."""
    return np.array_split(rows, 1 + len(rows) // BLOCK_ROWS)


def bounded_columns(
    nuisances: Sequence[str], observables: Sequence[str], energy: str, lower: Any, upper: Any
) -> Parameters:
    """The user's bounds by name, within the physical ones."""
    if not 1 <= len(observables) <= MAX_OBSERVABLES or len(nuisances) > MAX_NUISANCES:
        raise InputError(
            f"a density has 1 to {MAX_OBSERVABLES} observables and at most {MAX_NUISANCES} "
            f"nuisance parameters, not {len(observables)} and {len(nuisances)}"
        )
    if not all(bounds is None or hasattr(bounds, "keys") for bounds in (lower, upper)):
        raise InputError("give the bounds by name, such as lower={'p_mu': 0.2}")
    given, free = Parameters([*observables, energy], lower, upper), (-np.inf, np.inf)
    physical = [PHYSICAL_BOUNDS.get(name, free) for name in observables] + [(0.0, np.inf)]
    least, most = np.transpose(physical)
    return Parameters(
        [*nuisances, *given.names],
        np.r_[[-np.inf] * len(nuisances), np.maximum(given.lower, least)],
        np.r_[[np.inf] * len(nuisances), np.minimum(given.upper, most)],
    )


def checked_sample(given: Any, parameters: Parameters, nuisances: int) -> Sample:
    """All the events, those of zero weight too: they count in a rate."""
    events, names = as_events(given, parameters.names), parameters.names[:nuisances]
    sample = Sample(events.array(parameters.names), events.each_weight)
    if isinstance(given, VariedEvents) and set(names) == set(given.reference):
        reference = np.array([given.reference[name] for name in names])
        sample = replace(sample, reference=reference, twin_weights=given.reference_weights)
    if (count := np.count_nonzero(sample.weights)) < MIN_EVENTS:
        raise InputError(f"a density needs at least {MIN_EVENTS} events, but has {count}")
    some = sample.at_most(SURVEY_ROWS)
    for i, (name, column) in enumerate(zip(parameters.names, sample.points.T, strict=True)):
        bounds = f"from {parameters.lower[i]:g} to {parameters.upper[i]:g}"
        least, most = with_rounding(parameters.lower[i], parameters.upper[i])
        refuse((column < least) | (column > most), column, f"{name!r} must lie {bounds}")
        values, counts = np.unique(some.points[:, i], return_counts=True)
        if counts.max() > len(some) * MAX_PILE and (i >= nuisances or len(values) == 1):
            raise InputError(
                f"{name!r} is {values[counts.argmax()]:g} in {counts.max() / len(some):.0%} of the "
                "events, so it has no density: leave it out, or train one density for each case"
            )
    np.clip(sample.points, parameters.lower, parameters.upper, out=sample.points)
    return sample


def split(sample: Sample, nuisances: int, seed: int) -> Split:
    """Keep some events apart. Copies of one simulated event stay together and count once."""
    keys, weights = row_keys(sample.points[:, nuisances:], seed), sample.weights
    apart = keys < np.uint64(2**64 * min(HELD_OUT_SHARE, MAX_HELD_OUT / len(sample)))
    fitted = ~apart & (sample.joint_weights > 0)
    origins = np.unique(keys[fitted], return_inverse=True)[1]
    worth = effective_count(totals(origins, weights[fitted]))
    if worth < MIN_EVENTS * (1 - 2 * HELD_OUT_SHARE):
        raise InputError(
            f"a density needs at least {MIN_EVENTS} events, but with their weights and repeats "
            f"these are worth {worth:.0f}"
        )
    return Split(sample[fitted], sample[apart & (weights > 0)], worth)
