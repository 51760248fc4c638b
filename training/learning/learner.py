"""Gradient steps on the model, compiled by JAX."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from nfconstraint.arrays import Array, Floats, Weights
from nfconstraint.compiling import jit
from nfconstraint.density import Density
from nfconstraint.training.learning.blueprint import DAMPED, DECAYED, PER_COORDINATE
from nfconstraint.training.learning.buffer import Columns

Objective = Callable[[Density, Mapping[str, Array]], Array]
"""The loss of a JAX density, in working units, on one batch of rows."""

# Beyond this many variables the matrices move more slowly, and wait for up to this many steps.
SMALL_MODEL, LONGEST_WAIT = 20_000, 600
MOMENTUM, MEMORY, AVERAGING = 0.95, 0.99, 0.98
# Beyond this, single precision's rounding in whitened coordinates would pass 1e-3.
MAX_SINGLE_AMPLIFICATION = 3e3
MANY_SKIPPED = 500


class Trainable(Protocol):
    """A family of densities, each given by some variables."""

    @property
    def amplification(self) -> float:
        """By how much the model magnifies a rounding error in a working coordinate."""

    def working_density(self, variables: Weights) -> Density: ...


class _State(NamedTuple):
    """All variables lie in one vector, which is far quicker to compile for than one array each."""

    variables: Array
    average: Array
    """A running mean of the variables, which is free of most of the steps' noise."""
    momentum: Array
    square: Array
    typical_norm: Array
    steps: Array


class _Roles(NamedTuple):
    """Which entries of that vector are of each sort."""

    decayed: Array
    damped: Array
    per_coordinate: Array
    shear: Array


class Learner:
    """Adam, with each gradient clipped to a few times the recent ones."""

    def __init__(
        self,
        family: Trainable,
        variables: dict[str, Floats],
        objective: Objective,
        device: Any = None,
    ) -> None:
        self._family, self._objective, self._device = family, objective, device
        self.dtype = np.float64 if family.amplification > MAX_SINGLE_AMPLIFICATION else np.float32
        self._shapes = {name: value.shape for name, value in variables.items()}
        self._sizes = [value.size for value in variables.values()]
        self.count, self._taken, self._skipped = sum(self._sizes), 0, 0
        self._advance = jit(self._steps, donate_argnums=0)
        with self._settings():
            self._roles = _Roles(
                decayed=self._where(lambda name: name.endswith(DECAYED)),
                damped=self._where(lambda name: name.endswith(DAMPED)),
                per_coordinate=self._where(lambda name: name.endswith(PER_COORDINATE)),
                shear=self._where(lambda name: ".shear." in name),
            )
        self.restart(variables)

    @contextmanager
    def _settings(self) -> Iterator[None]:
        # Set only around our own calls, so that a JAX likelihood keeps the user's settings.
        with (
            jax.enable_x64(self.dtype is np.float64),
            jax.default_device(self._device),
            jax.default_matmul_precision("highest"),  # a GPU would otherwise keep three digits
        ):
            yield

    def _where(self, test: Callable[[str], bool]) -> Array:
        return jax.device_put(np.repeat(list(map(test, self._shapes)), self._sizes))

    def _named(self, vector: Array) -> dict[str, Array]:
        split: Callable[..., Any] = np.split if isinstance(vector, np.ndarray) else jnp.split
        parts = zip(self._shapes.items(), split(vector, np.cumsum(self._sizes)[:-1]), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def restart(self, variables: dict[str, Floats]) -> None:
        start = np.concatenate([variables[name].ravel() for name in self._shapes])
        self.restore(_State(start, start, 0 * start, 0 * start, 0, 0)._asdict())

    def state(self) -> Columns:
        return {name: np.array(value) for name, value in self._state._asdict().items()}

    def restore(self, state: Weights) -> None:
        arrays = _State(*(np.array(state[name], self.dtype) for name in _State._fields))
        with self._settings():
            self._state = jax.device_put(arrays)

    @property
    def variables(self) -> dict[str, Floats]:
        return self._named(np.array(self._state.average, float))

    def advance(
        self, batches: Columns, rates: Floats, decay: float, sheared: bool, damping: float = 0.0
    ) -> None:
        """Take one step for each rate. The shear stays as it is unless `sheared`.

        `damping` adds to the `decay` of the variables that start at zero, and so can grow again.
        A step whose gradient is not finite is skipped.
        """
        settings = [np.array(x, self.dtype) for x in (rates, (decay, damping), sheared)]
        with self._settings():
            self._state, finite = self._advance(self._state, self._roles, batches, *settings)
        self._taken += (taken := int(np.sum(np.asarray(finite))))
        self._skipped += len(rates) - taken
        if self._skipped > max(MANY_SKIPPED, self._taken):
            warnings.warn(
                "most training steps were skipped because their gradient was not finite, so the "
                "model has learned little: look for extreme points or likelihood values",
                stacklevel=1,
            )

    def _misfit(self, vector: Array, rows: Columns) -> Array:
        return self._objective(self._family.working_density(self._named(vector)), rows)

    def _caution(self, steps: Array) -> Array:
        """The factor on the rate of the matrices.

        Each variable adds its own noise to ln q, so a large model needs smaller steps. It also
        waits until each coordinate's own shape is roughly right.
        """
        factor = min(1.0, (SMALL_MODEL / self.count) ** 0.4)
        return factor * jnp.clip(steps / (1e-3 + LONGEST_WAIT * (1 - factor)) - 1, 0.0, 1.0)

    def _steps(
        self,
        state: _State,
        roles: _Roles,
        batches: Columns,
        rates: Array,
        decay: Array,
        sheared: Array,
    ) -> tuple[_State, Array]:
        pull = 2 * (decay[0] * roles.decayed + decay[1] * roles.damped)
        free = jnp.where(roles.shear, sheared, 1.0)

        def step(state: _State, given: tuple[Columns, Array]) -> tuple[_State, Array]:
            (rows, rate), steps = given, state.steps + 1
            gradient = jax.grad(self._misfit)(state.variables, rows) + pull * state.variables
            norm, typical = jnp.linalg.norm(gradient), state.typical_norm
            finite = jnp.isfinite(norm)
            clipped = jnp.minimum(norm, jnp.where(typical > 0, 3 * typical, jnp.inf))
            gradient = jnp.where(finite & (norm > 0), gradient * (clipped / norm), 0.0)
            typical = jnp.where(finite, _blend(typical, clipped, 0.95, steps), typical)
            momentum = _blend(state.momentum, gradient, MOMENTUM, steps)
            square = _blend(state.square, gradient**2, MEMORY, steps)
            pace = rate * free * jnp.where(roles.per_coordinate, 1.0, self._caution(steps))
            moved = state.variables - pace * momentum / (jnp.sqrt(square) + 1e-9)
            average = _blend(state.average, moved, AVERAGING, steps)
            return _State(moved, average, momentum, square, typical, steps), finite

        return jax.lax.scan(step, state, (batches, rates))


def _blend(old: Array, new: Array, memory: float, steps: Array) -> Array:
    """An exponential moving average that is unbiased from the first step."""
    return old + (new - old) * ((1 - memory) / (1 - memory**steps))
