"""One component's intensity at the observed events, and its expected count (equations 26-30)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nfconstraint.arrays import Array, Floats, namespace
from nfconstraint.errors import InputError
from nfconstraint.neutrino.oscillation import quadrature
from nfconstraint.neutrino.oscillation.component import Component
from nfconstraint.neutrino.oscillation.histogram import HistogramDensity
from nfconstraint.neutrino.oscillation.probability import in_double_precision
from nfconstraint.parameters import quote_names

Values = Mapping[str, Any]

# With nuisances all events share one rule, which must have converged for this share of them.
CONVERGED_SHARE = 0.99
# The quasi-random events behind a total that depends on nuisances: at least as many as observed.
LEAST_POINTS, MOST_POINTS = 2**10, 2**14


class Folded:
    """A component without nuisances. The density is evaluated once, here."""

    def __init__(self, component: Component, x: Floats, covered: NDArray[np.bool_]) -> None:
        self.component, density = component, component.density
        if isinstance(density, HistogramDensity):
            self.basis, moments = component.basis, density.moments(x[covered], component.basis)
        else:
            self._integrals = quadrature.integrate(density, x[covered], component.basis)
            self.basis, moments = self._integrals.basis, self._integrals.moments
        self._response = np.zeros((len(x) + 1, self.basis.size))
        self._response[:-1][covered] = component.count * moments
        self._response[-1] = component.total(self.basis)

    def rates(self, values: Values) -> Array:
        """The intensity at each event and, last, the expected count. In NumPy or JAX."""
        return self._response @ self.basis.series(values)

    def response(self, values: Values) -> Floats:
        """The matrix that gives `rates` from the probability's series, at these nuisances."""
        return self._response


class FoldedWithNuisances(Folded):
    """A component that is reweighted, or whose density is conditional."""

    def __init__(self, component: Component, x: Floats, covered: NDArray[np.bool_]) -> None:
        super().__init__(component, x, covered)
        counts = self._integrals.counts
        # The integrals converged with every second node already.
        count = np.quantile(counts, CONVERGED_SHARE, method="higher") if len(counts) else 4
        self._rule = quadrature.rule(int(count) // 2)
        self._points = int(np.clip(2 ** np.ceil(np.log2(len(x))), LEAST_POINTS, MOST_POINTS))
        # A density need not be finite outside its support, so those events borrow a place inside.
        inside = component.density.quasi_sample(self._points)[:1]
        self._x, self._covered = np.where(covered[:, None], x, inside), covered
        self._nominal = None if component.density.nuisances else self._nodes(None)
        self._last: tuple[bytes, tuple[Floats, Floats]] | None = None

    def rates(self, values: Values) -> Array:
        energies, weights = self._weighted_nodes(values)
        probability = self.component.oscillation(energies.reshape(-1), values)
        return self._with_total((weights * probability.reshape(weights.shape)).sum(axis=1))

    def response(self, values: Values) -> Floats:
        energies, weights = map(np.asarray, self._weighted_nodes(values))
        blocks = range(0, len(energies), step := quadrature.BLOCK_NODES // energies.shape[1])
        moments = [
            self.basis.moments(energies[i : i + step], weights[i : i + step]) for i in blocks
        ]
        return self._with_total(np.concatenate(moments))

    def _with_total(self, rows: Array) -> Array:
        events, total = rows[: len(self._x)], rows[len(self._x) :].sum(axis=0)
        return namespace(rows).concat([events, total[None]])

    def _nodes(self, nuisance: Array | None) -> tuple[Array, Array, Array]:
        """Observables, energies and weights: a row for each event, then the quasi-random ones."""
        density, (scores, weights) = self.component.density, self._rule
        drawn = density.quasi_sample(self._points, nuisance)
        xp = namespace(drawn)
        given = density.given(x := xp.concat([self._x, drawn]), nuisance)
        observed = xp.exp(given.log_marginal[: len(self._x)]) * self._covered
        shares = xp.concat([observed, xp.full(self._points, 1 / self._points)])
        count = self.component.count * (1.0 if nuisance is None else density.rate(nuisance))
        return x, given.energies(scores), count * shares[:, None] * weights

    def _weighted_nodes(self, values: Values) -> tuple[Array, Array]:
        """A minimiser often moves only the oscillation, so the last answer is kept."""
        point = _vector(values, self.component.nuisances)
        if not isinstance(point, np.ndarray):
            return self._reweighted(values)
        if self._last is None or self._last[0] != point.tobytes():
            self._last = point.tobytes(), self._reweighted(values)
        return self._last[1]

    def _reweighted(self, values: Values) -> tuple[Array, Array]:
        component, density = self.component, self.component.density
        x, energies, weights = self._nominal or self._nodes(_vector(values, density.nuisances))
        if component.reweight is None:
            return energies, weights
        observables = namespace(x).repeat(x.T, energies.shape[1], axis=1)
        events = _Columns(zip(density.observables, observables, strict=True))
        events[density.energy] = energies.flatten()  # a copy, which `reweight` may change
        factors = component.reweight(events, _vector(values, component.reweighted))
        return energies, weights * _checked_factors(factors, energies.shape)


class _Columns(dict[str, Array]):
    def __missing__(self, name: str) -> Array:
        raise InputError(
            f"reweight asks for {name!r}, but the density has only {quote_names(self)}. Compute it "
            "from those, or make the density conditional on the nuisance"
        )


def fold(component: Component, x: Floats, covered: NDArray[np.bool_]) -> Folded:
    return (FoldedWithNuisances if component.nuisances else Folded)(component, x, covered)


def _vector(values: Values, names: tuple[str, ...]) -> Array:
    chosen = [values[name] for name in names]
    traced = [value for value in chosen if not isinstance(value, float | int | np.number)]
    return (namespace(traced[0]) if traced else np).asarray(chosen, dtype=np.float64)


def _checked_factors(factors: Any, shape: tuple[int, int]) -> Array:
    in_double_precision(factors, "the reweighting")
    if np.shape(factors) not in ((), (shape[0] * shape[1],)):
        raise InputError(
            f"reweight must give one factor for each of the {shape[0] * shape[1]} events that it "
            f"is given, not an array of shape {np.shape(factors)}"
        )
    factors = factors * np.ones(shape[0] * shape[1])
    if isinstance(factors, np.ndarray) and np.isnan(factors).any():
        raise InputError("reweight gave NaN")
    return namespace(factors).maximum(factors, 0.0).reshape(shape)
