"""A covariance, from a file or as a `Flow`, as the start or the recorded prior of a training."""

import copy
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from nfconstraint.arrays import frozen
from nfconstraint.errors import ChoiceError, InputError
from nfconstraint.files import PathLike
from nfconstraint.flow import Flow, load
from nfconstraint.parameters import quote_names, suggestion
from nfconstraint.prior import Gaussian, Prior
from nfconstraint.reshape.gaussian import recognise
from nfconstraint.training.target import Target

ADVICE = "Save the covariance as a .nfm file first, with --pick, --drop or --rename"


def as_model(source: Flow | PathLike) -> Flow:
    """A `Flow` as it is, a `.nfm` file, or the Gaussian of a covariance file."""
    if isinstance(source, Flow):
        return source
    from nfconstraint.training.readers import read_covariance

    if Path(source).suffix.lower() == ".nfm":
        return load(source)
    try:
        return read_covariance(source)
    except ChoiceError as error:
        raise InputError(
            f"{error}. A start or a prior takes no options: save it as a .nfm file first"
        ) from None


def started_at(target: Target, source: Flow | PathLike) -> Target:
    """A copy of `target` that begins at the source's best fit. Parameters are matched by name.

    If the source has them all, its covariance is used too. Training checks both.
    """
    flow, parameters = as_model(source), target.parameters
    known = Gaussian(flow.names, flow.mode, flow.covariance).marginal(target.names)
    if not known.names:
        raise InputError(
            f"the start has {quote_names(flow.names, 3)}, and none of the likelihood's "
            f"{quote_names(target.names, 3)}. {ADVICE}"
        )
    point = np.array(target.start[0] if target.best_fit is None else target.best_fit)
    point[parameters.positions(known.names)] = known.mean
    lower, upper = parameters.limits
    if (outside := (point < lower) | (point > upper)).any():
        raise InputError(f"the start is outside the bounds of {parameters.quote(outside)}")
    started = copy.copy(target)
    if known.names == target.names:
        started.best_fit, started.covariance = frozen(point), known.covariance
    else:
        started.best_fit, started.start = None, frozen(np.vstack([point, target.start[1:]]))
    return started


def read_prior(source: Flow | PathLike, names: Iterable[str] | None = None) -> Prior:
    """The source's Gaussian as a `Prior`. With `names`, it must cover none but these."""
    flow = as_model(source)
    if (gaussian := recognise(flow.model)) is None:
        raise InputError("a recorded prior must be Gaussian, and this model is a trained flow")
    known = set(gaussian.names if names is None else names)
    # Skipping them would record a misspelt parameter as having a flat prior.
    if odd := [name for name in gaussian.names if name not in known]:
        hint = suggestion(odd[0], known - set(gaussian.names))
        raise InputError(f"the prior covers unknown parameters: {quote_names(odd)}{hint}. {ADVICE}")
    return Prior(gaussian.names, gaussian.mean, gaussian.covariance)
