"""Quasi-elastic scattering of a muon neutrino off a free nucleon, with dipole form factors."""

import math
from typing import Any

from nfconstraint.arrays import Array, Floats
from nfconstraint.neutrino.simulation.kinematics import MUON, NUCLEON, PION

AXIAL_COUPLING, VECTOR_MASS, MAGNETIC_MOMENT = 1.2723, 0.843, 4.7059
# (G_F cos θ_C ħc)², in 1e-38 cm² per GeV².
STRENGTH = (1.1663788e-5 * 0.9737) ** 2 * 3.893794e10


def axial_form_factor(q2: Array, axial_mass: Array) -> Array:
    return AXIAL_COUPLING / (1 + q2 / axial_mass**2) ** 2


def axial_terms(energy: Floats, q2: Floats, antineutrino: bool) -> tuple[Floats, Floats, Floats]:
    """dσ/dQ² as a polynomial in the axial form factor: its constant, linear and square terms."""
    tau, lepton = q2 / (4 * NUCLEON**2), MUON**2 / (4 * NUCLEON**2)
    dipole = 1 / ((1 + q2 / VECTOR_MASS**2) ** 2 * (1 + tau))
    dirac, pauli = (1 + MAGNETIC_MOMENT * tau) * dipole, (MAGNETIC_MOMENT - 1) * dipole
    magnetic = dirac + pauli
    pseudoscalar = 2 * NUCLEON**2 / (PION**2 + q2)  # over the axial form factor
    forward = energy / NUCLEON - tau - lepton  # (s - u) / 4M²
    electric = dirac**2 + tau * pauli**2
    vector = (2 * tau - lepton) * magnetic**2 - (1 + tau) * electric
    axial = 1 + tau - lepton * (1 + 4 * pseudoscalar * (1 - tau * pseudoscalar))
    scale = STRENGTH * NUCLEON**2 / (2 * math.pi * energy**2)
    return (
        scale * ((tau + lepton) * vector + forward**2 * electric),
        scale * (-4 if antineutrino else 4) * tau * forward * magnetic,
        scale * ((tau + lepton) * axial + forward**2),
    )


def cross_section(terms: Any, q2: Array, axial_mass: Array) -> Array:
    """dσ/dQ² in 1e-38 cm² per GeV², from `axial_terms`."""
    axial = axial_form_factor(q2, axial_mass)
    return terms[0] + axial * (terms[1] + axial * terms[2])
