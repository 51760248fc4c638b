"""The arguments of a `Target`, taken from another fitting package's objects."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError, needs_extra

_GUNDAM_MEMBERS = (
    "get_parameter_names",
    "inject_params_and_compute_likelihood",
    "postfit_parameter_values",
    "postfit_covariance_matrix",
)


class _FreeParameters:
    """A function of all parameters, seen as a function of the free ones."""

    def __init__(self, function: Callable[[Floats], Any], values: Floats, free: Any) -> None:
        self._function, self._values, self._free = function, values, free

    def __call__(self, x: Floats) -> Any:
        point = self._values.copy()
        point[self._free] = x
        return self._function(point)


def minuit_arguments(minuit: Any) -> dict[str, Any]:
    if not hasattr(minuit, "fcn"):
        raise InputError(f"from_minuit takes an iminuit.Minuit, not {type(minuit).__name__}")
    free = ~np.array(minuit.fixed, bool)
    if not free.any():
        raise InputError("every parameter of the Minuit object is fixed")
    values, limits = np.array(minuit.values), np.array(minuit.limits)[free]
    # Minuit's own wrapper cannot be sent to workers with a lambda inside, so take it apart.
    cost, gradient, takes_array = minuit.fcn._fcn, minuit.fcn._grad, minuit.fcn._array_call
    to_chi2 = 1 / minuit.errordef

    def call(function: Callable[..., Any], x: Floats) -> Floats:
        return to_chi2 * np.asarray(function(x) if takes_array else function(*x))

    arguments = {
        "chi2": _FreeParameters(lambda x: call(cost, x), values, free),
        "names": np.array(minuit.parameters)[free].tolist(),
        "start": values[free],
        "lower": limits[:, 0],
        "upper": limits[:, 1],
    }
    if gradient is not None:
        arguments["gradient"] = _FreeParameters(lambda x: call(gradient, x)[free], values, free)
    if minuit.valid:
        arguments["best_fit"] = values[free]
        if minuit.accurate and minuit.covariance is not None:
            covariance = np.array(minuit.covariance)[np.ix_(free, free)]
            if (np.diag(covariance) > 0).all():  # not so if a parameter was released since
                arguments["covariance"] = covariance
    return arguments


def gundam_arguments(sampler: Any) -> dict[str, Any]:
    missing = [member for member in _GUNDAM_MEMBERS if not hasattr(sampler, member)]
    if isinstance(sampler, type) or (missing and callable(sampler)):
        raise InputError(
            "from_gundam takes the object itself. To make one in each worker, write "
            "train(lambda: Target.from_gundam(make_object()))"
        )
    if missing:
        raise InputError(f"{type(sampler).__name__} has no {', '.join(missing)}")
    return {
        "nll": _GundamCost(sampler),
        "names": list(sampler.get_parameter_names()),
        "best_fit": sampler.postfit_parameter_values,
        "covariance": sampler.postfit_covariance_matrix,
    }


class _GundamCost:
    def __init__(self, sampler: Any) -> None:
        self._compute = sampler.inject_params_and_compute_likelihood
        # By default it would continue the likelihood beyond a limit, with a penalty of its own.
        self._options = {}
        with suppress(ValueError):  # a compiled method need not have a signature
            if "extend_continue" in inspect.signature(self._compute).parameters:
                self._options = {"extend_continue": False}

    def __call__(self, x: Floats) -> Any:
        result = self._compute(x.tolist(), **self._options)
        # The total comes before its statistical and penalty parts, and -1 means beyond a limit.
        total = result[0] if isinstance(result, tuple | list) else result
        return np.inf if total == -1 else total


def pyhf_arguments(
    workspace: Any, measurement: str | None, modifier_settings: dict[str, Any] | None
) -> dict[str, Any]:
    with needs_extra("pyhf"):
        import pyhf
    settings: dict[str, Any] = {"measurement_name": measurement}
    if modifier_settings is not None:
        settings["modifier_settings"] = modifier_settings
    errors: tuple[type[Exception], ...] = (*_pyhf_errors(pyhf), KeyError, TypeError, ValueError)
    try:
        if not isinstance(workspace, pyhf.Workspace):
            workspace = pyhf.Workspace(workspace)
        likelihood = _WorkspaceLikelihood(workspace, settings)
        config = likelihood.model().config
    except errors as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"not a usable pyhf workspace: {reason:.300}") from error
    free = ~np.array(config.suggested_fixed(), bool)
    bounds = np.array(config.suggested_bounds(), float)[free]
    return {
        "log_likelihood": likelihood,
        "gradient": True,
        "names": np.array(config.par_names)[free].tolist(),
        "start": np.array(config.suggested_init(), float)[free],
        "lower": bounds[:, 0],
        "upper": bounds[:, 1],
    }


def _pyhf_errors(pyhf: Any) -> list[type[Exception]]:
    """pyhf's exceptions share no base class."""
    found = vars(pyhf.exceptions).values()
    return [kind for kind in found if isinstance(kind, type) and issubclass(kind, Exception)]


class _WorkspaceLikelihood:
    """ln L and its gradient. Each process compiles its own copy when first called."""

    def __init__(self, workspace: Any, settings: dict[str, Any]) -> None:
        self._workspace, self._settings = workspace, settings

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._workspace, self._settings)

    def model(self) -> Any:
        # A background-only workspace names a parameter of interest that it does not have.
        return self._workspace.model(poi_name=None, **self._settings)

    @cached_property
    def _compiled(self) -> Any:
        import jax

        from nfconstraint.compiling import jit

        with _pyhf_on_jax():
            model = self.model()
            data = np.array(self._workspace.data(model), float)
            start = jax.numpy.array(model.config.suggested_init(), float)
            free = np.flatnonzero(~np.array(model.config.suggested_fixed(), bool))

            def log_likelihood(x: Any) -> Any:
                return model.logpdf(start.at[free].set(x), data)[0]

            return jit(jax.value_and_grad(log_likelihood)).lower(np.zeros(len(free))).compile()

    def __call__(self, point: Floats) -> tuple[Floats, Floats]:
        import jax

        compiled = self._compiled
        with jax.enable_x64():
            value, gradient = map(np.asarray, compiled(point))
        # NaN comes from a negative expected count, which no data can have.
        return np.where(np.isnan(value), -np.inf, value), gradient


@contextmanager
def _pyhf_on_jax() -> Iterator[None]:
    """Borrow pyhf's JAX backend.

    pyhf switches JAX to double precision when that backend is first imported, and never again.
    Switching it back would leave the user's own pyhf fits in single precision.
    """
    import jax
    import pyhf

    backend, optimiser = pyhf.get_backend()
    try:
        with jax.enable_x64():
            pyhf.set_backend("jax", optimiser, precision="64b")
            yield
    finally:
        pyhf.set_backend(backend, optimiser)
