"""Gradient steps on the model, compiled by JAX."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from nfconstraint.architecture import with_prefix
from nfconstraint.arrays import Array, Floats, Weights
from nfconstraint.compiling import jit
from nfconstraint.density import Density
from nfconstraint.training.learning.blueprint import DAMPED, DECAYED, PER_COORDINATE
from nfconstraint.training.learning.buffer import Columns

Objective = Callable[[Density, Mapping[str, Array]], Array]
"""The loss of a JAX density, in working units, on one batch of rows."""

SMALL_MODEL, LONGEST_WAIT = 20_000, 600
MOMENTUM, MEMORY, AVERAGING = 0.95, 0.99, 0.98
# Beyond this, single precision's rounding in whitened coordinates would pass 1e-3.
MAX_SINGLE_AMPLIFICATION = 3e3


class Trainable(Protocol):
    """A family of densities, each given by some variables."""

    @property
    def amplification(self) -> float:
        """By how much the model magnifies a rounding error in a working coordinate."""

    def working_density(self, variables: Weights) -> Density: ...


class _State(NamedTuple):
    variables: Weights
    average: Weights
    """A running mean of the variables, which is free of most of the steps' noise."""
    momentum: Weights
    square: Weights
    typical_norm: Array
    steps: Array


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
        self.count = sum(value.size for value in variables.values())
        self._advance = jit(self._steps, donate_argnums=0)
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

    def restart(self, variables: dict[str, Floats]) -> None:
        start = {name: value.astype(self.dtype) for name, value in variables.items()}
        zeros = {name: np.zeros_like(value) for name, value in start.items()}
        with self._settings():
            state = _State(start, start, zeros, zeros, self.dtype(0), self.dtype(0))
            self._state = jax.tree.map(jnp.array, state)

    def state(self) -> Columns:
        *groups, typical_norm, steps = self._state
        named = {
            f"{i}.{k}": np.array(v) for i, group in enumerate(groups) for k, v in group.items()
        }
        return named | {"scalars": np.array([typical_norm, steps])}

    def restore(self, state: Weights) -> None:
        groups = [with_prefix(state, f"{i}.") for i in range(len(_State._fields) - 2)]
        with self._settings():
            self._state = jax.tree.map(jnp.array, _State(*groups, *state["scalars"]))

    @property
    def variables(self) -> dict[str, Floats]:
        return {name: np.array(value, float) for name, value in self._state.average.items()}

    def advance(
        self, batches: Columns, rates: Floats, decay: float, sheared: bool, damping: float = 0.0
    ) -> None:
        """Take one step for each rate. The shear stays as it is unless `sheared`.

        `damping` adds to the `decay` of the variables that start at zero, and so can grow again.
        """
        settings = [np.array(x, self.dtype) for x in (rates, (decay, damping), sheared)]
        with self._settings():
            self._state = jax.block_until_ready(self._advance(self._state, batches, *settings))

    def _loss(self, variables: Weights, rows: Columns, decay: Array) -> Array:
        sizes = [
            sum(jnp.sum(v**2) for name, v in variables.items() if name.endswith(ends))
            for ends in (DECAYED, DAMPED)
        ]
        misfit = self._objective(self._family.working_density(variables), rows)
        return misfit + decay[0] * sizes[0] + decay[1] * sizes[1]

    def _caution(self, steps: Array) -> Array:
        """The factor on the rate of the matrices.

        Each variable adds its own noise to ln q, so a large model needs smaller steps. It also
        waits until each coordinate's own shape is roughly right.
        """
        factor = min(1.0, (SMALL_MODEL / self.count) ** 0.4)
        return factor * jnp.clip(steps / (1e-3 + LONGEST_WAIT * (1 - factor)) - 1, 0.0, 1.0)

    def _steps(
        self, state: _State, batches: Columns, rates: Array, decay: Array, sheared: Array
    ) -> _State:
        def step(state: _State, given: tuple[Columns, Array]) -> tuple[_State, None]:
            rows, rate = given
            gradient = jax.grad(self._loss)(state.variables, rows, decay)
            norm = jnp.sqrt(sum(jnp.sum(g**2) for g in gradient.values()))
            allowed = jnp.where(state.typical_norm > 0, 3 * state.typical_norm, jnp.inf)
            clipped = jnp.where(jnp.isfinite(norm), jnp.minimum(norm, allowed), 0.0)
            steps = state.steps + 1
            parts: list[dict[str, Array]] = [{}, {}, {}, {}]
            for name, value in state.variables.items():
                g = jnp.where(clipped > 0, gradient[name] * (clipped / norm), 0.0)
                momentum = _blend(state.momentum[name], g, MOMENTUM, steps)
                square = _blend(state.square[name], g * g, MEMORY, steps)
                pace = rate * (1.0 if name.endswith(PER_COORDINATE) else self._caution(steps))
                pace = pace * sheared if ".shear." in name else pace
                moved = value - pace * momentum / (jnp.sqrt(square) + 1e-9)
                average = _blend(state.average[name], moved, AVERAGING, steps)
                for part, result in zip(parts, (moved, average, momentum, square), strict=True):
                    part[name] = result
            typical_norm = _blend(state.typical_norm, clipped, 0.95, steps)
            return _State._make([*parts, typical_norm, steps]), None

        return jax.lax.scan(step, state, (batches, rates))[0]


def _blend(old: Array, new: Array, memory: float, steps: Array) -> Array:
    """An exponential moving average that is unbiased from the first step."""
    return old + (new - old) * ((1 - memory) / (1 - memory**steps))
