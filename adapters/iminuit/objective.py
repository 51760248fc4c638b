"""The function that a `Fit` minimises."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from iminuit import Minuit
from iminuit.cost import Cost, CostSum

from nfconstraint.adapters.iminuit.derivatives import Function, expansion, remembering, slope
from nfconstraint.arrays import Floats


def _chi2(term: Cost, x: Floats) -> float:
    return term._value(_arguments(term, x)) / term.errordef


def _arguments(term: Cost, x: Floats) -> Any:
    """Other costs get plain floats, as they would from Minuit."""
    return x if is_flow(term) else tuple(x.tolist())


def is_flow(term: Cost) -> bool:
    return hasattr(term, "_curvature")


def as_array(args: Any) -> Floats:
    """Minuit passes a single array when it was started with one."""
    return np.asarray(args[0] if len(args) == 1 else args, np.float64).ravel()


class Objective(CostSum):
    """A sum of costs that keeps the gradient of each term that has one."""

    fit: Minuit
    """Where the steps, limits and fixed parameters for differencing come from."""
    correction: Function | None = None
    """One more term, with which `KinkedFit` sets what HESSE finds."""

    def __init__(self, *terms: Cost) -> None:
        super().__init__(*terms)
        self._positions = [np.array(positions, dtype=int) for positions in self._maps]
        self._functions: list[Function] = [partial(_chi2, term) for term in self]

    def __call__(self, *args: Any) -> float:
        x = as_array(args)
        total = self.correction(x) if self.correction else 0.0
        for function, positions in zip(self._functions, self._positions, strict=True):
            total += function(x[positions])
        if self._verbose:
            print(x, "->", total)
        return total

    def grad(self, *args: Any) -> Floats:
        x, total = as_array(args), np.zeros(self.npar)
        for term, positions in zip(self, self._positions, strict=True):
            own = x[positions]
            if term.has_grad:
                total[positions] += np.asarray(term._grad(_arguments(term, own))) / term.errordef
                continue
            chi2, value, fit = partial(_chi2, term), _chi2(term, own), self.fit
            for i, place in enumerate(positions.tolist()):
                if not fit.fixed[place]:
                    total[place] += slope(chi2, own, value, i, fit.errors[place], fit.limits[place])
        return total

    def _has_grad(self) -> bool:
        return True

    @contextmanager
    def near(self, x: Floats) -> Iterator[None]:
        """Make HESSE at `x` quick, and exact for each flow.

        Minuit's own route for a Hessian ignores which parameters are fixed, and drops a term that
        matters near a limit. So HESSE still differences values, but a flow answers from its exact
        Taylor series, and another term is called only when one of its own parameters has moved.
        """
        whole, local = self._functions, []
        for term, function, positions in zip(self, whole, self._positions, strict=True):
            own = x[positions]
            if is_flow(term):
                local.append(expansion(own, function(own), term._grad(own), term._curvature(own)))
            else:
                local.append(remembering(function))
        self._functions = local
        try:
            yield
        finally:
            self._functions = whole
