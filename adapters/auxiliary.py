"""Auxiliary data, which stand in for the upstream data in Asimov data sets and toys.

A stored likelihood does not say how its data would fluctuate. The convention here tilts the density
along its latent coordinates T(θ):

    log q(θ) + a · T(θ) - |a|² / 2

The observed `a` is zero, the expected one makes θ stationary, and a toy adds unit Gaussian noise to
that. For a Gaussian flow this is the usual fluctuation of the measured values. Bounds do not move.
"""

from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxlib import xla_client
from scipy import optimize, special

from nfconstraint.arrays import Array, Floats, log_sum_exp, namespace
from nfconstraint.density import Density
from nfconstraint.errors import InputError
from nfconstraint.flow import Flow

CACHED_MODELS = 16
LEADING_TERMS = 4
# In units of the latent coordinates, so of one σ.
STATIONARY = 1e-8
DISTINCT = 1e-4


def tilted_log_prob(density: Density, x: Array, auxiliary: Array) -> Array:
    """The log-density of each row of `x`, (N, D), given its row of `auxiliary`, on any library.

    Each component and periodic image is tilted along its own latent coordinates. Like
    `Density.log_prob`, which it equals at zero, this ignores the bounds.
    """
    xp = namespace(x)
    log_terms, latents = density.terms(x)
    tilted = log_terms + xp.sum(auxiliary * (latents - auxiliary / 2), axis=2)
    return tilted[0] if tilted.shape[0] == 1 else log_sum_exp(tilted)


@cache
def _own_cpu() -> Any:
    """A CPU on which a call runs in the caller's thread.

    JAX's own hands each call to another thread, which takes twice as long as a flow of a hundred
    parameters does, and its only switch for that is global.
    """
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False)
        return client.local_devices()[0]
    except (AttributeError, TypeError):  # jaxlib makes no promise to keep this function
        return jax.local_devices(backend="cpu")[0]


def _compile(function: Callable[[Array], Any]) -> Callable[..., Array]:
    place = jax.sharding.SingleDeviceSharding(_own_cpu())
    return jax.jit(function, in_shardings=place, out_shardings=place)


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
        self._observed = np.zeros(len(density.parameters))

    def __reduce__(self) -> tuple[Any, ...]:
        return evaluator, (self._density,)

    def value(self, x: Floats, auxiliary: Floats | None = None) -> float:
        return float(self._run(self._value, x, auxiliary))

    def value_and_gradient(
        self, x: Floats, auxiliary: Floats | None = None
    ) -> tuple[float, Floats]:
        both = self._run(self._value_and_gradient, x, auxiliary)
        return float(both[0]), both[1:]

    def hessian(self, x: Floats, auxiliary: Floats | None = None) -> Floats:
        return self._run(self._hessian, x, auxiliary)

    def slopes(self, x: Floats) -> Slopes:
        with jax.enable_x64():
            derivatives, values = self._slopes(np.asarray(x, dtype=np.float64))
        return Slopes(*map(np.asarray, (*values, *derivatives)))

    def _run(self, compiled: Callable[..., Array], x: Floats, auxiliary: Floats | None) -> Floats:
        # Each array that crosses to or from JAX costs as much as a layer, so one goes each way.
        inputs = np.array((x, self._observed if auxiliary is None else auxiliary), np.float64)
        with jax.enable_x64():
            return np.array(compiled(inputs))

    def _log_prob(self, x: Array, auxiliary: Array) -> Array:
        return tilted_log_prob(self._density.converted(jnp.asarray), x[None], auxiliary[None])[0]

    @cached_property
    def _value(self) -> Callable[..., Array]:
        return _compile(lambda inputs: self._log_prob(*inputs))

    @cached_property
    def _value_and_gradient(self) -> Callable[..., Array]:
        return _compile(lambda inputs: jnp.hstack(jax.value_and_grad(self._log_prob)(*inputs)))

    @cached_property
    def _hessian(self) -> Callable[..., Array]:
        return _compile(lambda inputs: jax.hessian(self._log_prob)(*inputs))

    @cached_property
    def _slopes(self) -> Callable[..., Array]:
        def terms(x: Array) -> tuple[Any, Any]:
            found = [part[:, 0] for part in self._density.converted(jnp.asarray).terms(x[None])]
            return found, found

        return _compile(jax.jacfwd(terms, has_aux=True))


_cached_evaluator = lru_cache(CACHED_MODELS)(Evaluator)


def _as_density(source: Flow | Density) -> Density:
    return source.model.density if isinstance(source, Flow) else source


def evaluator(source: Flow | Density) -> Evaluator:
    """The `Evaluator` that every user of this flow shares, so that it compiles only once."""
    return _cached_evaluator(_as_density(source))


def expected_auxiliary(source: Flow | Density, theta: Any) -> Floats:
    """The auxiliary data that make `theta` stationary: those of the Asimov data set.

    That holds on a bound too, as the expected measurement of a Gaussian is its true value even
    there. So the result is zero at the mode, unless the density still rises where a bound stops it.

    A mixture or an angle can have several solutions. The smallest one that makes `theta` a peak is
    taken. Separate peaks keep their heights, so `theta` need not be the highest.
    """
    density = _as_density(source)
    point = density.parameters.as_points(theta, "the true values")
    if point.ndim != 1 or not np.isfinite(point).all():
        raise InputError("the true values must be one finite value for each parameter")
    compiled = evaluator(density)
    slopes = compiled.slopes(point)
    leading = np.argsort(-slopes.log_terms)[:LEADING_TERMS]
    each_alone = [-np.linalg.solve(slopes.jacobians[k].T, slopes.gradients[k]) for k in leading]
    if len(slopes.log_terms) == 1:
        return each_alone[0]
    solutions = _stationary(slopes, [np.zeros(len(point)), *each_alone])
    if not solutions:
        raise InputError("no auxiliary data make these true values a best fit of the constraint")
    if len(solutions) == 1:
        return solutions[0]
    to_latent = np.linalg.inv(slopes.jacobians[leading[0]])
    for solution in solutions:
        if np.linalg.eigvalsh(to_latent.T @ compiled.hessian(point, solution) @ to_latent)[-1] < 0:
            return solution
    return solutions[0]


def _stationary(slopes: Slopes, starts: list[Floats]) -> list[Floats]:
    """The distinct tilts, smallest first, at which the gradient of a sum of terms is zero."""
    to_latent = np.linalg.inv(slopes.jacobians[np.argmax(slopes.log_terms)]).T

    def gradient_and_derivative(auxiliary: Floats) -> tuple[Floats, Floats]:
        shares = special.softmax(slopes.log_terms + slopes.latents @ auxiliary)
        gradients = slopes.gradients + auxiliary @ slopes.jacobians
        spread = shares[:, None] * (slopes.latents - shares @ slopes.latents)
        derivative = np.tensordot(shares, slopes.jacobians, 1).T + gradients.T @ spread
        return to_latent @ (shares @ gradients), to_latent @ derivative

    solutions: list[Floats] = []
    for start in starts:
        found = optimize.root(gradient_and_derivative, start, jac=True, method="lm", tol=1e-13)
        is_new = all(abs(found.x - known).max() > DISTINCT for known in solutions)
        if is_new and abs(found.fun).max() < STATIONARY:
            solutions.append(found.x)
    return sorted(solutions, key=lambda solution: solution @ solution)
