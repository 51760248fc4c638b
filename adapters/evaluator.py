"""A flow's value and derivatives at one NumPy point, as quickly as a minimiser can ask."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nfconstraint.adapters.one_point import compile_for_few_calls, compile_for_many_calls, permuted
from nfconstraint.arrays import Array, Floats, log_sum_exp, namespace
from nfconstraint.density import Density
from nfconstraint.flow import Flow

CACHED_MODELS = 16


def tilted_log_prob(density: Density, x: Array, auxiliary: Array) -> Array:
    """The log-density of each row of `x`, (N, D), given its row of `auxiliary`, on any library.

    Each component and periodic image is tilted along its own latent coordinates. Like
    `Density.log_prob`, which it equals at zero, this ignores the bounds.
    """
    xp = namespace(x)
    log_terms, latents = density.terms(x)
    tilted = log_terms + xp.sum(auxiliary * (latents - auxiliary / 2), axis=2)
    return tilted[0] if tilted.shape[0] == 1 else log_sum_exp(tilted)


def _log_prob(density: Density, x: Array, auxiliary: Array = None) -> Array:
    if auxiliary is None:
        return density.log_prob(x[None])[0]
    return tilted_log_prob(density, x[None], auxiliary[None])[0]


def _on_rows(function: Callable[..., Any]) -> Callable[[Array], Any]:
    """`function` of one array: a point, or a point above its auxiliary data."""
    return lambda inputs: function(*jnp.atleast_2d(inputs))


class Slopes(NamedTuple):
    """`Density.terms` at one point, and the derivatives of both parts."""

    log_terms: Floats
    latents: Floats
    gradients: Floats
    jacobians: Floats


class Evaluator:
    """`tilted_log_prob` of one NumPy point (D,), compiled in float64. Get one from `evaluator`.

    Without `auxiliary` it is the plain log-density. Each method compiles on its first call. None
    checks its input or the bounds, and none changes JAX's precision outside the call.
    """

    def __init__(self, density: Density) -> None:
        self._density = density

    def __reduce__(self) -> tuple[Any, ...]:
        return evaluator, (self._density,)

    def value(self, x: Floats, auxiliary: Floats | None = None) -> float:
        return float(self._run(self._value, x, auxiliary))

    def chi2_and_gradient(self, x: Floats, auxiliary: Floats | None = None) -> tuple[float, Floats]:
        """Of -2 times the value, which is what Minuit wants. The gradient is read-only."""
        both = self._run(self._chi2_and_gradient, x, auxiliary)
        return both.item(0), both[1:]

    def hessian(self, x: Floats, auxiliary: Floats | None = None) -> Floats:
        return self._run(self._hessian, x, auxiliary)

    def slopes(self, x: Floats) -> Slopes:
        with jax.enable_x64():
            derivatives, values = self._slopes(np.asarray(x, dtype=np.float64))
        return Slopes(*map(np.asarray, (*values, *derivatives)))

    def _run(self, compiled: Callable[..., Array], x: Floats, auxiliary: Floats | None) -> Floats:
        # Each array that crosses to or from JAX costs as much as a layer, so one goes each way.
        inputs = np.asarray(x if auxiliary is None else (x, auxiliary), np.float64)
        with jax.enable_x64():
            return np.asarray(compiled(inputs))

    @cached_property
    def _value(self) -> Callable[..., Array]:
        return compile_for_many_calls(_on_rows(partial(_log_prob, self._density)))

    @cached_property
    def _chi2_and_gradient(self) -> Callable[..., Array]:
        # Autodiff would undo the change to the flow's own order with a slow loop.
        order = self._density.architecture.components[0].order
        in_own_order = jax.value_and_grad(partial(_log_prob, self._density.reordered(order)))

        def both(x: Array, auxiliary: Array = None) -> Array:
            value, gradient = in_own_order(permuted(x, np.array(order)), auxiliary)
            return -2 * jnp.hstack([value, permuted(gradient, np.argsort(order))])

        return compile_for_many_calls(_on_rows(both))

    @cached_property
    def _hessian(self) -> Callable[..., Array]:
        return compile_for_few_calls(_on_rows(jax.hessian(partial(_log_prob, self._density))))

    @cached_property
    def _slopes(self) -> Callable[..., Array]:
        def terms(x: Array) -> tuple[Any, Any]:
            found = [part[:, 0] for part in self._density.terms(x[None])]
            return found, found

        return compile_for_few_calls(jax.jacfwd(terms, has_aux=True))


_cached_evaluator = lru_cache(CACHED_MODELS)(Evaluator)


def as_density(source: Flow | Density) -> Density:
    return source.model.density if isinstance(source, Flow) else source


def evaluator(source: Flow | Density) -> Evaluator:
    """The `Evaluator` that every user of this flow shares, so that it compiles only once."""
    return _cached_evaluator(as_density(source))
