"""A flow as one more term of an iminuit cost."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from iminuit import Minuit, util
from iminuit.cost import Cost, CostSum

from nfconstraint import display, sampling
from nfconstraint.adapters.auxiliary import expected_auxiliary
from nfconstraint.adapters.evaluator import evaluator
from nfconstraint.adapters.iminuit.fit import Fit
from nfconstraint.adapters.iminuit.function import as_cost, user_terms
from nfconstraint.adapters.iminuit.kinks import KinkedFit
from nfconstraint.adapters.iminuit.objective import as_array
from nfconstraint.adapters.iminuit.start import (
    check_names,
    check_spelling,
    common_limits,
    off_limits,
    start_values,
)
from nfconstraint.arrays import Floats, frozen
from nfconstraint.errors import InputError
from nfconstraint.files import PathLike
from nfconstraint.flow import Flow, as_flow
from nfconstraint.kinks import mean_hessian

# The χ² of passing a bound, and of each σ beyond it, for a minimiser that does not know the limit.
# The step is above MIGRAD's tolerance, so that no fit ends outside; a larger one stalls it there.
OUTSIDE_STEP = 0.01
OUTSIDE_SLOPE = 1e4


class NFConstraint(Cost):
    """The Δχ² of a flow, `-2 (log q(x) - log q(mode))`, which adds to any cost by name.

    `auxiliary` is the upstream pseudo-data; `asimov` and `toy` set it.
    """

    # Minuit picks up methods named `hessian` and `g2`, and misreads the first once a parameter is
    # fixed or near a limit. So there are none, and `Fit` brings in the Hessian another way.

    def __init__(self, flow: Flow | PathLike, *, auxiliary: Any = None) -> None:
        self._flow = flow = as_flow(flow)
        parameters = flow.model.parameters
        self._auxiliary = None
        if auxiliary is not None:
            self._auxiliary = frozen(parameters.as_points(auxiliary, "auxiliary"))
            if self._auxiliary.ndim != 1 or np.isinf(self._auxiliary).any():
                raise InputError("auxiliary must be one finite number for each parameter")
        self._evaluator = evaluator(flow)
        self._last = b"", 0.0, np.empty(0)
        self._least_chi2 = -2 * flow.log_prob(flow.mode)
        self._sigma = np.sqrt(np.diag(flow.covariance))
        self._lower, self._upper = parameters.limits
        bounded = np.isfinite(self._lower) | np.isfinite(self._upper)
        self._bounded = bool(bounded.any())
        ranges = zip(self._lower.tolist(), self._upper.tolist(), strict=True)
        limits = [pair if has else None for pair, has in zip(ranges, bounded, strict=True)]
        super().__init__(dict(zip(flow.names, limits, strict=True)), 0)

    @property
    def flow(self) -> Flow:
        return self._flow

    @property
    def auxiliary(self) -> Floats:
        """The upstream pseudo-data, in units of σ. Zero stands for what was observed."""
        return frozen(np.zeros(self.npar)) if self._auxiliary is None else self._auxiliary

    @property
    def start(self) -> dict[str, float]:
        """The upstream best fit by name, to pass to `Minuit`; 0.01σ inside, if it is on a bound."""
        inside = off_limits(self._flow.mode, self._sigma, self._lower, self._upper)
        return self._by_name(inside)

    def minuit(
        self,
        cost: Callable[..., Any] | None = None,
        /,
        *values: Any,
        name: Sequence[str] | None = None,
        grad: Callable[..., Any] | None = None,
        errordef: float | None = None,
        free: Iterable[str] = (),
        **start: float,
    ) -> Minuit:
        """A `Minuit` for `cost` plus this constraint, with start values, steps and limits set.

        `values`, `name`, `grad` and `start` describe `cost` alone, and mean what they do for
        `Minuit`; only the parameters that no flow constrains need start values. `errordef` is that
        of a plain function: 1 for a χ², which is the default, or 0.5 for a negative log-likelihood.
        `free` confirms that names which look like misspellings are separate parameters.
        """
        own, by_position = user_terms(cost, values, name, grad, errordef)
        constraints = [term for term in (*own, self) if isinstance(term, NFConstraint)]
        if any(map(self._is_same, cost if isinstance(cost, CostSum) else [cost])):
            raise InputError("the cost already holds this constraint, which would count it twice")
        modes = {k: v for c in constraints for k, v in c._by_name(c.flow.mode).items()}
        whole = CostSum(*own, self)
        limits = common_limits(whole)
        check_names([term for term in own if term not in constraints], modes, free)
        first = start_values(limits, modes, by_position, start)
        kind = _fit_class(c.flow for c in constraints)
        return kind(whole, np.array(list(first.values())), name=list(first))

    def asimov(self, truth: Any = None) -> "NFConstraint":
        """The constraint that upstream data without fluctuations would give.

        `truth` holds every parameter's true value, as an array or by name, such as `Minuit.values`.
        The default is the upstream best fit.
        """
        return NFConstraint(self._flow, auxiliary=self._expected(truth))

    def toy(self, truth: Any = None, *, seed: sampling.Seed = None) -> "NFConstraint":
        """The constraint of one upstream pseudo-experiment. `truth` is as for `asimov`."""
        noise = sampling.generator(seed).standard_normal(self.npar)
        return NFConstraint(self._flow, auxiliary=self._expected(truth) + noise)

    def _is_same(self, other: object) -> bool:
        """Whether `other` is this flow too, even if it was loaded separately or is a toy of it."""
        return (
            isinstance(other, NFConstraint)
            and other.flow.names == self._flow.names
            and np.array_equal(other.flow.mode, self._flow.mode)
            and np.array_equal(other.flow.covariance, self._flow.covariance)
        )

    def _by_name(self, values: Floats) -> dict[str, float]:
        return dict(zip(self._flow.names, values.tolist(), strict=True))

    def _expected(self, truth: Any) -> Floats:
        parameters = self._flow.model.parameters
        if isinstance(truth, int):
            raise InputError(f"the true values come first; for a seed, write seed={truth}")
        point = self._flow.mode if truth is None else parameters.as_points(truth, "the true values")
        if point.ndim == 1 and (outside := (point < self._lower) | (point > self._upper)).any():
            raise InputError(f"the true value is outside the bounds of {parameters.quote(outside)}")
        return expected_auxiliary(self._flow, point)

    def __add__(self, other: Any) -> CostSum:
        return CostSum(self, as_cost(other))

    def __radd__(self, other: Any) -> CostSum:
        return CostSum(as_cost(other), self)

    def __getstate__(self) -> tuple[Flow, Floats | None]:
        return self._flow, self._auxiliary

    def __setstate__(self, state: tuple[Flow, Floats | None]) -> None:
        NFConstraint.__init__(self, state[0], auxiliary=state[1])

    def __repr__(self) -> str:
        return f"NFConstraint({self._flow!r})"

    def _repr_html_(self) -> str:
        kind = "NFConstraint" if self._auxiliary is None else "NFConstraint with pseudo-data"
        return display.flow_html(self._flow, kind)

    def _ndata(self) -> int:
        return self.npar

    def _has_grad(self) -> bool:
        return True

    def _value(self, args: Any) -> float:
        return self._evaluated(args)[1] - self._least_chi2

    def _grad(self, args: Any) -> Floats:
        return self._evaluated(args)[2].copy()

    def _evaluated(self, args: Any) -> tuple[bytes, float, Floats]:
        """The point, its χ², and the gradient, which is cheap and often wanted next."""
        x, last = self._as_point(args), self._last
        if (key := x.tobytes()) == last[0]:
            return last
        x, beyond = self._nearest_inside(x)
        chi2, slope = self._evaluator.chi2_and_gradient(x, self._auxiliary)
        if beyond is not None:
            chi2 += OUTSIDE_STEP + OUTSIDE_SLOPE * float(abs(beyond).sum())
            slope = np.where(beyond == 0, slope, OUTSIDE_SLOPE * np.sign(beyond) / self._sigma)
        self._last = last = key, chi2, slope
        return last

    def _curvature(self, args: Any) -> Floats:
        x = self._nearest_inside(self._as_point(args))[0]
        if self._flow.model.architecture.smooth:
            return -2 * self._evaluator.hessian(x, self._auxiliary)
        evaluate = partial(self._evaluator.chi2_and_gradient, auxiliary=self._auxiliary)
        return mean_hessian(evaluate, x, self._flow.covariance)

    def _as_point(self, args: Any) -> Floats:
        if len(x := as_array(args)) != len(self._sigma):
            raise InputError(f"the constraint takes {self.npar} values, not {len(x)}")
        return x

    def _nearest_inside(self, x: Floats) -> tuple[Floats, Floats | None]:
        """The nearest point within the bounds, and how many σ `x` is beyond it, if at all."""
        if not (self._bounded and np.count_nonzero((x < self._lower) | (x > self._upper))):
            return x, None
        inside = np.clip(x, self._lower, self._upper)
        return inside, (x - inside) / self._sigma


def _fit_class(flows: Iterable[Flow]) -> type[Fit]:
    return Fit if all(flow.model.architecture.smooth for flow in flows) else KinkedFit


def _new_minuit(cls: type[Minuit], fcn: Any = None, *_: Any, **__: Any) -> Minuit:
    """Make `Minuit(cost + constraint)` a `Fit`, and leave every other `Minuit` as it is.

    A plain one keeps only the first term's limits, and when the best fit is on a bound it calls
    intervals valid that are too short. Nothing that a cost can do by itself prevents that.
    """
    terms = list(fcn) if type(fcn) is CostSum else [fcn]
    flows = [term.flow for term in terms if isinstance(term, NFConstraint)]
    if cls is not Minuit or not flows:
        return object.__new__(cls)
    constrained = {name for flow in flows for name in flow.names}
    used = [n for term in terms if not isinstance(term, NFConstraint) for n in util.describe(term)]
    check_spelling((n for n in used if n not in constrained), sorted(constrained - set(used)))
    return object.__new__(_fit_class(flows))


Minuit.__new__ = staticmethod(_new_minuit)
