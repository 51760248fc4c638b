"""An ONNX graph under construction, in float64, over a batch of any size."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError

OPSET = 18
MAX_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the nodes
# Numbers that, with their reciprocals, lose nothing in float32.
HARMLESS = (0.0, 0.5, 1.0, 2.0, 4.0, np.inf)

Indices = NDArray[np.intp]


class Graph:
    """Every tensor is a table, with one row for each number that a point has, one column a point.

    An array that belongs to one point is then just an array of row numbers, counted through all
    tables. Slicing, joining or reshaping it moves row numbers about and costs nothing at run time.
    """

    def __init__(self, name: str, width: int) -> None:
        self._input = _port(name, (width,), np.dtype(np.float64))
        self._outputs: list[Any] = []
        self._nodes: dict[tuple[str, tuple[str, ...], str], Any] = {}
        self._constants: dict[tuple[str, tuple[int, ...], bytes], Any] = {}
        self._tables: list[str] = []
        self._numbers: dict[str, int] = {}
        self._starts = [0]
        self._negated: dict[str, str] = {}
        self.input = self.rows(self.node("Transpose", name), (width,))

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """The name of an operator's result. The same one is never computed twice."""
        # A node costs more to start than to run, so `b + a` is `a + b`, and `a + -b` is `a - b`.
        if operator in ("Add", "Mul"):
            inputs = tuple(sorted(inputs, key=lambda name: (name in self._negated, name)))
        if operator == "Add" and inputs[1] in self._negated:
            return self.node("Sub", inputs[0], self._negated[inputs[1]])
        key = operator, inputs, repr(attributes)
        if key not in self._nodes:
            name = f"t{len(self._nodes)}"
            self._nodes[key] = helper.make_node(operator, inputs, [name], **attributes)
            if operator == "Neg":
                self._negated[name] = inputs[0]
        return self._nodes[key].output[0]

    def constant(self, values: ArrayLike) -> str:
        array = np.asarray(values)
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"c{len(self._constants)}")
        return self._constants[key].name

    def column(self, values: NDArray[Any]) -> str:
        """A constant that broadcasts against a table with one row for each of its elements."""
        flat = values.ravel()
        if (flat != flat[0]).any() or (flat.size > 1 and flat.dtype != np.float64):
            return self.constant(flat[:, None])
        name = self.constant(flat[:1, None])
        if flat.dtype != np.float64 or abs(flat[0]) in HARMLESS:
            return name
        # onnxruntime's optimiser reads a lone constant as float32: it drops a factor of 1 + 1e-8,
        # and rounds one that it merges into a matrix product. So hide that this is a constant.
        always = self.node("GreaterOrEqual", self._batch_size(), self.constant([0]))
        return self.node("Where", always, name, name)

    def rows(self, table: str, shape: tuple[int, ...]) -> Indices:
        """Number the rows of a new table, as an array of this shape."""
        if table not in self._numbers:
            self._numbers[table] = len(self._tables)
            self._tables.append(table)
            self._starts.append(self._starts[-1] + int(np.prod(shape)))
        i = self._numbers[table]
        return np.arange(self._starts[i], self._starts[i + 1]).reshape(shape)

    def constant_rows(self, values: NDArray[Any]) -> Indices:
        """Rows that are the same for every point."""
        distinct, places = np.unique(values, return_inverse=True)
        shape = self.node("Concat", self.constant([1]), self._batch_size(), axis=0)
        table = self.node("Expand", self.constant(distinct[:, None]), shape)
        return self.rows(table, distinct.shape)[places].reshape(values.shape)

    def table(self, rows: Indices) -> str:
        """A tensor that holds just these rows, in this order."""
        flat = rows.ravel()
        used = self._tables_with(flat)
        parts = [self._tables[i] for i in used]
        joined = parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=0)
        held = np.concatenate([np.arange(self._starts[i], self._starts[i + 1]) for i in used])
        if np.array_equal(held, flat):
            return joined
        return self.node("Gather", joined, self.constant(np.searchsorted(held, flat)))

    def matrices(self, rows: Indices) -> str:
        """The same for a matrix of rows, keeping its two axes before the batch."""
        return self.node("Reshape", self.table(rows), self.constant([*rows.shape, -1]))

    def product(self, matrix: Floats, rows: Indices) -> Indices:
        """`matrix` times each vector in a matrix of rows."""
        if len(rows) == 1:  # in the order in which they are held, they seldom need gathering
            order = np.argsort(rows[0])
            table = self.node("MatMul", self.constant(matrix[:, order]), self.table(rows[0, order]))
        else:
            stacked = self.node("MatMul", self.constant(matrix), self.matrices(rows))
            table = self.node("Flatten", stacked, axis=2)
        return self.rows(table, (len(rows), len(matrix)))

    def output(self, name: str, rows: Indices, dtype: np.dtype[Any]) -> None:
        """Declare a result: one number, or one vector, for each point."""
        if rows.ndim:
            result = self.node("Transpose", self.table(rows))
        else:
            result = self.node("Squeeze", self.table(rows), self.constant([0]))
        self._nodes["Identity", (result,), name] = helper.make_node("Identity", [result], [name])
        self._outputs.append(_port(name, rows.shape, dtype))

    def serialise(self, title: str, metadata: Mapping[str, str]) -> bytes:
        """The bytes of an ONNX file, without whatever no output depends on."""
        needed, nodes = {port.name for port in self._outputs}, []
        for node in reversed(self._nodes.values()):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = [tensor for tensor in self._constants.values() if tensor.name in needed]
        if sum(len(tensor.raw_data) for tensor in constants) > MAX_BYTES:
            raise InputError("the model is too large for an ONNX file, which holds 2 GB")
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            helper.make_graph(nodes[::-1], title, [self._input], self._outputs, constants),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="nfconstraint",
        )
        helper.set_model_props(model, dict(metadata))
        return model.SerializeToString()

    def _tables_with(self, rows: Indices) -> list[int]:
        used, left = [], np.unique(rows)
        while len(left):
            used.append(i := bisect_right(self._starts, left[0]) - 1)
            left = left[np.searchsorted(left, self._starts[i + 1]) :]
        return used

    def _batch_size(self) -> str:
        return self.node("Shape", self._input.name, end=1)


def _port(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    element = helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor_value_info(name, element, ["N", *shape])
