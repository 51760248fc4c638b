"""How each column is found among a file's: by its name, by another spelling, or from others."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.neutrino.simulation import kinematics
from nfconstraint.neutrino.simulation.columns import (
    CODES,
    HADRONS,
    TRANSFERS,
    check_gev,
    check_units,
    check_values,
)
from nfconstraint.neutrino.simulation.events import WEIGHT, Events, missing
from nfconstraint.neutrino.simulation.expression import Expression, Lookup
from nfconstraint.parameters import quote_names, suggestion
from nfconstraint.training.readers.roles import named

_MUON = "(mu|μ|muon|lep|lepton)"
# Without case, spaces and punctuation. NUISANCE's branches are among them.
SPELLINGS = {
    "p_mu": f"p{_MUON}|{_MUON}(p|mom|momentum)",
    "theta_mu": f"(theta|θ){_MUON}|{_MUON}(theta|angle)",
    "E_nu": "(true)?(e(nu|ν)|(nu|neutrino)(e|energy))(true)?",
    "cos_theta_mu": f"cos(theta|θ)?{_MUON}|{_MUON}costheta",
    "E_mu": f"e{_MUON}|{_MUON}energy",
    "mode": "mode",
    "pdg_nu": "pdgnu",
    "pdg_lepton": "pdglep(ton)?",
}
KINEMATICS = ("p_mu", "theta_mu", "E_nu", "cos_theta_mu", *TRANSFERS)
STANDARD = (*KINEMATICS, *CODES, *HADRONS, "pauli")
UNIT = re.compile(r"(?i)[\W_]+(gev|mev|rad|deg)(ians|rees|/c)?\W*$")
UNITS = {"gev": 1.0, "mev": 1e-3, "rad": 1.0, "deg": np.pi / 180}


def _momentum(energy: Any, mass: Any) -> Any:
    # A lepton that is absent has no energy, and one at rest may be rounded below its mass.
    if np.any((energy > 0) & (energy < 0.999 * mass)):
        raise InputError(
            "some leptons have less energy than their mass: give 'p_mu' itself, or their kind as "
            "'pdg_lepton' ('PDGLep' in a NUISANCE flat tree)"
        )
    return np.sqrt(np.maximum(energy**2 - mass**2, 0))


def _neutrino(pdg_lepton: Any) -> Any:
    return pdg_lepton + np.sign(pdg_lepton) * (pdg_lepton % 2)


# A column, what it follows from, and how. The first rule that can be met is used.
RULES: list[tuple[str, tuple[str, ...], Callable[..., Any]]] = [
    ("p_mu", ("E_mu", "pdg_lepton"), lambda e, pdg: _momentum(e, kinematics.lepton_mass(pdg))),
    ("p_mu", ("E_mu",), lambda energy: _momentum(energy, kinematics.MUON)),
    ("E_mu", ("p_mu", "pdg_lepton"), lambda p, pdg: np.hypot(p, kinematics.lepton_mass(pdg))),
    ("E_mu", ("p_mu",), lambda p: np.hypot(p, kinematics.MUON)),
    ("theta_mu", ("cos_theta_mu",), lambda cosine: np.arccos(np.clip(cosine, -1, 1))),
    ("cos_theta_mu", ("theta_mu",), np.cos),
    # NUISANCE lists the fastest lepton, which can come from a decay and have the other sign.
    ("pdg_nu", ("Mode", "PDGLep"), lambda mode, pdg: np.copysign(_neutrino(pdg), mode)),
    ("pdg_nu", ("pdg_lepton",), _neutrino),
    ("q0", ("E_nu", "E_mu"), np.subtract),
    ("q3", ("E_nu", "p_mu", "cos_theta_mu"), kinematics.transfer),
    ("Q2", ("q0", "q3"), lambda q0, q3: q3**2 - q0**2),
    ("W", ("q0", "Q2"), kinematics.hadronic_mass),
    ("pauli", ("p_proton", "pdg_nu"), kinematics.pauli),
]


@dataclass(frozen=True, eq=False)
class Recipe:
    """One of a file's columns if it has no `parts`, and otherwise a function of other recipes."""

    name: str
    parts: tuple["Recipe", ...] = ()
    function: Callable[..., Any] = np.asarray

    @property
    def sources(self) -> list[str]:
        return [name for part in self.parts for name in part.sources] if self.parts else [self.name]


def evaluator(column: Lookup) -> Callable[[Recipe], Any]:
    """The function that gives a recipe's values from the file's columns, each computed once."""

    @cache
    def values(recipe: Recipe) -> Any:
        if not recipe.parts:
            return column(recipe.name)
        return recipe.function(*map(values, recipe.parts))

    return values


