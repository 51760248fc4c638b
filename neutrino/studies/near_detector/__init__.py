"""The surrogate paper's study: a near detector's flow, beside MCMC and the post-fit Gaussian."""

from nfconstraint.neutrino.studies.near_detector.output import destinations, write
from nfconstraint.neutrino.studies.near_detector.study import PAPER, QUICK, Size, Study, run

__all__ = ["PAPER", "QUICK", "Size", "Study", "destinations", "run", "write"]
