"""Carry a fit's full likelihood to the next fit in one small file."""

import pkgutil
from typing import TYPE_CHECKING, Any

from nfconstraint.errors import FormatError, InputError, NFConstraintError, TrainingError
from nfconstraint.flow import Flow, load
from nfconstraint.prior import Prior

if TYPE_CHECKING:
    from nfconstraint.adapters.iminuit import NFConstraint

__version__ = "0.1.0"
__all__ = [
    "Flow",
    "FormatError",
    "InputError",
    "NFConstraint",
    "NFConstraintError",
    "Prior",
    "TrainingError",
    "load",
]

# Python started in a checkout finds this folder first, and the subpackages are not inside it.
__path__ = pkgutil.extend_path(__path__, __name__)


def __getattr__(name: str) -> Any:
    # Reading a file and drawing throws should not wait for iminuit and JAX to import.
    if name == "NFConstraint":
        from nfconstraint.adapters.iminuit import NFConstraint

        return NFConstraint
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
