"""A user's cost, in any style that `Minuit` accepts, as terms that can be summed by name."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from iminuit import util
from iminuit.cost import Cost, CostSum

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.parameters import as_floats, quote_names


class FunctionCost(Cost):
    """Any callable as a `Cost`, under the given names."""

    def __init__(
        self,
        function: Callable[..., Any],
        names: Sequence[str] | None = None,
        takes_array: bool = False,
        gradient: Callable[..., Any] | None = None,
        errordef: float | None = None,
    ) -> None:
        if not callable(function):
            raise InputError(f"a cost must be callable, not {type(function).__name__}")
        self._function, self._takes_array = function, takes_array
        self._gradient = gradient or util.gradient(function)
        self._up = _checked_errordef(function, errordef)
        if hasattr(function, "visualize"):
            self.visualize = function.visualize
        super().__init__(_signature(function, names, takes_array), 0)

    def _errordef(self) -> float:
        return self._up

    def _ndata(self) -> float:
        return getattr(self._function, "ndata", math.nan)

    def _has_grad(self) -> bool:
        return self._gradient is not None

    def _value(self, args: Sequence[float]) -> float:
        return np.asarray(self._call(self._function, args), dtype=np.float64).item()

    def _grad(self, args: Sequence[float]) -> Floats:
        gradient = np.asarray(self._call(self._gradient, args), dtype=np.float64).ravel()
        if len(gradient) != self.npar:
            raise InputError(
                f"the gradient has {len(gradient)} values, but the cost has {self.npar} parameters"
            )
        return gradient

    def _call(self, function: Callable[..., Any], args: Sequence[float]) -> Any:
        return function(np.array(args)) if self._takes_array else function(*args)


def _checked_errordef(function: Callable[..., Any], given: float | None) -> float:
    own = getattr(function, "errordef", None)
    if None not in (own, given) and own != given:
        raise InputError(f"errordef={given} contradicts the cost's own errordef of {own}")
    errordef = next(value for value in (own, given, 1.0) if value is not None)
    if not (isinstance(errordef, Real) and 0 < float(errordef) < math.inf):
        raise InputError(f"errordef must be a positive number, not {errordef!r}")
    return float(errordef)


def _signature(
    function: Callable[..., Any], names: Sequence[str] | None, takes_array: bool
) -> dict[str, tuple[float, float] | None]:
    """Each parameter's name and limits."""
    described = util.describe(function, annotations=True)
    if names is None:
        if not described or (takes_array and len(described) == 1):
            raise InputError("the cost's parameters have no names: give them as name=[...]")
        return dict(described)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"duplicate parameter names: {quote_names(repeated)}")
    if len(described) == len(names):
        return dict(zip(names, described.values(), strict=True))
    return dict.fromkeys(names)


def as_cost(summand: Any) -> Any:
    """Something that `CostSum` accepts. It takes numbers and `Cost`s, but no plain function."""
    return summand if isinstance(summand, Cost | int | float) else FunctionCost(summand)


def user_terms(
    cost: Callable[..., Any] | None,
    values: tuple[Any, ...],
    names: Sequence[str] | None,
    gradient: Callable[..., Any] | None,
    errordef: float | None,
) -> tuple[list[Cost], dict[str, float]]:
    """The summands of `cost`, and the start values that were given by position."""
    if cost is None:
        return [], {}
    if isinstance(names, str):
        raise InputError(f"name must be a list of names, not the single string {names!r}")
    if not (gradient is None or callable(gradient)):
        raise InputError(f"grad must be the gradient function of the cost, not {gradient!r}")
    names = None if names is None else list(names)
    takes_array = (len(values) == 1 and np.ndim(values[0]) == 1) or (
        names is not None and len(names) > 1 and len(util.describe(cost)) == 1
    )
    whole = FunctionCost(cost, names, takes_array, gradient, errordef)
    if isinstance(cost, Cost) and names is None and gradient is None:
        terms = list(cost) if isinstance(cost, CostSum) else [cost]
    else:
        terms = [whole]
    start = as_floats(values, "the start values").ravel().tolist()
    if start and len(start) != whole.npar:
        raise InputError(f"{len(start)} start values were given for {whole.npar} parameters")
    return terms, dict(zip(util.describe(whole), start, strict=False))
