"""Unbinned oscillation inference with a learned event density. The figures are in `.plots`."""

from nfconstraint.neutrino.oscillation.asimov import Asimov, Bias
from nfconstraint.neutrino.oscillation.component import Component
from nfconstraint.neutrino.oscillation.experiments import pseudo_experiment
from nfconstraint.neutrino.oscillation.grids import OffGridError
from nfconstraint.neutrino.oscillation.histogram import HistogramDensity
from nfconstraint.neutrino.oscillation.inference import posterior
from nfconstraint.neutrino.oscillation.likelihood import Likelihood
from nfconstraint.neutrino.oscillation.probability import Oscillation, two_flavour
from nfconstraint.neutrino.oscillation.profiling import profile_fit
from nfconstraint.neutrino.oscillation.review import review_fit
from nfconstraint.neutrino.oscillation.summary import Posterior

__all__ = [
    "Asimov",
    "Bias",
    "Component",
    "HistogramDensity",
    "Likelihood",
    "OffGridError",
    "Oscillation",
    "Posterior",
    "posterior",
    "profile_fit",
    "pseudo_experiment",
    "review_fit",
    "two_flavour",
]
