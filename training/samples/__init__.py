"""From samples to a `Flow`."""

from nfconstraint.training.samples.pipeline import fit_samples
from nfconstraint.training.samples.surveying import survey

__all__ = ["fit_samples", "survey"]
