"""The cost function of an `iminuit.Minuit`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError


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
        point = values.copy()
        point[free] = x
        return to_chi2 * np.asarray(function(point) if takes_array else function(*point))

    arguments = {
        "chi2": lambda x: call(cost, x),
        "names": np.array(minuit.parameters)[free].tolist(),
        "start": values[free],
        "lower": limits[:, 0],
        "upper": limits[:, 1],
    }
    if gradient is not None:
        arguments["gradient"] = lambda x: call(gradient, x)[free]
    if minuit.valid:
        arguments["best_fit"] = values[free]
        if minuit.accurate and minuit.covariance is not None:
            covariance = np.array(minuit.covariance)[np.ix_(free, free)]
            if (np.diag(covariance) > 0).all():  # not so if a parameter was released since
                arguments["covariance"] = covariance
    return arguments
