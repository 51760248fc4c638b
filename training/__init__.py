"""From a likelihood or a chain to a `Flow`."""

import importlib
from typing import TYPE_CHECKING, Any

from nfconstraint.training.target import Target

if TYPE_CHECKING:
    from nfconstraint.training.covariances import read_prior, started_at
    from nfconstraint.training.learning.hybrid import Hybrid
    from nfconstraint.training.pipeline import refit, train
    from nfconstraint.training.readers import read_chain, read_covariance
    from nfconstraint.training.samples import fit_samples

__all__ = [
    "Hybrid",
    "Target",
    "fit_samples",
    "read_chain",
    "read_covariance",
    "read_prior",
    "refit",
    "started_at",
    "train",
]

_MODULES = {
    "Hybrid": "learning.hybrid",
    "fit_samples": "samples",
    "read_chain": "readers",
    "read_covariance": "readers",
    "read_prior": "covariances",
    "refit": "pipeline",
    "started_at": "covariances",
    "train": "pipeline",
}


def __getattr__(name: str) -> Any:
    # Every worker imports this package, and should not wait for the trainer's libraries.
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
