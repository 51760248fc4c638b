"""The `Minuit` for a flow with kinks, such as the paper's model or an imported one."""

import math
from typing import Any

import numpy as np
from iminuit import Minuit
from iminuit.cost import Cost

from nfconstraint.adapters.iminuit.fit import Fit
from nfconstraint.arrays import Floats
from nfconstraint.kinks import profiled_covariance

# A minimum on a kink has a gradient, so there Minuit's EDM cannot reach its usual goal. MIGRAD
# still aims for that goal, and is started again until the χ² falls by less than SETTLED.
TOLERANCE, USUAL_TOLERANCE, SETTLED = 10.0, 0.1, 1e-3
PASSES = 8


class _Minimiser(Fit):
    def __init__(self, fcn: Cost, *args: Any, **options: Any) -> None:
        super().__init__(fcn, *args, **options)
        self.tol = TOLERANCE

    def migrad(
        self, ncall: int | None = None, iterate: int = 5, use_simplex: bool = True
    ) -> Minuit:
        """Kinks spoil the curvature that MIGRAD learns, so HESSE gives it a new one each pass."""
        if not self.nfit:
            return super().migrad(ncall, iterate, use_simplex)
        self._keep_limits()
        tolerance, strategy, before = self.tol, self.strategy.strategy, math.inf
        for _ in range(PASSES):
            for name, inside in self._on_limits().items():
                self.values[name] = inside
            try:
                # HESSE judges the minimum by the tolerance of the last run.
                for goal in (tolerance * USUAL_TOLERANCE / TOLERANCE, tolerance):
                    self.tol, self.strategy.strategy = goal, 0
                    Minuit.migrad(self, ncall, iterate=1)
            finally:
                self.tol, self.strategy.strategy = tolerance, strategy
            Fit.hesse(self)
            if self.valid and before - self.fval < SETTLED and not self._is_stuck():
                break
            before = self.fval
        return self


class KinkedFit(_Minimiser):
    """Its errors follow the profiles out to 1σ. Minuit's scans stall, so each point is refitted."""

    def migrad(
        self, ncall: int | None = None, iterate: int = 5, use_simplex: bool = True
    ) -> Minuit:
        super().migrad(ncall, iterate, use_simplex)
        return self.hesse() if self.nfit else self

    def hesse(self, ncall: int | None = None) -> Minuit:
        super().hesse(ncall)
        x, held = np.array(self.values), self._on_limits()
        free = np.flatnonzero([not (self.fixed[k] or k in held) for k in self.parameters])
        if not (self.valid and self.accurate and len(free)):
            return self

        def evaluate(values: Floats) -> tuple[float, Floats]:
            point = x.copy()
            point[free] = values
            return self._objective(point) / 2, self._objective.grad(point)[free] / 2

        covariance = np.array(self.covariance)[np.ix_(free, free)]
        lower, upper = np.array(self.limits)[free].T
        wanted = profiled_covariance(evaluate, x[free], covariance, (lower, upper))
        change = np.linalg.inv(wanted) - np.linalg.inv(covariance)
        # Minuit takes no covariance from outside, so it measures a χ² that has this one.
        self._objective.correction = lambda at: (at - x)[free] @ change @ (at - x)[free]
        try:
            return super().hesse(ncall)
        finally:
            self._objective.correction = None

    def _fresh(self) -> Fit:
        return _Minimiser(self._objective, np.array(self.values), name=self.parameters)

    def _scans_again(self, *names: str) -> bool:
        return True
