"""Selections and formulas over columns. They are parsed and never run as code."""

import ast
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from nfconstraint.errors import InputError

MAX_LENGTH = 500
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.Not: np.logical_not,
    ast.Invert: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
FUNCTIONS = ("abs", "sqrt", "exp", "log", "sin", "cos", "arccos", "acos", "radians", "isfinite")
# ROOT's and NumPy's spellings. As there, ! and ~ bind tightly: `!flag * w` is `(not flag) * w`.
SPELLINGS = {"&&?": " and ", r"\|\|?": " or ", "!(?!=)": "~"}

Lookup = Callable[[str], Any]
Compiled = Callable[[Lookup], Any]


class Expression:
    """`names` lists the columns that it uses. Call it with the function that looks one up."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or len(text) > MAX_LENGTH:
            raise InputError(f"a formula must be text of at most {MAX_LENGTH} characters")
        self.text = text
        self.names: list[str] = []
        for pattern, word in SPELLINGS.items():
            text = re.sub(pattern, word, text)
        try:
            self._evaluate = self._compile(ast.parse(text.strip(), mode="eval").body)
        except (SyntaxError, ValueError, KeyError, OverflowError, RecursionError):
            raise InputError(
                f"cannot read {self.text!r}: use columns, numbers, + - * / % **, == != < <= > >=, "
                f"and, or, not (on conditions, not on bits), {', '.join(FUNCTIONS)}"
            ) from None
        if not self.names:
            raise InputError(f"{self.text!r} uses no column")

    def __call__(self, column: Lookup) -> Any:
        # What is not finite is reported with the column that it ends up in.
        with np.errstate(all="ignore"):
            return self._evaluate(column)

    def mask(self, column: Lookup) -> Any:
        """Which events pass, for a selection."""
        result = self(column)
        if not np.isin(result, (0, 1)).all():
            raise InputError(f"{self.text!r} is no selection: it must be true or false")
        return result.astype(bool)

    def _compile(self, node: ast.expr) -> Compiled:
        match node:
            case ast.Constant(value=int() | float() as value):
                number = float(value)
                return lambda column: number
            case ast.Name() | ast.Subscript() | ast.Attribute():
                self.names.append(name := ast.unparse(node))
                return lambda column: column(name)
            case ast.BinOp(left, operator, right):
                return self._apply(OPERATORS[type(operator)], left, right)
            case ast.UnaryOp(operator, operand):
                return self._apply(OPERATORS[type(operator)], operand)
            # With a bare number, as in `mode == 1 or 2` or `bits & 4`, something else was meant.
            case ast.BoolOp(operator, values) if all(map(_uses_a_column, values)):
                return self._apply(lambda *own: reduce(OPERATORS[type(operator)], own), *values)
            case ast.Compare(left, operators, others):
                tests = [OPERATORS[type(operator)] for operator in operators]
                return self._apply(lambda *own: _chain(tests, own), left, *others)
            case ast.Call(ast.Name(function), [argument], []) if function in FUNCTIONS:
                return self._apply(getattr(np, function), argument)
        raise ValueError

    def _apply(self, function: Callable[..., Any], *operands: ast.expr) -> Compiled:
        parts = [self._compile(operand) for operand in operands]
        return lambda column: function(*(np.asarray(part(column), float) for part in parts))


def _uses_a_column(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) for part in ast.walk(node))


def _chain(tests: list[Callable[..., Any]], values: tuple[Any, ...]) -> Any:
    """As in `0.2 < p_mu < 2`."""
    return reduce(np.logical_and, (test(*values[i : i + 2]) for i, test in enumerate(tests)))
