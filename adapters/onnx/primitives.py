"""What each of JAX's primitives becomes: an ONNX operator, a move of elements, or other primitives.

General converters write `erfc` as `1 - Erf`, which loses the tails, and onnxruntime has no `Erf`
for float64. This covers the primitives that the density, its gradient and its sampler use.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from nfconstraint.arrays import Array

# The ONNX operator, and the same in NumPy for constants.
ELEMENTWISE: dict[str, tuple[str, Callable[..., Any]]] = {
    "abs": ("Abs", np.abs),
    "add": ("Add", np.add),
    "add_any": ("Add", np.add),
    "and": ("And", np.logical_and),
    "div": ("Div", np.divide),
    "eq": ("Equal", np.equal),
    "exp": ("Exp", np.exp),
    "floor": ("Floor", np.floor),
    "ge": ("GreaterOrEqual", np.greater_equal),
    "gt": ("Greater", np.greater),
    "le": ("LessOrEqual", np.less_equal),
    "log": ("Log", np.log),
    "lt": ("Less", np.less),
    "max": ("Max", np.maximum),
    "min": ("Min", np.minimum),
    "mul": ("Mul", np.multiply),
    "neg": ("Neg", np.negative),
    "not": ("Not", np.logical_not),
    "or": ("Or", np.logical_or),
    "select_n": ("Where", np.where),
    "sqrt": ("Sqrt", np.sqrt),
    "sub": ("Sub", np.subtract),
}
REDUCTIONS = {"reduce_max": "ReduceMax", "reduce_sum": "ReduceSum"}


def _broadcast(p: Mapping[str, Any], x: Array) -> Array:
    new = [axis for axis in range(len(p["shape"])) if axis not in p["broadcast_dimensions"]]
    return np.broadcast_to(np.expand_dims(x, new), p["shape"])


def _slice(p: Mapping[str, Any], x: Array) -> Array:
    steps = p["strides"] or [1] * x.ndim
    return x[tuple(map(slice, p["start_indices"], p["limit_indices"], steps))]


def _pad(p: Mapping[str, Any], x: Array, fill: Array) -> Array:
    sides = list(zip(x.shape, p["padding_config"], strict=True))
    ends = [low + n + max(n - 1, 0) * gap for n, (low, _, gap) in sides]
    padded = np.full([end + high for end, (_, (_, high, _)) in zip(ends, sides, strict=True)], fill)
    inner = (slice(low, end, gap + 1) for end, (_, (low, _, gap)) in zip(ends, sides, strict=True))
    padded[tuple(inner)] = x
    return padded


# These only move elements, so they act on row numbers as they do on constants. JAX could run
# them, but it would compile each one first.
MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda p, *parts: np.concatenate(parts, p["dimension"]),
    "pad": _pad,
    "reshape": lambda p, x: x.transpose(p["dimensions"] or range(x.ndim)).reshape(p["new_sizes"]),
    "slice": _slice,
    "split": lambda p, x: np.split(x, np.cumsum(p["sizes"])[:-1], p["axis"]),
    "squeeze": lambda p, x: np.squeeze(x, p["dimensions"]),
    "stack": lambda p, *parts: np.stack(parts, p["axis"]),
    "transpose": lambda p, x: np.transpose(x, p["permutation"]),
    "unstack": lambda p, x: list(np.unstack(x, axis=p["axis"])),
}


def _erfc(x: Array) -> Array:
    """The midpoint rule on erfc's integral along the real line, with its pole's correction.

    The rule's relative error, exp(-π²/step²), is below rounding however far out `x` is.
    """
    step = 0.5
    squares = ((np.arange(13) + 0.5) * step) ** 2
    x = jnp.minimum(jnp.maximum(x, -30.0), 30.0)
    terms = 2 * step / math.pi * np.exp(-squares) / ((x * x)[..., None] + squares)
    pole = jnp.where(x < math.pi / step, 2 / (1 + jnp.exp(2 * math.pi / step * x)), 0.0)
    return x * jnp.exp(-x * x) * jnp.sum(terms, axis=-1) + pole


def _expm1(x: Array) -> Array:
    """Kahan's way: near zero, the logarithm cancels the rounding of the exponential."""
    y = jnp.exp(x)
    return jnp.where(y == 1, x, jnp.where(jnp.abs(x) < 1, (y - 1) * x / jnp.log(y), y - 1))


def _power(p: Mapping[str, Any], x: Array) -> Array:
    product = math.prod([x] * (abs(p["y"]) - 1), start=x) if p["y"] else jnp.ones_like(x)
    return 1 / product if p["y"] < 0 else product


# What onnxruntime lacks in float64, in terms of what it has.
REWRITES: dict[str, Callable[..., Array]] = {
    "erf": lambda p, x: 1 - _erfc(x),  # only ever added to 1
    "erfc": lambda p, x: _erfc(x),
    "expm1": lambda p, x: _expm1(x),
    "integer_pow": _power,
    "ne": lambda p, x, y: jnp.logical_not(x == y),
    "reduce_and": lambda p, x: jnp.sum(jnp.where(x, 0.0, 1.0), p["axes"]) == 0,
    "square": lambda p, x: x * x,
}
