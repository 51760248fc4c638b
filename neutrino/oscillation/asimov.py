"""Weighted Asimov data, and the bias of a density that they reveal."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from iminuit import Minuit

from nfconstraint import sampling
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError, NFConstraintError
from nfconstraint.neutrino.oscillation.component import Component
from nfconstraint.neutrino.oscillation.experiments import chances
from nfconstraint.neutrino.oscillation.likelihood import Likelihood
from nfconstraint.neutrino.oscillation.probability import Oscillation
from nfconstraint.neutrino.simulation import Events, as_events, concatenate
from nfconstraint.neutrino.simulation.events import as_names

BATCHES, LEAST_BATCHES = 16, 4
ROWS = 10_000
# The bias does not depend on the exposure. This one puts MIGRAD's tolerance far below it.
COUNT = 1e6
# Of a parameter's range, for derivatives.
STEP = 1e-5


@dataclass(frozen=True)
class Bias:
    """What `Asimov.bias` found, by parameter."""

    values: dict[str, float]
    """The best fit minus the truth."""
    errors: dict[str, float]
    """What the finite size of the Asimov sample adds to that, as a standard deviation."""

    def __str__(self) -> str:
        return ", ".join(f"{k} {v:+.3g} ± {self.errors[k]:.2g}" for k, v in self.values.items())


class Asimov:
    """Simulated events, each weighted by its chance to be seen at `truth`.

    `simulation` is one table or file, which is split into batches, or a list or iterator of four
    or more independent ones of like size. Use events that the density was not trained on.
    A batch of more than `rows` events is thinned to that many.
    """

    def __init__(
        self,
        simulation: Any,
        oscillation: Oscillation,
        truth: Mapping[str, float],
        *,
        observables: Sequence[str] = ("p_mu", "theta_mu"),
        energy: str = "E_nu",
        rows: int = ROWS,
        seed: sampling.Seed = 0,
    ) -> None:
        self.oscillation, self.truth = oscillation, dict(truth)
        rng, rows = sampling.generator(seed), sampling.checked_count(rows, "rows", least=1)
        self._batches, observables = [], as_names(observables)
        for batch in _batches(simulation, (*observables, energy), rng):
            if not batch.total:
                raise InputError(f"the simulation has too few events for {BATCHES} batches")
            shares = batch.each_weight / batch.total
            weights = shares * chances(oscillation, truth, batch[energy])
            if not weights.any():
                raise InputError(f"no simulated event would be seen at {self.truth}")
            seen = batch.only(observables).with_weights(weights)
            # Few events survive at the dip, but they measure θ, so half of the rows ignore that.
            self._batches.append(_thinned(seen, shares + weights / weights.sum(), rows, rng))
        if len(self._batches) < LEAST_BATCHES:
            raise InputError(f"give one table of simulated events, or {LEAST_BATCHES} or more")

    def data(self, count: float) -> Events:
        """The data set when `count` events are expected without oscillation."""
        events = concatenate(self._batches)
        return events.with_weights(events.each_weight * count / len(self._batches))

    def bias(self, density: Any, nuisances: Mapping[str, float] | None = None) -> Bias:
        """Fit these data with `density`, and compare the best fit with the truth.

        The fit stays between the walls on either side of the truth, such as in its octant.
        A conditional density is held at the `nuisances` that the simulation was made with.
        """
        signal, held = Component(density, COUNT, self.oscillation), dict(nuisances or {})
        if set(held) != set(signal.nuisances):
            raise InputError(f"give nuisances= the values of the density's own, {signal.nuisances}")
        rate = signal.density.rate(np.array([held[n] for n in signal.nuisances])) if held else 1
        likelihood = Likelihood(self.data(COUNT * rate), signal)
        errors = self._errors(likelihood, self.truth | held)
        fit = Minuit(likelihood, **self.truth, **held)
        for name in held:
            fit.fixed[name] = True
        for name, true in self.truth.items():
            ends = np.array([*likelihood.limits[name], *self.oscillation.walls.get(name, ())])
            fit.limits[name] = ends[ends < true].max(), ends[ends > true].min()
            fit.errors[name] = 10 * STEP * np.ptp(likelihood.limits[name])
        fit.tol = 0.001
        if not fit.migrad().valid:
            raise NFConstraintError(f"the fit to the Asimov data stopped at {fit.values}")
        return Bias({name: fit.values[name] - true for name, true in self.truth.items()}, errors)

    def _errors(self, likelihood: Likelihood, point: dict[str, float]) -> dict[str, float]:
        """From the scatter of the batches' own best fits, each one Newton step from the truth."""
        scores = np.array([self._scores(likelihood, point, name) for name in self.truth]).T
        weighted = scores * likelihood.weights[:, None]
        starts = np.cumsum([0, *map(len, self._batches[:-1])])
        steps = np.linalg.solve(weighted.T @ scores, np.add.reduceat(weighted, starts).T)
        errors = steps.std(axis=1, ddof=1) * math.sqrt(len(starts))
        return dict(zip(self.truth, errors.tolist(), strict=True))

    def _scores(self, likelihood: Likelihood, point: dict[str, float], name: str) -> Floats:
        """The derivative of each event's log-intensity."""
        true, step = self.truth[name], STEP * np.ptp(likelihood.limits[name])
        ends = (*likelihood.limits[name], *self.oscillation.walls.get(name, ()))
        if any(abs(true - end) <= 10 * step for end in ends):
            raise InputError(f"no bias can be measured with {name} = {true:.6g}, on a boundary")
        low, high = (likelihood.intensity(point | {name: true + s}) for s in (-step, step))
        return (high - low) / (high + low) / step


def _batches(simulation: Any, names: Sequence[str], rng: np.random.Generator) -> Iterator[Events]:
    if isinstance(simulation, list | tuple | Iterator):
        return (as_events(part, names) for part in simulation)
    events = as_events(simulation, names)
    return map(events.select, np.array_split(rng.permutation(len(events)), BATCHES))


def _thinned(events: Events, importance: Floats, rows: int, rng: np.random.Generator) -> Events:
    """One event from each of `rows` runs of equally important neighbours, with the run's weight.

    That keeps every expectation exact, which merging the neighbours would not, and adds little
    noise, since neighbours in the observables have nearly the same likelihood.
    """
    if len(events) <= rows:
        return events
    *others, last = (events[name] for name in events.names)
    levels = np.linspace(0, 1, math.ceil(rows ** (1 / len(events.names))) + 1)[1:-1]
    strips = [np.searchsorted(np.quantile(values, levels), values) for values in others]
    order = np.lexsort([last, *strips])
    weight, place = (
        np.cumsum(np.append(0, own[order])) for own in (events.each_weight, importance)
    )
    runs = np.interp(np.linspace(0, place[-1], rows + 1), place, weight)
    chosen = weight[1:-1].searchsorted(rng.uniform(runs[:-1], runs[1:]))
    return events.select(order[chosen]).with_weights(np.diff(runs))
