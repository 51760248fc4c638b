"""What is particular to NUISANCE's flat trees: weights, placeholders and particle arrays."""

from collections.abc import Collection
from typing import Any

import numpy as np

from nfconstraint.neutrino.simulation.columns import HADRONS
from nfconstraint.neutrino.simulation.final_state import MAX_PARTICLE, Particles, describe
from nfconstraint.neutrino.simulation.kinematics import NUCLEON, along_beam

TREE = "FlatTree_VARS"
SIGNATURE = {"Enu_true", "ELep", "CosLep"}
FINAL = ("pdg", "E", "px", "py", "pz")
VERTEX, INITIAL = (tuple(f"{name}_{stage}" for name in FINAL) for stage in ("vert", "init"))
LEPTON = ("ELep", "CosLep", "Q2", "q0", "q3", "W")
PLACEHOLDER = -999
ENTRIES_IN_A_STEP = 50_000


def weight_formula(columns: Collection[str]) -> str:
    return "Weight * fScaleFactor" if "fScaleFactor" in columns else "Weight"


def kept(columns: Collection[str]) -> list[str]:
    """The branches that are read as they are, besides our own columns."""
    return [name for name in columns if name.startswith("flag") or name in ("tgt", "cc")]


def tidy(branches: dict[str, Any], rescale: bool) -> list[str]:
    """Replace what is no value, in place, and say what was done."""
    notes = []
    if "W" in branches:  # NaN where no nucleon at rest could have given the event
        branches["W"] = np.nan_to_num(branches["W"], nan=0.0)
    if rescale and "fScaleFactor" in branches:  # so that a weight is about one event
        notes.append(f"fScaleFactor is divided by its mean, {branches['fScaleFactor'].mean():.6g}.")
        branches["fScaleFactor"] = branches["fScaleFactor"] / branches["fScaleFactor"].mean()
    absent = 0
    for name in filter(branches.__contains__, LEPTON):
        placeholders = branches[name] < PLACEHOLDER
        branches[name] = np.where(placeholders, 0.0, branches[name])
        absent = max(absent, placeholders.sum())
    if absent:
        notes.append(f"{absent:,} events have no lepton: its momentum is taken as 0.")
    return notes


def hadron_columns(branches: Collection[str]) -> list[str]:
    """Those that the tree's particle arrays support."""
    if not set(FINAL) <= set(branches):
        return []
    return [name for name in HADRONS if name != "fsi_loss" or set(VERTEX) <= set(branches)]


def read_hadrons(tree: Any, branches: Collection[str]) -> dict[str, Any]:
    """E_miss and p_miss are computed, because their branches' units depend on the version."""
    names = [name for name in (*FINAL, *VERTEX, *INITIAL, "tgt", "Enu_true") if name in branches]
    parts = [_hadrons(own) for own in tree.iterate(names, step_size=ENTRIES_IN_A_STEP)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _hadrons(arrays: Any) -> dict[str, Any]:
    neutrino = along_beam(np.asarray(arrays["Enu_true"], float))
    if set(INITIAL) <= set(arrays.fields):
        initial = _particles(arrays, INITIAL)
        beam = initial.fastest(np.isin(abs(initial.pdg), (12, 14, 16)))[0]
        neutrino = np.where(beam[0] > 0, beam, neutrino)
    # A nucleus is 10LZZZAAAI. Without one, the remnant's recoil is left out.
    target = np.asarray(arrays["tgt"] if "tgt" in arrays.fields else 0)
    nucleons = target // 10 % 1000 * (target > MAX_PARTICLE)
    remnant = np.where(nucleons > 1, (nucleons - 1) * NUCLEON, np.inf)
    vertex = _particles(arrays, VERTEX) if set(VERTEX) <= set(arrays.fields) else None
    return describe(neutrino, _particles(arrays, FINAL), vertex, remnant)


def _particles(arrays: Any, names: tuple[str, ...]) -> Particles:
    import awkward

    pdg, *vector = (awkward.to_numpy(awkward.flatten(arrays[name])) for name in names)
    event = np.repeat(np.arange(len(arrays)), awkward.to_numpy(awkward.num(arrays[names[0]])))
    return Particles(len(arrays), event, pdg, np.array(vector, float))
