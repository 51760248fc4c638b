"""A pyhf workspace's likelihood for its observed data, with gradients from JAX."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError, needs_extra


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
