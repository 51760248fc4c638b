"""Any far-detector fit, with the near detector taken exactly, as a flow and as a Gaussian."""

from nfconstraint.neutrino.comparison.costs import poisson_chi2
from nfconstraint.neutrino.comparison.profiles import Measurement
from nfconstraint.neutrino.comparison.three_ways import Comparison, fit_three_ways

__all__ = ["Comparison", "Measurement", "fit_three_ways", "poisson_chi2"]
