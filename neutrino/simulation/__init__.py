"""Neutrino events: the table, its files, fluxes, simplified generators and oscillation."""

from nfconstraint.neutrino.simulation.columns import CCQE_NUMU, MUON_AND_ENERGY, PIONS
from nfconstraint.neutrino.simulation.events import Events, concatenate
from nfconstraint.neutrino.simulation.flux import Flux, FluxRelease
from nfconstraint.neutrino.simulation.interactions import generate_interactions
from nfconstraint.neutrino.simulation.quasi_elastic import REWEIGHTING, QuasiElastic
from nfconstraint.neutrino.simulation.reading import AUTO, as_events, read_events
from nfconstraint.neutrino.simulation.survival import (
    T2K_BASELINE,
    oscillation_phase,
    survival_probability,
)
from nfconstraint.neutrino.simulation.t2k_files import read_t2k_flux
from nfconstraint.neutrino.simulation.t2k_like import t2k_like_flux, t2k_like_release
from nfconstraint.neutrino.simulation.writing import write_events

__all__ = [
    "AUTO",
    "CCQE_NUMU",
    "MUON_AND_ENERGY",
    "PIONS",
    "REWEIGHTING",
    "T2K_BASELINE",
    "Events",
    "Flux",
    "FluxRelease",
    "QuasiElastic",
    "as_events",
    "concatenate",
    "generate_interactions",
    "oscillation_phase",
    "read_events",
    "read_t2k_flux",
    "survival_probability",
    "t2k_like_flux",
    "t2k_like_release",
    "write_events",
]
