"""A far detector: predictions from a near-detector flow, and an oscillation fit three ways."""

from nfconstraint.neutrino.far.detector import FarDetector
from nfconstraint.neutrino.far.flux import predict_far_flux
from nfconstraint.neutrino.far.oscillation import OscillationPoint
from nfconstraint.neutrino.far.selection import far_events
from nfconstraint.neutrino.far.study import FarStudy, study_far_detector

__all__ = [
    "FarDetector",
    "FarStudy",
    "OscillationPoint",
    "far_events",
    "predict_far_flux",
    "study_far_detector",
]
