"""From a likelihood to a `Flow`."""

from nfconstraint.training.pipeline import train
from nfconstraint.training.target import Target

__all__ = ["Target", "train"]
