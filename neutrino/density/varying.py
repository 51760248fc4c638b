"""Training events for a density with nuisance parameters, made by reweighting one simulation."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.density.rate import LEAST_GROUP
from nfconstraint.neutrino.density.sample import VariedEvents
from nfconstraint.neutrino.simulation import Events, as_events
from nfconstraint.parameters import Parameters, as_floats, quote_names
from nfconstraint.sampling import Seed, checked_count, generator


def vary(
    events: Any,
    reweight: Callable[[Events, Floats], ArrayLike],
    throws: Any,
    names: Iterable[str],
    *,
    copies: int = 1,
    seed: Seed = 1,
) -> Events:
    """Deal the events out among the throws, and reweight each to the throw that it got.

    Give the result to `fit_density` unchanged. It also holds each event's weight at a central
    throw, with which the response is learned far more precisely.

    Args:
        reweight: Takes some events and one throw, and gives a factor for each event's weight.
        throws: Values of the nuisance parameters, (M, K). The density is good only among them, so
            make them a little wider than the constraint.
        names: The K new columns.
        copies: How often each event is dealt out. More copies teach more of the response.
    """
    events, nuisances = as_events(events), Parameters(names)
    # A throw that came twice, as in a chain, would seem to have twice the rate.
    throws = np.unique(np.atleast_2d(nuisances.as_points(throws, "the throws")), axis=0)
    copies, rng = checked_count(copies, "copies", least=1), generator(seed)
    if taken := [name for name in nuisances.names if name in events]:
        raise InputError(f"the events already have a column {quote_names(taken)}")
    usable = np.flatnonzero(events.each_weight)
    if not 0 < LEAST_GROUP * len(throws) <= copies * len(usable):
        raise InputError(
            f"each of the {len(throws):,} throws needs at least {LEAST_GROUP} events, but there "
            f"are {copies * len(usable):,} to deal: give fewer throws or more copies"
        )
    dealt = np.concatenate([rng.permutation(usable) for _ in range(copies)])
    hands, share = np.array_split(dealt, len(throws)), events.total / len(throws)
    # The most central throw, since `reweight` need not take any other values.
    spread = np.ptp(throws, axis=0)
    offsets = (throws - throws.mean(axis=0)) / np.where(spread > 0, spread, 1)
    reference = throws[np.argmin(np.sum(offsets**2, axis=1))]

    def weighted(own: Events, throw: Floats) -> Floats:
        factors = as_floats(reweight(own, throw.copy()), "the result of reweight")
        if factors.shape not in ((), (len(own),)):
            raise InputError(f"reweight gave shape {factors.shape} for {len(own)} events")
        # Every hand stands for the same exposure, so that the luck of the deal is not in the rate.
        return own.each_weight * factors * (share / own.total)

    weights, at_reference = np.hstack(
        [
            [weighted(own, throw), weighted(own, reference)]
            for own, throw in zip(map(events.select, hands), throws, strict=True)
        ]
    )
    columns = np.repeat(throws, [len(hand) for hand in hands], axis=0).T
    varied = events.select(dealt).with_columns(**dict(zip(nuisances.names, columns, strict=True)))
    centre = dict(zip(nuisances.names, reference.tolist(), strict=True))
    checked = varied.with_weights(at_reference).each_weight
    return VariedEvents(varied.with_weights(weights), centre, checked)
