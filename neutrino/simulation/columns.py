"""The columns that have a fixed meaning, and the values that they can hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nfconstraint.errors import InputError

MUON_AND_ENERGY = ("p_mu", "theta_mu", "E_nu")
CCQE_NUMU = "mode == 1 and pdg_lepton == 13"
"""The selection of charged-current quasi-elastic muon neutrinos."""

PIONS = 4
"""How many charged pions an event lists, the fastest first."""
HADRONS = (
    *("E_pions", "fsi_loss", "E_miss", "p_miss", "p_proton", "cos_proton"),
    *(f"{kind}_pion_{i + 1}" for kind in ("p", "cos") for i in range(PIONS)),
)
ENERGIES = ("E_nu", "E_mu", "p_mu")
TRANSFERS = ("q0", "q3", "Q2", "W")
CODES = ("mode", "pdg_nu", "pdg_lepton")

# No long-baseline sample has a median this high in GeV, and no muon sample one this low in MeV.
MAX_MEDIAN_GEV = 50.0
# Single precision puts π and 1 slightly beyond themselves.
ROUNDING = 1e-6


def check_values(columns: Mapping[str, Any]) -> None:
    check_units(columns)
    for name, values in columns.items():
        refuse(~np.isfinite(values), values, f"{name!r} must be a finite number")
        if name == "E_nu":
            refuse(values <= 0, values, f"{name!r} must be positive")
        elif name in ENERGIES:
            refuse(values < 0, values, f"{name!r} cannot be negative")
        elif name == "theta_mu":
            rule = f"{name!r} must be in radians, from 0 to π, and not a cosine or in degrees"
            refuse((values < 0) | (values > np.pi + ROUNDING), values, rule)
        elif name == "cos_theta_mu":
            check_cosine(name, values)


def check_units(columns: Mapping[str, Any]) -> None:
    """By the bulk of the values, so that a few placeholders do not decide."""
    for name, values in columns.items():
        if name in ENERGIES:
            check_gev(name, values)
        if name == "theta_mu" and 2 * np.count_nonzero(values > 2 * np.pi) > len(values):
            raise InputError(
                f"{name!r} has a median of {np.nanmedian(values):.4g}, so it seems to be in "
                "degrees, but must be in radians"
            )


def check_gev(name: str, values: Any, most: Any = MAX_MEDIAN_GEV) -> None:
    if 2 * np.count_nonzero(values > most) > len(values):
        unit, factor = ("eV²", "1e6") if name == "Q2" else ("eV", "1000")
        raise InputError(
            f"{name!r} has a median of {np.nanmedian(values):.4g}, so it seems to be in M{unit}, "
            f"but must be in G{unit}: divide it by {factor}"
        )


def check_cosine(name: str, values: Any) -> None:
    refuse(abs(values) > 1 + ROUNDING, values, f"{name!r} must lie between -1 and 1")


def refuse(wrong: Any, values: Any, rule: str) -> None:
    if wrong.any():
        first = int(np.argmax(wrong))
        raise InputError(
            f"{rule}, but is {values[first]:g} in event {first + 1:,} "
            f"({np.count_nonzero(wrong):,} such among {len(values):,} events)"
        )