class Recipes:
    """Finds the recipe for a column in a file that has `columns`. The user's `formulas` win."""

    def __init__(self, columns: Collection[str], formulas: Mapping[str, str] | None = None) -> None:
        self._columns, self._formulas = columns, formulas or {}
        self._found: dict[str, Recipe] = {}
        # In a formula for a column, as in {"p_mu": "p_mu / 1000"}, names are the file's.
        self._plain = Recipes(columns) if formulas else self

    def evaluate(self, names: Iterable[str], column: Lookup) -> dict[str, Any]:
        values = evaluator(column)
        return {name: values(recipe) for name, recipe in self.require(names).items()}

    def require(self, names: Iterable[str]) -> dict[str, Recipe]:
        found = {name: self.find(name) for name in names}
        if absent := [name for name, recipe in found.items() if recipe is None]:
            raise missing(absent, self._columns, ": rename one, or say which is meant")
        return {name: recipe for name, recipe in found.items() if recipe}

    def formula(self, text: str, *, selection: bool = False) -> Recipe:
        """A column's name, or an expression of columns."""
        if text in self._columns and not selection:
            return Recipe(text)
        expression = Expression(text)
        parts = self.require(expression.names)

        def evaluate(*values: Any) -> Any:
            columns = dict(zip(parts, values, strict=True))
            if not selection:
                return expression(columns.get)
            check_units(columns)  # a cut such as p_mu < 5 would hide them
            return expression.mask(columns.get)

        return Recipe(text, tuple(parts.values()), evaluate)

    def check_formulas_used(self) -> None:
        """A formula under a misspelt name would leave the file's own column in its place."""
        known = [*self._found, *STANDARD, *SPELLINGS, WEIGHT]
        if unused := [name for name in self._formulas if name not in known]:
            raise InputError(
                f"a formula is given for {quote_names(unused)}, which is not among the columns "
                f"to read{suggestion(unused[0], known)}"
            )

    def find(self, name: str, trail: tuple[str, ...] = ()) -> Recipe | None:
        """`trail` holds what is being derived already, so that no rule goes round in a circle."""
        if name in self._found or name in trail:
            return self._found.get(name)
        if recipe := self.given(name) or self._derived(name, (*trail, name)):
            self._found[name] = recipe
        return recipe

    def given(self, name: str) -> Recipe | None:
        """The file's own column or the user's formula, and nothing derived from other columns."""
        if name in self._formulas:
            return self._plain.formula(self._formulas[name])
        if name in self._columns:
            return Recipe(name)
        found = [own for own in self._columns if _is_spelling(own, name)]
        if len(found) > 1:
            raise InputError(f"{name!r} could be any of {quote_names(found)}: say which is meant")
        if not found:
            return None
        unit = UNIT.search(found[0]) if name in SPELLINGS else None
        factor = UNITS[unit[1].lower()] if unit else 1
        return Recipe(name, (Recipe(found[0]),), lambda values: values * factor)

    def _derived(self, name: str, trail: tuple[str, ...]) -> Recipe | None:
        for target, inputs, function in RULES:
            if target == name:
                parts = [self.find(own, trail) for own in inputs]
                if all(parts):
                    return Recipe(name, tuple(filter(None, parts)), _checking(inputs, function))
        return None


def with_derived(events: Events, names: Iterable[str]) -> Events:
    """With those of `names` added that it lacks. They must follow from its other columns."""
    absent = [name for name in names if name not in events]
    return events.with_columns(**Recipes(events.names).evaluate(absent, events.__getitem__))


def completed(events: Events) -> Events:
    """With each standard column that follows from the others. Columns in MeV are refused."""
    events = with_derived(events, filter(Recipes(events.names).find, STANDARD))
    if "E_nu" in events:
        # More than a neutrino can give, with room for the masses of two nucleons.
        most = 2 * events["E_nu"] + 2
        for name in filter(events.__contains__, (*TRANSFERS, *HADRONS)):
            present = events[name] > 0
            check_gev(name, events[name][present], most[present])
    return events


def _checking(inputs: tuple[str, ...], function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrong units would not show in what is derived from them, such as a cosine."""

    def checked(*values: Any) -> Any:
        check_values(dict(zip(inputs, values, strict=True)))
        return function(*values)

    return checked


def _is_spelling(column: str, name: str) -> bool:
    if name in SPELLINGS:
        return bool(named([UNIT.sub("", column)], SPELLINGS[name]))
    # A lone w could be the weights as well as W.
    return column != "w" and column.lower().replace(" ", "_") == name.lower().replace(" ", "_")
