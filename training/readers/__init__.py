"""Chains and covariances from the files that analysts have. `Choices` lists the options."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nfconstraint.errors import InputError
from nfconstraint.files import PathLike
from nfconstraint.flow import Flow
from nfconstraint.training.chain import Chain
from nfconstraint.training.readers.choices import Choices
from nfconstraint.training.readers.formats import read_file
from nfconstraint.training.readers.gaussian import gaussian_flow
from nfconstraint.training.readers.getdist import chains_of
from nfconstraint.training.readers.joining import join
from nfconstraint.training.readers.table import Matrix, Table

__all__ = ["Choices", "read", "read_chain", "read_covariance"]


def read(files: PathLike | Iterable[PathLike], **options: Any) -> Chain | Flow:
    """The chains in these files, or the Gaussian of the one covariance."""
    choices = Choices(**options)
    found = [read_file(path, choices, covariance=False) for path in _paths(files)]
    if matrix := next((contents for contents in found if isinstance(contents, Matrix)), None):
        if len(found) > 1:
            raise InputError(f"{matrix.path} is a covariance, which is read alone, not with chains")
        return gaussian_flow(matrix, choices)
    return join([contents for contents in found if isinstance(contents, Table)], choices)


def read_chain(files: PathLike | Iterable[PathLike], **options: Any) -> Chain:
    """Describe the samples in one or more files, for `fit_samples`, which reads them in pieces."""
    found = read(files, **options)
    if isinstance(found, Flow):
        raise InputError(f"{files} is a covariance and not a chain: use read_covariance")
    return found


def read_covariance(file: PathLike, **options: Any) -> Flow:
    """A fit result or a prior, as a Gaussian that is cut off at its bounds."""
    choices = Choices(**options)
    found = read_file(Path(file).expanduser(), choices, covariance=True)
    if not isinstance(found, Matrix):
        raise InputError(f"{file} holds samples ({found.format}), not a covariance")
    return gaussian_flow(found, choices)


def _paths(files: PathLike | Iterable[PathLike]) -> list[Path]:
    """Each file once: a chain counted twice would seem to agree with itself."""
    listed = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not listed:
        raise InputError("no file was given")
    paths = [chain for file in listed for chain in chains_of(Path(file).expanduser())]
    return list({path.resolve(strict=True): path for path in paths}.values())
