"""The `Minuit` of a cost that holds a flow."""

import math
from functools import partial
from typing import Any

import numpy as np
from iminuit import Minuit, util
from iminuit.cost import Cost, CostSum

from nfconstraint.adapters.iminuit.crossing import crossing, delta_chi2
from nfconstraint.adapters.iminuit.objective import Objective, is_flow
from nfconstraint.adapters.iminuit.start import (
    MARGIN,
    check_priors,
    common_limits,
    off_limits,
    overlap,
)
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError

PASSES = 4
# The fall of χ² over one σ, going inwards, above which a parameter does not belong on its limit.
PULL = 0.03


class ValueView(util.ValueView):
    """Remembers what was asked for, since Minuit moves a value to its limit without a word."""

    def __init__(self, minuit: Minuit) -> None:
        super().__init__(minuit)
        self.asked = dict(enumerate(self))

    def _set(self, idx: int, value: float) -> None:
        super()._set(idx, value)
        self.asked[idx] = value


class Fit(Minuit):
    """A `Minuit` that keeps within the flows' bounds, and whose HESSE is quick.

    Minuit's own scans leave a parameter on its limit when the scan should pull it off, which makes
    intervals too short. When the best fit has such a parameter, each point is fitted again.
    """

    __slots__ = ("_allowed", "_objective", "_steps")

    def __init__(self, fcn: Cost, *args: Any, **options: Any) -> None:
        objective = Objective(*(fcn if isinstance(fcn, CostSum) else [fcn]))
        objective._verbose = fcn.verbose
        flows = [term.flow for term in objective if is_flow(term)]
        check_priors(flows)
        limits = common_limits(objective)
        # The limits come afterwards, when the start values have been noted.
        objective._parameters = dict.fromkeys(objective._parameters)
        super().__init__(objective, *args, **options)
        self._objective, objective.fit = objective, self
        self._values = ValueView(self)  # type: ignore[misc]  # the slot is Minuit's
        # Minuit's `name` may have renamed them.
        named = dict(zip(limits, self.parameters, strict=True))
        for name, pair in limits.items():
            if np.isfinite(pair).any():
                self.limits[named[name]] = pair
        # The user may widen the limits of their own terms afterwards, but not these.
        bounds = common_limits(filter(is_flow, objective))
        self._allowed = {named[k]: pair for k, pair in bounds.items() if np.isfinite(pair).any()}
        self._steps = {
            named[name]: math.sqrt(flow.covariance[i, i])
            for flow in flows
            for i, name in enumerate(flow.names)
        }
        self.errors[list(self._steps)] = list(self._steps.values())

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
        run, strategy = partial(super().migrad, ncall, iterate, use_simplex), self.strategy.strategy
        for _ in range(PASSES):
            for name, inside in self._on_limits().items():
                self.values[name] = inside
            # Strategy 1 is strategy 0 checked by HESSE, but a HESSE inside MIGRAD is the slow one.
            self.strategy.strategy = 0 if strategy == 1 else strategy
            try:
                run()
            finally:
                self.strategy.strategy = strategy
            if self.valid and self._is_stuck():
                continue
            if not (self.valid and self.nfit and strategy == 1):
                return self
            self.hesse()
            if self.valid and self.accurate and self.fmin.edm < self.fmin.edm_goal:
                break
        return self if self.valid else run()

    def fixto(self, key: Any, value: Any) -> Minuit:
        if np.ndim(value) == 0 and isinstance(key, str | int):
            self._check_fixed(self._name(key), value)
            self.values[key] = value
        return super().fixto(key, value)

    def hesse(self, ncall: int | None = None) -> Minuit:
        self._keep_limits()
        with self._objective.near(np.array(self.values)):
            return super().hesse(ncall)

    def simplex(self, ncall: int | None = None) -> Minuit:
        self._keep_limits()
        return super().simplex(ncall)

    def scan(self, ncall: int | None = None) -> Minuit:
        self._keep_limits()
        return super().scan(ncall)

    def minos(self, *parameters: Any, cl: float | None = None, ncall: int | None = None) -> Minuit:
        before = dict(self.merrors)
        super().minos(*parameters, cl=cl, ncall=ncall)
        for name, error in self.merrors.items():
            if error is before.get(name) or not self._scans_again(name):
                continue
            best = self.values[name]
            for side, limit in zip(("lower", "upper"), self.limits[name], strict=True):
                (end,) = self._crossing([name], cl or 1, np.array([best + getattr(error, side)]))
                setattr(error, f"{side}_valid", not math.isnan(end))
                error.is_valid = error.lower_valid and error.upper_valid
                if math.isnan(end):
                    continue
                setattr(error, side, float(end - best))
                if abs(end - limit) <= 1e-9 * abs(end - best):
                    setattr(error, f"at_{side}_limit", True)
        return self

    def mncontour(self, x: Any, y: Any, *, cl: float | None = None, **options: Any) -> Floats:
        points, names = super().mncontour(x, y, cl=cl, **options), [self._name(x), self._name(y)]
        if not self._scans_again(*names):
            return points
        return np.array([self._crossing(names, cl or 0.68, point) for point in points])

    def mnprofile(
        self, vname: Any, *, subtract_min: bool = False, **options: Any
    ) -> tuple[Floats, Floats, Any]:
        self._keep_limits()
        grid, values, valid = super().mnprofile(vname, **options)
        if self._scans_again(name := self._name(vname)):
            lower, upper = self.limits[name]
            for i in np.flatnonzero((grid >= lower) & (grid <= upper)):
                again = self._refit([name], grid[i : i + 1])
                values[i], valid[i] = min(values[i], again.fval), again.valid
        return grid, values - values.min() if subtract_min else values, valid

    def _scans_again(self, *names: str) -> bool:
        return bool(self._on_limits(*names))

    def _fresh(self) -> "Fit":
        return Fit(self._objective, np.array(self.values), name=self.parameters)

    def _name(self, key: Any) -> str:
        return key if isinstance(key, str) else self.parameters[key]

    def _crossing(self, names: list[str], cl: float, found: Floats) -> Floats:
        def profile(point: Floats) -> float:
            again = self._refit(names, point)
            return again.fval - self.fval if again.valid else math.nan

        best, limits = np.array(self.values[names]), np.array(self.limits[names])
        return crossing(profile, delta_chi2(cl, len(names)), best, found, limits)

    def _refit(self, names: list[str], point: Floats) -> Minuit:
        """A fresh fit like this one, with `names` fixed at `point`."""
        again = self._fresh()
        again.limits, again.values = self.limits, self.values
        again.errors, again.fixed = self.errors, self.fixed
        again.errors[list(self._steps)] = list(self._steps.values())
        again.tol, again.precision = self.tol, self.precision
        return again.fixto(names, point.tolist()).migrad()

    def _is_stuck(self) -> bool:
        """Whether a parameter is on a limit although the χ² falls away from it."""
        starts = self._on_limits()
        gradient = self._objective.grad(*self.values) if starts else np.empty(0)
        return any(
            gradient[self.var2pos[name]] * (self.values[name] - inside) / MARGIN > PULL
            for name, inside in starts.items()
        )

    def _on_limits(self, *but: str) -> dict[str, float]:
        """The free parameters that are on a limit, each with a start from which it can leave."""
        found = {}
        for name in self.parameters:
            limits = self.limits[name]
            if limits == (-math.inf, math.inf) or self.fixed[name] or name in but:
                continue
            value, step = self.values[name], self._steps.get(name, self.errors[name])
            if (inside := off_limits(value, step, *limits)) != value:
                found[name] = float(inside)
        return found

    def _check_fixed(self, name: str, value: float) -> None:
        lower, upper = self._allowed.get(name, (-math.inf, math.inf))
        if not lower <= value <= upper:
            raise InputError(f"{name!r} is fixed at {value}, outside [{lower}, {upper}]")

    def _keep_limits(self) -> None:
        """Narrow any limits that the user has since set wider than a flow allows."""
        for name, allowed in self._allowed.items():
            if self.fixed[name]:
                asked = self._values.asked.get(self.var2pos[name], self.values[name])
                self._check_fixed(name, asked)
            narrowed = overlap(name, self.limits[name], allowed)
            if narrowed != self.limits[name]:
                self.limits[name] = narrowed
        self._values.asked.clear()
