"""Whether a finished fit describes its data, and what its intervals leave out."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from scipy import special

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.oscillation.component import Component
from nfconstraint.neutrino.oscillation.histogram import HistogramDensity
from nfconstraint.neutrino.oscillation.likelihood import Likelihood
from nfconstraint.neutrino.simulation import Events, concatenate
from nfconstraint.neutrino.simulation.events import effective_count

DOUBTFUL, REFUTED = 3.0, 5.0  # σ
# Many events resolve a density's slight misfit. Only a gap this wide between the cumulative
# distributions shows that the data are something else.
GROSS_GAP = 0.1
DRAWS = 50_000
NOTABLE_WIDENING = 0.05


def review_fit(likelihood: Likelihood, best_fit: Mapping[str, float]) -> list[str]:
    """Reasons to doubt a result. It raises `InputError` if the data refute the best fit.

    With nuisance parameters only the densities are reviewed, and not the data.
    """
    components, data = likelihood.components, likelihood.data
    if any(isinstance(part.density, HistogramDensity) for part in components):
        raise InputError("only a fit with learned densities can be reviewed")
    doubts: list[str] = []
    scale = 1.0
    if not likelihood.nuisances:
        expected = likelihood.expected(best_fit)
        doubts += _shapes(data, concatenate(_predicted(part, best_fit) for part in components))
        if likelihood.shape_only:
            scale = data.total / expected
        else:
            doubts += _rate(data.total, expected)
    return doubts + [doubt for part in components for doubt in _density(part, scale)]


def _rate(seen: float, expected: float) -> Iterator[str]:
    pull = math.sqrt(2 * special.kl_div(seen, expected))
    message = (
        f"the best fit expects {expected:,.1f} events, but {seen:,.1f} were observed "
        f"({pull:.1f}σ). Check the baseline, and the count expected without oscillation"
    )
    if pull > REFUTED:
        raise InputError(message)
    if pull > DOUBTFUL:
        yield message


def _shapes(data: Events, predicted: Events) -> Iterator[str]:
    """A Kolmogorov-Smirnov test of each observable. The fit makes it err towards passing."""
    drawn = effective_count(predicted.each_weight)
    # Data with weights count as that many events, but are no smoother than their rows allow.
    rows = min(data.total, effective_count(data.each_weight))
    for name in predicted.names:
        places = np.unique(data[name])
        gap = abs(_below(data, name, places) - _below(predicted, name, places)).max()
        p_value = special.kolmogorov(gap / math.sqrt(1 / rows + 1 / drawn))
        pull = -special.ndtri(min(p_value * len(predicted.names), 1) / 2)
        message = (
            f"the data's {name!r} do not follow the best fit: their cumulative distributions are "
            f"{gap:.1%} apart. Check the units, the backgrounds, and that data and simulation "
            "have the same cuts"
        )
        if pull > REFUTED and gap > GROSS_GAP:
            raise InputError(message)
        if pull > DOUBTFUL:
            yield message


def _density(part: Component, scale: float) -> Iterator[str]:
    made = part.density.flow.provenance
    if not made.get("passed", True):
        yield f"a density was not confirmed by its own test. {made['notes'][0]}"
    # A simulation fluctuates as data do, which adds at most this share to the fit's variance.
    fitted = made.get("effective_events", math.inf)
    if (widening := math.sqrt(1 + scale * part.count / fitted) - 1) > NOTABLE_WIDENING:
        yield (
            f"the intervals leave out the statistical error of the simulation, which could widen "
            f"them by up to {widening:.0%}: {fitted:,} effective events were fitted, and "
            f"{scale * part.count:,.0f} are expected without oscillation"
        )


def _predicted(part: Component, values: Mapping[str, float]) -> Events:
    events = part.density.sample(DRAWS, 0)
    chances = part.oscillation.table(events[part.density.energy], values)[:, 0].clip(0)
    return events.only(sorted(part.density.observables)).with_weights(part.count * chances)


def _below(events: Events, name: str, places: Floats) -> Floats:
    """The share of the events below each place, and then the share at or below it."""
    order = np.argsort(events[name])
    shares = np.append(0, np.cumsum(events.each_weight[order])) / events.total
    ends = [events[name][order].searchsorted(places, side) for side in ("left", "right")]
    return shares[np.concatenate(ends)]
