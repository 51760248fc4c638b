"""Translate a JAX function of one point into an ONNX graph over many.

General converters write `erfc` as `1 - Erf`, which loses the tails, and onnxruntime has no `Erf`
for float64. This covers the primitives that the density, its gradient and its sampler use.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from nfconstraint.adapters.onnx_graph import Graph, Indices
from nfconstraint.arrays import Array
from nfconstraint.errors import NFConstraintError


@dataclass(frozen=True)
class Varying:
    """An array that depends on the point. Every other array is a NumPy constant."""

    rows: Indices
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape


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


def trace(function: Callable[[Array], Mapping[str, Array]], name: str, width: int) -> Graph:
    """The graph of `function`, which takes a vector and gives its results by name."""
    graph = Graph(name, width)
    # Without jit, loops are unrolled. Branches that are not taken may divide by zero.
    with jax.enable_x64(), jax.disable_jit(), np.errstate(all="ignore"):
        results = _Translator(graph).call(function, Varying(graph.input, np.dtype(np.float64)))
    for label, result in results.items():
        graph.output(label, result.rows, result.dtype)
    return graph


class _Translator:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        shapes = [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in arguments]
        program, results = jax.make_jaxpr(function, return_shape=True)(*shapes)
        return jax.tree.unflatten(jax.tree.structure(results), self._run(program, arguments))

    def _run(self, program: Any, arguments: Sequence[Any]) -> list[Any]:
        known = dict(zip(program.jaxpr.constvars, map(np.asarray, program.consts), strict=True))
        known.update(zip(program.jaxpr.invars, arguments, strict=True))

        def read(atom: Any) -> Any:
            literal = isinstance(atom, Literal)
            return np.asarray(atom.val, atom.aval.dtype) if literal else known[atom]

        for step in program.jaxpr.eqns:
            results = self._apply(step, [read(atom) for atom in step.invars])
            many = results if step.primitive.multiple_results else [results]
            for atom, result in zip(step.outvars, many, strict=True):
                varies = isinstance(result, Varying)
                known[atom] = result if varies else np.asarray(result, atom.aval.dtype)
        return [read(atom) for atom in program.jaxpr.outvars]

    def _apply(self, step: Any, inputs: list[Any]) -> Any:
        name, settings, result = step.primitive.name, step.params, step.outvars[0].aval
        if name in ("jit", "custom_jvp_call"):
            return self._run(settings.get("jaxpr") or settings["call_jaxpr"], inputs)
        if name == "select_n":
            inputs = [inputs[0], *inputs[:0:-1]]
        if not any(isinstance(x, Varying) for x in inputs):
            return _fold(step, inputs)
        if name in MOVES:
            moved = MOVES[name](settings, *map(self._rows, inputs))
            return jax.tree.map(lambda rows: Varying(np.asarray(rows), result.dtype), moved)
        if name in REWRITES:
            return self.call(lambda *x: REWRITES[name](settings, *x), *inputs)
        if result.size == 0 or (name == "dot_general" and 0 in inputs[0].shape):
            return np.zeros(result.shape)
        if name == "convert_element_type" and result.dtype == inputs[0].dtype:
            return inputs[0]
        if name == "convert_element_type" and inputs[0].dtype == bool:
            return self.call(lambda x: jnp.where(x, 1.0, 0.0), *inputs)
        return Varying(self._compute(step, inputs).reshape(result.shape), result.dtype)

    def _compute(self, step: Any, inputs: list[Any]) -> Indices:
        graph, name, shape = self._graph, step.primitive.name, step.outvars[0].aval.shape
        if name in ELEMENTWISE:
            operands = [
                graph.table(np.broadcast_to(x.rows, shape))
                if isinstance(x, Varying)
                else graph.column(np.broadcast_to(x, shape))
                for x in inputs
            ]
            return graph.rows(graph.node(ELEMENTWISE[name][0], *operands), shape)
        if name in REDUCTIONS:
            rows = _as_matrix(inputs[0].rows, step.params["axes"])
            if rows.shape[1] == 1:
                return rows
            table = graph.node(
                REDUCTIONS[name], graph.matrices(rows), graph.constant([1]), keepdims=0
            )
            return graph.rows(table, shape)
        if name == "dot_general":
            return self._product(inputs[0], inputs[1], step.params["dimension_numbers"][0])
        if name == "gather":
            return _run_in_jax(step, inputs[0].rows.astype(float), inputs[1]).astype(np.intp)
        if name == "scatter-add":  # the gradient of a gather, which fills zeros
            zeros, places, updates = inputs
            counts = _run_in_jax(step, zeros, places, np.ones(updates.shape))
            if not zeros.any() and counts.max() == 1:
                moved = _run_in_jax(step, zeros, places, updates.rows.astype(float))
                return np.where(counts, moved.astype(np.intp), self._rows(zeros))
        raise NFConstraintError(f"cannot export the operation {name!r} of JAX {jax.__version__}")

    def _product(self, left: Any, right: Any, axes: Any) -> Indices:
        """A matrix product. One side is always a weight."""
        graph, left_varies = self._graph, isinstance(left, Varying)
        (varying, along), (weight, across) = (
            ((left, axes[0]), (right, axes[1]))
            if left_varies
            else ((right, axes[1]), (left, axes[0]))
        )
        rows, matrix = _as_matrix(varying.rows, along), _as_matrix(weight, across)
        product = graph.node("MatMul", graph.constant(matrix), graph.matrices(rows))
        table = graph.node("Flatten", product, axis=2)
        result = graph.rows(table, (len(rows), len(matrix)))
        return result if left_varies else result.T

    def _rows(self, x: Any) -> Indices:
        if isinstance(x, Varying):
            return x.rows
        return self._graph.constant_rows(x) if x.size else np.zeros(x.shape, np.intp)


def _as_matrix(array: Array, axes: Sequence[int]) -> Array:
    """`axes` merged into the second axis, and all the others into the first."""
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    return moved.reshape(-1, math.prod(array.shape[axis] for axis in axes))


def _fold(step: Any, inputs: list[Any]) -> Any:
    name = step.primitive.name
    if name in MOVES:
        return MOVES[name](step.params, *inputs)
    if name in ELEMENTWISE:
        return ELEMENTWISE[name][1](*inputs)
    return inputs[0] if name == "convert_element_type" else _run_in_jax(step, *inputs)


def _run_in_jax(step: Any, *inputs: Any) -> Any:
    with jax.disable_jit(False):
        return np.asarray(step.primitive.bind(*inputs, **step.params))
