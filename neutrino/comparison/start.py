"""Where the far detector's own parameters start, and how far they can move."""

from collections.abc import Callable

import numpy as np
from iminuit import Minuit

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.prior import Gaussian
from nfconstraint.training import Target

MAX_DOUBLINGS = 80


def fit_alone(far: Target, near: Gaussian, own: list[str]) -> tuple[Floats, Floats]:
    """The best values of `own` with the near best fit held, and their errors, roughly."""
    held = dict(zip(near.names, near.mean, strict=True))
    point = np.array([held.get(*pair) for pair in zip(far.names, far.start[0], strict=True)])
    places = far.parameters.positions(own)
    limits = np.transpose(far.parameters.limits)[places]

    def nll(values: Floats) -> float:
        point[places] = np.clip(values, *limits.T)
        return -float(far.likelihood(point[None]).log_likelihood[0])

    if not np.isfinite(nll(point[places])):
        raise InputError("the far likelihood is not finite at its start and the near best fit")
    minuit = Minuit(nll, point[places])
    minuit.errordef, minuit.limits, minuit.strategy = Minuit.LIKELIHOOD, limits, 0
    best = np.array(minuit.migrad().values)
    steps = np.diag(np.fmax(minuit.errors, 1e-12))
    return best, np.array([_scale(nll, best, *pair) for pair in zip(steps, own, strict=True)])


def _scale(nll: Callable[[Floats], float], best: Floats, step: Floats, name: str) -> float:
    """The step that raises -ln L by about a half. Minuit's own error fails at a limit."""
    lowest = nll(best)

    def rise(step: Floats) -> float:
        return max(nll(best + step), nll(best - step)) - lowest

    for _ in range(MAX_DOUBLINGS):
        if rise(step) < 2:
            break
        step = step / 2
    for _ in range(MAX_DOUBLINGS):
        if rise(step) > 0.25:
            return float(step.max())
        step = 2 * step
    raise InputError(f"the far detector's data do not constrain {name}")
