"""Gradient steps on the model, compiled by JAX."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nfconstraint.arrays import Array, Floats, Weights
from nfconstraint.training.blueprint import DECAYED
from nfconstraint.training.buffer import Columns
from nfconstraint.training.family import Family
from nfconstraint.training.loss import regression_loss

MOMENTUM, MEMORY, AVERAGING = 0.95, 0.99, 0.98
# Beyond this, single precision's rounding in whitened coordinates would pass 1e-3.
MAX_SINGLE_AMPLIFICATION = 3e3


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

    def __init__(self, family: Family, variables: dict[str, Floats]) -> None:
        self._family = family
        amplification = max(
            (1 + abs(family.to_working(peak.point)).max())
            * (family.unit / peak.conditional_sigma).max()
            for peak in family.peaks
        )
        self.dtype = np.float64 if amplification > MAX_SINGLE_AMPLIFICATION else np.float32
        self._factor = np.linalg.cholesky(family.peaks[0].correlation).astype(self.dtype)
        self._advance = jax.jit(self._steps, donate_argnums=0)
        self.restart(variables)

    def _precision(self) -> Any:
        # Set only around our own calls, so that a JAX likelihood keeps the user's setting.
        return jax.enable_x64(self.dtype is np.float64)

    def restart(self, variables: dict[str, Floats]) -> None:
        start = {name: value.astype(self.dtype) for name, value in variables.items()}
        zeros = {name: np.zeros_like(value) for name, value in start.items()}
        with self._precision():
            state = _State(start, start, zeros, zeros, self.dtype(0), self.dtype(0))
            self._state = jax.tree.map(jnp.array, state)

    @property
    def variables(self) -> dict[str, Floats]:
        return {name: np.array(value, float) for name, value in self._state.average.items()}

    def advance(self, batches: Columns, rates: Floats, decay: float, sheared: bool) -> None:
        """Take one step for each rate. The shear stays as it is unless `sheared`."""
        settings = rates.astype(self.dtype), self.dtype(decay), self.dtype(sheared)
        with self._precision():
            self._state = jax.block_until_ready(self._advance(self._state, batches, *settings))

    def _loss(self, variables: Weights, rows: Columns, decay: Array) -> Array:
        log_prob, error = self._family.working_density(variables).log_prob, None
        if "gradient" in rows:
            log_q, pull_back = jax.vjp(log_prob, rows["points"])
            error = (pull_back(jnp.ones_like(log_q))[0] - rows["gradient"]) @ self._factor
        else:
            log_q = log_prob(rows["points"])
        size = sum(jnp.sum(v**2) for name, v in variables.items() if name.endswith(DECAYED))
        return regression_loss(log_q, rows, error, jax.lax.stop_gradient) + decay * size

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
            new = _State({}, {}, {}, {}, _blend(state.typical_norm, clipped, 0.95, steps), steps)
            for name, value in state.variables.items():
                g = jnp.where(clipped > 0, gradient[name] * (clipped / norm), 0.0)
                momentum = _blend(state.momentum[name], g, MOMENTUM, steps)
                square = _blend(state.square[name], g * g, MEMORY, steps)
                pace = rate * sheared if ".shear." in name else rate
                moved = value - pace * momentum / (jnp.sqrt(square) + 1e-9)
                average = _blend(state.average[name], moved, AVERAGING, steps)
                for part, result in zip(new[:4], (moved, average, momentum, square), strict=True):
                    part[name] = result
            return new, None

        return jax.lax.scan(step, state, (batches, rates))[0]


def _blend(old: Array, new: Array, memory: float, steps: Array) -> Array:
    """An exponential moving average that is unbiased from the first step."""
    return old + (new - old) * ((1 - memory) / (1 - memory**steps))
