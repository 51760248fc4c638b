"""The `Minuit` that `NFConstraint.minuit` returns, and the function that it minimises."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from iminuit import Minuit
from iminuit.cost import Cost, CostSum

from nfconstraint.adapters.iminuit_derivatives import Function, expansion, remembering, slope
from nfconstraint.adapters.iminuit_start import Limits, overlap
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError

QUICK_PASSES = 3


def _chi2(term: Cost, x: Floats) -> float:
    return term._value(x if _is_flow(term) else tuple(x.tolist())) / term.errordef


def _is_flow(term: Cost) -> bool:
    return hasattr(term, "_curvature")


class Objective(CostSum):
    """A sum of costs, called with one array, that keeps the gradient of each term that has one."""

    fit: Minuit
    """Where the steps, limits and fixed parameters for differencing come from."""

    def __init__(self, *terms: Cost) -> None:
        super().__init__(*terms)
        self._positions = [np.array(positions, dtype=int) for positions in self._maps]
        self._functions: list[Function] = [partial(_chi2, term) for term in self]

    def __call__(self, x: Any) -> float:
        x, total = np.asarray(x, dtype=np.float64), 0.0
        for function, positions in zip(self._functions, self._positions, strict=True):
            total += function(x[positions])
        if self._verbose:
            print(x, "->", total)
        return total

    def grad(self, x: Any) -> Floats:
        x, total = np.asarray(x, dtype=np.float64), np.zeros(self.npar)
        for term, positions in zip(self, self._positions, strict=True):
            own = x[positions]
            if term.has_grad:
                total[positions] += np.asarray(term._grad(tuple(own.tolist()))) / term.errordef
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
            if _is_flow(term):
                local.append(expansion(own, function(own), term._grad(own), term._curvature(own)))
            else:
                local.append(remembering(function))
        self._functions = local
        try:
            yield
        finally:
            self._functions = whole


class Fit(Minuit):
    """A `Minuit` that keeps within every term's limits, and whose HESSE is quick."""

    __slots__ = ("_allowed", "_objective")

    def __init__(self, objective: Objective, start: dict[str, float], limits: Limits) -> None:
        super().__init__(objective, np.array(list(start.values())), name=list(start))
        self._objective, objective.fit = objective, self
        self._allowed = {name: pair for name, pair in limits.items() if np.isfinite(pair).any()}
        self._keep_limits()

    @property
    def errordef(self) -> float:
        return super().errordef

    @errordef.setter
    def errordef(self, value: float) -> None:
        if value != self.errordef:
            raise InputError(
                "this fit is a χ², and another errordef would rescale the constraint too. For a "
                "negative log-likelihood use constraint.minuit(cost, errordef=0.5), and for a "
                "wider interval use minos(cl=...)"
            )

    def migrad(
        self, ncall: int | None = None, iterate: int = 5, use_simplex: bool = True
    ) -> Minuit:
        self._keep_limits()
        run = partial(super().migrad, ncall, iterate, use_simplex)
        if self.strategy == 1 and self.nfit:
            # Strategy 1 is strategy 0 checked by HESSE, but a HESSE inside MIGRAD is the slow one.
            for _ in range(QUICK_PASSES):
                self.strategy = 0
                try:
                    run()
                finally:
                    self.strategy = 1
                if not self.valid:
                    return self
                self.hesse()
                if self.valid and self.accurate and self.fmin.edm < self.fmin.edm_goal:
                    return self
        return run()

    def hesse(self, ncall: int | None = None) -> Minuit:
        self._keep_limits()
        with self._objective.near(np.array(self.values)):
            return super().hesse(ncall)

    def simplex(self, ncall: int | None = None) -> Minuit:
        self._keep_limits()
        return super().simplex(ncall)

    def _keep_limits(self) -> None:
        """Narrow any limits that the user has since set wider than a term allows."""
        for name, allowed in self._allowed.items():
            if self.fixed[name] and not allowed[0] <= self.values[name] <= allowed[1]:
                raise InputError(f"{name!r} is fixed at {self.values[name]}, outside {allowed}")
            narrowed = overlap(name, self.limits[name], allowed)
            if narrowed != self.limits[name]:
                self.limits[name] = narrowed
