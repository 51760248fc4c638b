"""The oscillation paper's study, from our own measurements, with systematics added."""

from nfconstraint.neutrino.studies.oscillation.bias import bias_table
from nfconstraint.neutrino.studies.oscillation.experiments import coverage, ten_experiments
from nfconstraint.neutrino.studies.oscillation.learning import density_checks, learn, recovery
from nfconstraint.neutrino.studies.oscillation.section import Section
from nfconstraint.neutrino.studies.oscillation.settings import PAPER, QUICK, Study
from nfconstraint.neutrino.studies.oscillation.systematics import three_levels

__all__ = [
    "PAPER",
    "QUICK",
    "Section",
    "Study",
    "bias_table",
    "coverage",
    "density_checks",
    "learn",
    "recovery",
    "ten_experiments",
    "three_levels",
]
