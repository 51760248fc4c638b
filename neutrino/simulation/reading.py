"""Events from a file or from arrays, under our names for the columns."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.files import PathLike
from nfconstraint.neutrino.simulation import nuisance
from nfconstraint.neutrino.simulation.columns import CODES, MUON_AND_ENERGY
from nfconstraint.neutrino.simulation.derived import (
    SPELLINGS,
    STANDARD,
    Recipe,
    Recipes,
    evaluator,
    with_derived,
)
from nfconstraint.neutrino.simulation.events import WEIGHT, Events, as_names, named_arrays
from nfconstraint.neutrino.simulation.sources import Source, array_source, open_source
from nfconstraint.parameters import as_floats, quote_names
from nfconstraint.training.readers.roles import named

AUTO = "auto"
"""As `weight`: the column that is plainly the weights, if there is one."""
PLAINLY_WEIGHT = "(event|evt|mc|total)?(weights?|wgts?|wght|wts?)"
PERHAPS_WEIGHT = r"\w*(weight|wgt|wght)\w*"


def read_events(
    path: PathLike,
    names: Iterable[str] | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    weight: str | None = AUTO,
    select: str | None = None,
    tree: str | None = None,
) -> Events:
    """The events in a ROOT tree, or in a CSV, text, Parquet, NumPy or HDF5 table.

    `names` are the columns to keep, by default all. `columns` says where some are found, as in
    `{"p_mu": "Pmu / 1000"}`. `weight` is a column or a formula, or None to ignore any weights.
    `select` is a condition such as `CCQE_NUMU`. `tree` picks one of several trees or HDF5 groups.
    """
    path = Path(path).expanduser()
    try:
        source = open_source(path, tree)
        events = _build(source, names, columns or {}, weight, select)
        if not events.total:
            raise InputError("every weight is 0" if len(events) else "there are no events")
    except InputError as error:
        cause = str(error).removesuffix(", or give --names")  # which only chains take
        raise InputError(cause if str(path) in cause else f"{path}: {cause}") from None
    return events


def as_events(events: Any, names: Iterable[str] | None = None) -> Events:
    """From `Events`, a file's path, named arrays, or a plain array whose columns are `names`."""
    names = None if names is None else as_names(names)
    if isinstance(events, str | os.PathLike):
        return read_events(events, names)
    if isinstance(events, Events):
        return with_derived(events, names or ()).only(names or events.names)
    if isinstance(events, list):
        events = as_floats(events, "the events")
    if names and isinstance(events, np.ndarray) and not events.dtype.names:
        if events.shape[1:] != (len(names),):
            raise InputError(
                f"the events have shape {events.shape}, but must have one row each, with the "
                f"columns {quote_names(names)}"
            )
        events = dict(zip(names, events.T, strict=True))
    return _build(array_source(named_arrays(events)), names, {}, AUTO, None)


def _build(
    source: Source,
    names: Iterable[str] | None,
    formulas: Mapping[str, str],
    weight: str | None,
    select: str | None,
) -> Events:
    recipes, weight = Recipes(source.columns, formulas), formulas.get(WEIGHT, weight)
    names = [] if names is None else as_names(names)
    weights, notes = _weights(source, recipes, weight, names)
    notes += source.notes
    names = names or _all_names(source, recipes, formulas, weights)
    wanted = recipes.require(name for name in names if name != WEIGHT)
    condition = None if select is None else recipes.formula(select, selection=True)
    recipes.check_formulas_used()
    steps = [*wanted.values(), *filter(None, [weights, condition])]
    raw = source.read(list(dict.fromkeys(name for step in steps for name in step.sources)))
    if source.is_flat_tree:
        notes += nuisance.tidy(raw, rescale=weight == AUTO)
    if condition:
        kept = evaluator(raw.__getitem__)(condition)
        if len(kept) and not kept.any():
            raise InputError(f"none of the {len(kept):,} events passes {select!r}")
        notes.append(f"Selected {kept.sum():,} of {len(kept):,} events: {select}.")
        raw = {name: values[kept] for name, values in raw.items()}
    values = evaluator(raw.__getitem__)
    made = {name: _typed(name, values(recipe)) for name, recipe in wanted.items()}
    return Events(made, values(weights) if weights else None, notes)


def _weights(
    source: Source, recipes: Recipes, weight: str | None, names: Collection[str]
) -> tuple[Recipe | None, list[str]]:
    """The weights' recipe and notes. A column in `names` is an observable, whatever its name."""
    rivals: list[str] = []
    if weight == AUTO and source.is_flat_tree and "Weight" in source.columns:
        weight = nuisance.weight_formula(source.columns)
    elif weight == AUTO:
        columns = [name for name in source.columns if name not in names or name == WEIGHT]
        certain = named(columns, PLAINLY_WEIGHT)
        possible = named(columns, PERHAPS_WEIGHT) + ["w"] * ("w" in columns)
        rivals = [name for name in possible if name not in certain]
        if len(certain) > 1 or (rivals and not certain):
            raise InputError(
                f"{quote_names(certain + rivals)} could be weights: say which column or formula is "
                "the weight, or that there is none"
            )
        weight = certain[0] if certain else None
    if weight is None:
        return None, []
    unused = f", and not {quote_names(rivals)}" if rivals else ""
    return recipes.formula(weight), [f"The weights are {weight!r}{unused}."]


def _all_names(
    source: Source, recipes: Recipes, formulas: Mapping[str, str], weights: Recipe | None
) -> list[str]:
    """The file's columns, under our names where they have one."""
    if source.is_flat_tree:
        known = [name for name in STANDARD if recipes.find(name)]
        return list(dict.fromkeys([*known, *nuisance.kept(source.columns), *formulas]))
    given = {name: recipe for name in [*SPELLINGS, *formulas] if (recipe := recipes.given(name))}
    used = {name for recipe in [*given.values(), weights] if recipe for name in recipe.sources}
    known = [name for name in SPELLINGS if name in given or name in MUON_AND_ENERGY]
    used |= {*source.unusable, *named(source.columns, PLAINLY_WEIGHT)}
    others = [name for name in source.columns if name not in used]
    ours = [name for name in known if recipes.find(name)]
    return list(dict.fromkeys([*ours, *formulas, *others]))


def _typed(name: str, values: Any) -> Any:
    """Files are read as floats, but codes are whole."""
    is_code = name in CODES and np.isfinite(values).all() and not (values % 1).any()
    return values.astype(np.int32) if is_code else values
