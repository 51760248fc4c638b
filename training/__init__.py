"""From a likelihood to a `Flow`."""

import importlib
from typing import TYPE_CHECKING, Any

from nfconstraint.training.target import Target

if TYPE_CHECKING:
    from nfconstraint.training.hybrid import Hybrid
    from nfconstraint.training.pipeline import refit, train
    from nfconstraint.training.samples import fit_samples

__all__ = ["Hybrid", "Target", "fit_samples", "refit", "train"]

_MODULES = {"Hybrid": "hybrid", "train": "pipeline", "refit": "pipeline", "fit_samples": "samples"}


def __getattr__(name: str) -> Any:
    # Every worker imports this package, and should not wait for the trainer's libraries.
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
