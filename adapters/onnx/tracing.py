"""Translate a JAX function of one point into an ONNX graph over many."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from nfconstraint.adapters.onnx.graph import Graph, Indices
from nfconstraint.adapters.onnx.primitives import ELEMENTWISE, MOVES, REDUCTIONS, REWRITES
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
        if name == "add_any" and all(isinstance(x, Varying) for x in inputs):
            return self._sum_of_gradients(inputs[0].rows, inputs[1].rows)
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
            if name == "reduce_sum" and len(rows) == 1:
                return graph.product(np.ones(rows.shape), rows)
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

    def _sum_of_gradients(self, first: Indices, second: Indices) -> Indices:
        """The gradient of a slice is padded with zeros, which need no adding."""
        graph, zero = self._graph, self._rows(np.zeros(()))
        total = np.where(first == zero, second, first)
        if (both := (first != zero) & (second != zero)).any():
            table = graph.node("Add", graph.table(first[both]), graph.table(second[both]))
            total[both] = graph.rows(table, (both.sum(),))
        return total

    def _product(self, left: Any, right: Any, axes: Any) -> Indices:
        """A matrix product. One side is always a weight."""
        left_varies = isinstance(left, Varying)
        (varying, along), (weight, across) = (
            ((left, axes[0]), (right, axes[1]))
            if left_varies
            else ((right, axes[1]), (left, axes[0]))
        )
        result = self._graph.product(_as_matrix(weight, across), _as_matrix(varying.rows, along))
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
