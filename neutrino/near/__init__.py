"""The surrogate paper's near detector, as parts that take any events."""

from nfconstraint.neutrino.near.binning import Binning
from nfconstraint.neutrino.near.detector import SAMPLES, Detector
from nfconstraint.neutrino.near.dials import DIALS, Dial
from nfconstraint.neutrino.near.flux import FluxParameters
from nfconstraint.neutrino.near.histogram import Histogram
from nfconstraint.neutrino.near.likelihood import NearDetector
from nfconstraint.neutrino.near.systematics import Systematics

__all__ = [
    "DIALS",
    "SAMPLES",
    "Binning",
    "Detector",
    "Dial",
    "FluxParameters",
    "Histogram",
    "NearDetector",
    "Systematics",
]
