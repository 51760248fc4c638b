"""The density of simulated events, learned by a spline flow. The figures are in `plots`."""

from nfconstraint.neutrino.density.event_density import EventDensity, as_density, load_density
from nfconstraint.neutrino.density.goodness import GoodnessOfFit, goodness_of_fit
from nfconstraint.neutrino.density.pipeline import fit_density
from nfconstraint.neutrino.density.varying import vary

__all__ = [
    "EventDensity",
    "GoodnessOfFit",
    "as_density",
    "fit_density",
    "goodness_of_fit",
    "load_density",
    "vary",
]
