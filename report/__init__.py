"""The evidence on a model: beside its likelihood, a reference chain and the post-fit Gaussian."""

from nfconstraint.report.chains import MarkovChain, flow_metropolis, metropolis
from nfconstraint.report.pipeline import validate
from nfconstraint.report.predictions import Observable
from nfconstraint.report.result import Report

__all__ = ["MarkovChain", "Observable", "Report", "flow_metropolis", "metropolis", "validate"]
