"""The extended unbinned likelihood (equation 31), for iminuit and for JAX."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from iminuit.cost import Cost, CostSum
from numpy.typing import NDArray

from nfconstraint.adapters.iminuit.function import as_cost
from nfconstraint.adapters.iminuit.start import overlap
from nfconstraint.arrays import Array, Floats, namespace
from nfconstraint.errors import InputError
from nfconstraint.neutrino.oscillation.component import Component
from nfconstraint.neutrino.oscillation.folding import Values, fold
from nfconstraint.neutrino.oscillation.probability import in_double_precision
from nfconstraint.neutrino.simulation import Events, as_events
from nfconstraint.parameters import as_floats, quote_names, suggestion

# An intensity of zero would give a minimiser an infinity.
LEAST_INTENSITY, LEAST_EXPECTED = 1e-300, 1e-100


class Likelihood(Cost):
    """The extended unbinned likelihood of `data`. As an iminuit cost, its value is -2 ln L.

    `data` is a table or file with the components' observables; a row with a weight counts as that
    many events. With `shape_only` the number of events is not used, and the components' counts set
    only their proportions. With `gradient`, JAX compiles the cost and gives iminuit its gradient.
    """

    def __init__(
        self, data: Any, *components: Component, shape_only: bool = False, gradient: bool = False
    ) -> None:
        if not components or not all(isinstance(part, Component) for part in components):
            raise InputError("after the data, give each Component as an argument of its own")
        self.observables: tuple[str, ...] = components[0].density.observables
        for part in components:
            if set(other := part.density.observables) != set(self.observables):
                raise InputError(
                    f"all components must have the same observables, but one has "
                    f"{quote_names(self.observables)} and another {quote_names(other)}"
                )
        self.data = as_events(data, self.observables)
        if not self.data.total:
            raise InputError("the data set is empty: it has no events, or only weights of zero")
        self.components, self.weights, self._gradient = components, self.data.each_weight, gradient
        self.terms = [
            fold(part, self.data.array(part.density.observables), covered)
            for part, covered in zip(components, _coverage(self.data, components), strict=True)
        ]
        self.shape_only = shape_only
        self.limits: dict[str, tuple[float, float]] = {}
        for name, own in (item for part in components for item in part.limits.items()):
            self.limits[name] = overlap(name, self.limits.get(name, own), own)
        self.nuisances = tuple(dict.fromkeys(n for part in components for n in part.nuisances))
        self.names = (*(n for n in self.limits if n not in self.nuisances), *self.nuisances)
        super().__init__({name: self.limits[name] for name in self.names}, 0)

    def log_likelihood(self, values: Values) -> float:
        """ln L at parameters given by name."""
        return float(self._log_likelihood(self.checked(values)))

    def intensity(self, values: Values) -> Floats:
        """The expected events per unit of the observables, at each event."""
        return np.asarray(self._rates(self.checked(values))[:-1])

    def expected(self, values: Values) -> float:
        """The expected number of events."""
        return float(self._rates(self.checked(values))[-1])

    def jax(self, point: Any) -> Array:
        """ln L as a pure JAX function of a dict, or of an array in the order of `names`.

        It is `-inf` outside `limits`. The probability and any reweighting must be traceable.
        """
        import jax.numpy as jnp

        lower, upper = np.array([self.limits[name] for name in self.names]).T
        if isinstance(point, Mapping):
            self._require_names(point)
            point = [point[name] for name in self.names]
        x = in_double_precision(jnp.asarray(point) * 1.0, "the likelihood's argument")
        if x.shape != lower.shape:
            raise InputError(f"expected values of {quote_names(self.names)}, not shape {x.shape}")
        found = self._log_likelihood(dict(zip(self.names, x, strict=True)))
        return jnp.where(((x < lower) | (x > upper)).any(), -jnp.inf, found)

    def count_term(self, expected: Array) -> Array:
        """What ln L holds besides the events' log-intensities."""
        if self.shape_only:
            xp = namespace(expected)
            return -self.data.total * xp.log(xp.maximum(expected, LEAST_EXPECTED))
        return -expected - math.lgamma(self.data.total + 1)

    def checked(self, values: Values) -> dict[str, float]:
        """This likelihood's own parameters, out of `values`."""
        if hasattr(values, "to_dict"):  # Minuit's
            values = values.to_dict()
        self._require_names(values)
        for name in self.names:
            if self.checked_values(name, values[name]).ndim:
                raise InputError(f"{name!r} must be one number")
        return {name: float(values[name]) for name in self.names}

    def checked_values(self, name: str, values: Any) -> Floats:
        """One or many values of a parameter, which must be within its limits."""
        if name not in self.limits:
            raise InputError(
                f"unknown parameter {name!r}{suggestion(name, self.names)}: the likelihood has "
                f"{quote_names(self.names)}"
            )
        found, (lower, upper) = as_floats(values, repr(name)), self.limits[name]
        for value in found[(found < lower) | (found > upper)]:
            remedy = (
                "the range that was simulated"
                if name in self.nuisances
                else "the oscillation's range. Check the unit (rad, eV²), or widen the range, as "
                "two_flavour(max_dm2=...) and --dm2 do"
            )
            raise InputError(
                f"{name} = {value:.6g} is outside {lower:.6g} to {upper:.6g}, {remedy}"
            )
        return found

    def __add__(self, other: Any) -> CostSum:
        return CostSum(self, as_cost(other))

    def __radd__(self, other: Any) -> CostSum:
        return CostSum(as_cost(other), self)

    def __getstate__(self) -> Any:
        own, slots = super().__getstate__()
        return {name: value for name, value in own.items() if name != "_compiled"}, slots

    def __repr__(self) -> str:
        return f"<Likelihood of {len(self.data):,} events in {quote_names(self.names)}>"

    def _require_names(self, values: Values) -> None:
        if not isinstance(values, Mapping):
            raise InputError(f"give the values by name: {quote_names(self.names)}")
        for name in self.names:
            if name not in values:
                raise InputError(f"no value is given for {name!r}{suggestion(name, values)}")

    def _rates(self, values: Values) -> Array:
        return sum(term.rates(values) for term in self.terms)

    def _log_likelihood(self, values: Values) -> Array:
        xp = namespace(rates := self._rates(values))
        logs = xp.log(xp.maximum(rates[:-1], LEAST_INTENSITY))
        return logs @ self.weights + self.count_term(rates[-1])

    @cached_property
    def _compiled(self) -> Callable[[Any], tuple[float, Floats]]:
        import jax

        both = jax.jit(jax.value_and_grad(self.jax))

        def evaluate(x: Any) -> tuple[float, Floats]:
            with jax.enable_x64():
                value, gradient = both(np.array(list(self._by_name(x).values())))
            return -2 * float(value), -2 * np.asarray(gradient)

        return evaluate

    def _by_name(self, args: Any) -> dict[str, float]:
        # Minuit passes a single array when it was started with one.
        if len(x := np.ravel(args)) != len(self.names):
            raise InputError(f"the likelihood takes {quote_names(self.names)}, not {len(x)} values")
        return self.checked(dict(zip(self.names, x, strict=True)))

    def _value(self, args: Sequence[float]) -> float:
        if self._gradient:
            return self._compiled(args)[0]
        return -2 * float(self._log_likelihood(self._by_name(args)))

    def _grad(self, args: Sequence[float]) -> Floats:
        return self._compiled(args)[1]

    def _has_grad(self) -> bool:
        return self._gradient

    def _ndata(self) -> float:
        return math.inf


def _coverage(data: Events, components: Sequence[Component]) -> list[NDArray[np.bool_]]:
    """The events inside each component's support. Every event must be inside some support."""
    masks = [part.density.covers(data.array(part.density.observables)) for part in components]
    if not (covered := np.any(masks, axis=0)).all():
        components[0].density.check(data, excused=covered)
    return masks
