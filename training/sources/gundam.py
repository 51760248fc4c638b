"""The object through which GUNDAM is driven from Python."""

import inspect
from contextlib import suppress
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError

MEMBERS = (
    "get_parameter_names",
    "inject_params_and_compute_likelihood",
    "postfit_parameter_values",
    "postfit_covariance_matrix",
)


def gundam_arguments(sampler: Any) -> dict[str, Any]:
    missing = [member for member in MEMBERS if not hasattr(sampler, member)]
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
