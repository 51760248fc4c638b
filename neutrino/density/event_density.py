"""The object that users hold: a flow, and the roles of its parameters."""

from typing import Any

import numpy as np
from array_api_compat import is_jax_array
from numpy.typing import NDArray
from scipy import special
from scipy.stats import qmc

from nfconstraint import sampling
from nfconstraint.arrays import Array, Floats, constant, frozen, namespace
from nfconstraint.errors import FormatError, InputError
from nfconstraint.files import PathLike
from nfconstraint.flow import Flow, load
from nfconstraint.layers.base import join
from nfconstraint.neutrino.density.conditional import Conditional, Parts
from nfconstraint.neutrino.density.rate import relative_rate
from nfconstraint.neutrino.density.record import Range, read_description
from nfconstraint.neutrino.density.sample import blocks
from nfconstraint.neutrino.simulation import Events, as_events
from nfconstraint.neutrino.simulation.derived import with_derived
from nfconstraint.parameters import Parameters

SPECTRUM_POINTS, SPECTRUM_NODES = 2**14, 32


class EventDensity:
    """q(observables, energy | nuisance parameters). Get one from `fit_density` or `load_density`.

    Wherever a method takes `nuisance`, that is an array (K,) or (N, K) or a mapping by name, and
    the default is `nominal`. Methods that take arrays run on JAX if one of them is JAX's.
    """

    def __init__(self, flow: Flow) -> None:
        self.flow, self.description = flow, read_description(flow.model)
        count = len(self.description.nominal)
        self.nuisances, self.observables = flow.names[:count], flow.names[count:-1]
        self.energy, self.nominal = flow.names[-1], frozen(self.description.nominal)
        self._parts = Parts(flow.model.density, count, self.description.support[-1])

    @property
    def total(self) -> float:
        """The sum of the simulation's weights, at the nominal nuisance parameters."""
        return self.description.total

    @property
    def simulated_range(self) -> dict[str, tuple[float, float]]:
        return dict(zip(self.flow.names, self.description.simulated, strict=True))

    def rate(self, nuisance: Any = None) -> Array:
        """The total rate as a multiple of the nominal one."""
        return relative_rate(self.description.log_rate, self._values(nuisance) - self.nominal)

    def given(self, observables: Array, nuisance: Any = None) -> Conditional:
        """The marginal density of each row of `observables`, and the density of its energy.

        It checks no bounds, so that JAX can trace it. `check` does that.
        """
        values = self._values(nuisance)
        if observables.ndim != 2 or observables.shape[1] != len(self.observables):
            shape = f"(N, {len(self.observables)})"
            raise InputError(f"the observables must have shape {shape}, not {observables.shape}")
        parts, values, observables = self._in_one_library(values, observables)
        return Conditional(parts, join(values, observables))

    def log_prob(self, events: Any, nuisance: Any = None) -> Floats:
        """ln q of each event, which is `-inf` outside the bounds."""
        count = len(self.nuisances)
        points = self._points(as_events(events, self.flow.names[count:]), nuisance)
        if not count:
            return self.flow.log_prob(points)
        return self.flow.log_prob(points) - self._parts.log_prob_of_nuisances(points[:, :count])

    def latent(self, events: Any) -> Floats:
        """The observables and energy of simulated events, mapped to the unit Gaussian.

        If the density has nuisance parameters, the events' own columns give them, or else they
        are nominal.
        """
        count = len(self.nuisances)
        events = with_derived(as_events(events), self.flow.names[count:])
        varied = any(name in events for name in self.nuisances)
        points = self._points(events, events.array(self.nuisances) if varied else None)
        scores = np.vstack([self._parts.density.to_base(block) for block in blocks(points)])
        return scores[:, np.argsort(self._parts.order)[count:]]

    def sample(self, count: int, seed: sampling.Seed = None, nuisance: Any = None) -> Events:
        count = sampling.checked_count(count, "the number of events")
        shape = (count, len(self.observables) + 1)
        scores, values = sampling.generator(seed).standard_normal(shape), self._values(nuisance)
        values = np.broadcast_to(values, (count, len(self.nuisances)))
        points = np.vstack(list(map(self._from_scores, blocks(scores), blocks(values))))
        return Events(dict(zip((*self.observables, self.energy), points.T, strict=True)))

    def quasi_sample(self, points: int = SPECTRUM_POINTS, nuisance: Any = None) -> Array:
        """Observables at the same Sobol points every time. `points` is a power of two."""
        scores = special.ndtri(self._sobol(points))
        return self._from_scores(scores, self._values(nuisance))[:, :-1]

    def spectrum(self, nuisance: Any = None, points: int = SPECTRUM_POINTS) -> tuple[Array, Array]:
        """Energies and weights such that `weights @ f(energies)` is the mean of `f`."""
        levels = (np.arange(SPECTRUM_NODES) + self._sobol(points)[:, -1:]) / SPECTRUM_NODES
        conditional = self.given(self.quasi_sample(points, nuisance), nuisance)
        energies = conditional.energies(special.ndtri(levels)).reshape(-1)
        return energies, namespace(energies).ones_like(energies) / levels.size

    def covers(self, observables: Floats) -> NDArray[np.bool_]:
        """Whether the simulation could have given each row of `observables`."""
        inside = np.asarray(self._in_range(observables).all(axis=1))
        for rows in blocks(np.flatnonzero(inside)):
            scores = self.given(self._off_the_bounds(observables[rows])).observable_scores
            inside[rows] = _within(scores, self.description.latent_support).all(axis=1)
        return inside

    def check(self, events: Any, excused: Any = False) -> None:
        """Raise `InputError` unless the events have every observable and are all covered.

        `excused` is a mask of events that need not be, as when another density covers them.
        """
        values = as_events(events, self.observables).array(self.observables)
        for name, column, inside in zip(
            self.observables, values.T, self._in_range(values).T | excused, strict=True
        ):
            if not inside.all():
                row, (low, high) = int(inside.argmin()), self.simulated_range[name]
                raise InputError(
                    f"{_count(~inside)} outside the density's support: event {row + 1:,} has "
                    f"{name} = {column[row]:.6g}, and the simulation runs from {low:.4g} to "
                    f"{high:.4g}. Check the units, and select data and simulation alike"
                )
        if not (inside := self.covers(values) | excused).all():
            row = int(inside.argmin())
            place = (f"{n} = {v:.6g}" for n, v in zip(self.observables, values[row], strict=True))
            raise InputError(
                f"{_count(~inside)} outside the density's support: the simulation has nothing "
                f"near event {row + 1:,}, with {', '.join(place)}"
            )

    def save(self, path: PathLike) -> None:
        self.flow.save(path)

    def __repr__(self) -> str:
        given = f" | {len(self.nuisances)} nuisance parameters" if self.nuisances else ""
        return f"<EventDensity of {', '.join(self.observables)}, {self.energy}{given}>"

    def _values(self, nuisance: Any) -> Array:
        if nuisance is None:
            return self.nominal
        if not self.nuisances:
            raise InputError("this density has no nuisance parameters")
        if not is_jax_array(nuisance):
            return Parameters(self.nuisances).as_points(nuisance, "the nuisance parameters")
        if nuisance.shape[-1:] != self.nominal.shape:
            raise InputError(f"expected {len(self.nominal)} nuisance values, not {nuisance.shape}")
        return nuisance

    def _in_one_library(self, values: Array, rows: Array) -> tuple[Parts, Array, Array]:
        """The model, the nuisance `values` for each row, and the `rows`: all in JAX if any is."""
        parts = self._parts
        if is_jax_array(values) or is_jax_array(rows):
            import jax.numpy as jnp

            parts, rows = parts.converted(jnp.asarray), jnp.asarray(rows)
        return parts, namespace(rows).broadcast_to(values, (len(rows), values.shape[-1])), rows

    def _points(self, events: Events, nuisance: Any) -> Floats:
        rows = events.array((*self.observables, self.energy))
        return np.hstack(self._in_one_library(np.asarray(self._values(nuisance)), rows)[1:])

    def _from_scores(self, scores: Floats, values: Array) -> Array:
        parts, values, scores = self._in_one_library(values, scores)
        points = parts.density.from_base(join(parts.white_nuisances(values), scores))
        # A softened bound lets a trace of the density through, and no energy may be zero.
        lower = self.flow.lower.copy()
        lower[-1] = max(lower[-1], self.description.support[-1][0])
        limits = (constant(end, points) for end in (lower, self.flow.upper))
        return namespace(points).clip(points, *limits)[:, len(self.nuisances) :]

    def _sobol(self, points: int) -> Floats:
        points = sampling.checked_count(points, "points", least=1)
        if points & (points - 1):
            raise InputError(f"points must be a power of two, not {points}")
        return qmc.Sobol(len(self.observables) + 1, seed=0, bits=52).random(points)

    def _off_the_bounds(self, observables: Floats) -> Floats:
        """Values between a bound and the nearest simulated value, moved onto the latter.

        An angle of 0 is ordinary, but on a logarithmic scale it is far beyond every other.
        """
        own = slice(len(self.nuisances), -1)
        low, high = np.transpose(self.description.support[own])
        least, most = np.transpose(self.description.simulated[own])
        least[low > self.flow.lower[own]], most[high < self.flow.upper[own]] = -np.inf, np.inf
        return np.clip(observables, least, most)

    def _in_range(self, observables: Floats) -> NDArray[np.bool_]:
        return _within(observables, self.description.support[len(self.nuisances) : -1])


def load_density(path: PathLike) -> EventDensity:
    flow = load(path)
    try:
        return EventDensity(flow)
    except FormatError as error:
        raise FormatError(f"cannot load {path}: {error}") from None


def as_density(source: EventDensity | Flow | PathLike) -> EventDensity:
    if isinstance(source, EventDensity):
        return source
    return EventDensity(source) if isinstance(source, Flow) else load_density(source)


def _within(rows: Floats, ranges: tuple[Range, ...]) -> NDArray[np.bool_]:
    low, high = np.transpose(ranges)
    return (rows >= low) & (rows <= high)


def _count(chosen: NDArray[np.bool_]) -> str:
    count = int(chosen.sum())
    return f"{count:,} of {len(chosen):,} events {'is' if count == 1 else 'are'}"
