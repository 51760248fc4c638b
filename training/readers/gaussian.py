"""From the covariance in a file to a Gaussian `Flow`."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

import nfconstraint
from nfconstraint.arrays import Floats
from nfconstraint.document import About
from nfconstraint.errors import ChoiceError, InputError
from nfconstraint.flow import Flow
from nfconstraint.parameters import as_floats, quote_names
from nfconstraint.prior import ASYMMETRY, SINGULAR
from nfconstraint.training.readers.choices import Choices, Selection
from nfconstraint.training.readers.table import Matrix

# In the words of a file's name. "cov inverted ordering" and "cov from hessian" are covariances.
INVERSE = re.compile(
    r"(\binv |inv|inverse ?)cov|cov(ariance|mat)? ?inv(erse|erted$)?\b"
    r"|^(?!.*cov).*(precision|hessian|fisher)( ?mat(rix)?)?$"
)
CORRELATION = re.compile("corr(?!elated|ect)")


def gaussian_flow(matrix: Matrix, choices: Choices) -> Flow:
    choices.refuse(["weight", "log_likelihood", "nll", "chi2", "burn_in"], "a covariance")
    # The file's name counts only if nothing else says what the matrix is.
    stem = "" if choices.object or "cov" in matrix.name.lower() else matrix.path.stem
    words = " ".join(re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", stem)).lower()
    if INVERSE.search(words):
        raise InputError(
            f"by its name {matrix.path} holds the inverse of a covariance: invert it, or else "
            "rename the file"
        )
    fixed = ~matrix.covariance.any(axis=0) & ~matrix.covariance.any(axis=1)
    matrix.set_aside((matrix.columns[i] for i in np.flatnonzero(fixed)), "their variance is zero")
    selection = Selection(matrix, choices)
    position = {name: i for i, name in enumerate(matrix.columns)}
    kept = [position[name] for name in selection.kept]
    covariance = matrix.covariance[np.ix_(kept, kept)]
    _check(covariance, selection.kept, str(matrix.path))
    notes = selection.notes
    if (np.diag(covariance) == 1).all() and (covariance != np.eye(len(kept))).any():
        if CORRELATION.search(words):
            raise InputError(
                f"{matrix.path} holds correlations but no errors: save the covariance, or add "
                "them under the name 'error'"
            )
        notes.append("Every variance is 1: make sure that this is no correlation matrix.")
    central, own = _central(matrix, selection, choices), selection.parameters
    if (outside := (central < own.limits[0]) | (central > own.limits[1])).any():
        notes.append(f"The central values of {own.quote(outside)} lie outside their bounds.")
    flow = Flow.from_gaussian(central, covariance, own.names, own.lower, own.upper, own.periodic)
    provenance = {
        "nfconstraint": nfconstraint.__version__,
        "source": f"{matrix.format}: {matrix.path.name}",
        "notes": notes,
    }
    about = About.model_validate({"provenance": provenance, "metadata": matrix.metadata})
    return Flow(replace(flow.model, about=about))


def _central(matrix: Matrix, selection: Selection, choices: Choices) -> Floats:
    values = {}
    if isinstance(choices.central, str) and choices.central != matrix.central_source:
        raise InputError(
            f"--central {choices.central} is not a number, nor a vector in {matrix.path}"
        )
    if matrix.central is not None:
        values = dict(zip(matrix.columns, matrix.central, strict=True))
    if isinstance(choices.central, Mapping):
        for pattern, value in choices.central.items():
            values |= dict.fromkeys(selection.matching(pattern), value)
    elif choices.central is not None and not isinstance(choices.central, str):
        central = as_floats(choices.central, "the central values")
        if central.shape not in ((), (len(matrix.columns),)):
            raise InputError(f"{matrix.path} needs {len(matrix.columns)} central values, or one")
        values = dict(zip(matrix.columns, np.resize(central, len(matrix.columns)), strict=True))
    if missing := [name for name in selection.kept if name not in values]:
        raise ChoiceError(
            f"{matrix.path} has a covariance but no central values for {quote_names(missing, 3)}: "
            "give them, as with --central 1 for weights or --central 0 for shifts"
        )
    return np.array([values[name] for name in selection.kept], dtype=float)


@np.errstate(over="ignore", invalid="ignore")
def _check(covariance: Floats, names: list[str], place: str) -> None:
    """Name the parameters at fault, which the Gaussian's own checks do not."""
    from scipy.linalg import lapack

    if not np.isfinite(covariance).all():
        i, j = np.argwhere(~np.isfinite(covariance))[0]
        raise InputError(f"{place}: the covariance of {names[i]!r} and {names[j]!r} is not finite")
    if (variances := np.diag(covariance)).min() <= 0:
        raise InputError(f"{place}: the variance of {names[variances.argmin()]!r} is not positive")
    correlation = covariance / np.outer(np.sqrt(variances), np.sqrt(variances))
    if (asymmetry := abs(correlation - correlation.T)).max() > ASYMMETRY:
        i, j = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise InputError(
            f"{place}: the matrix is not symmetric: {names[i]!r} with {names[j]!r} is "
            f"{covariance[i, j]:.9g} one way and {covariance[j, i]:.9g} the other"
        )
    factor, failed_at = lapack.dpotrf(correlation)
    if failed_at or not np.diag(factor).min() ** 2 >= SINGULAR:
        name = names[failed_at - 1 if failed_at else np.diag(factor).argmin()]
        raise InputError(
            f"{place}: the covariance is not positive definite: the parameters before {name!r} "
            "leave it no variance. Save the matrix with more digits, or leave that one out"
        )
