"""MaCh3 chains."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.training.readers.getdist import refuse_tempered
from nfconstraint.training.readers.roles import RIVAL
from nfconstraint.training.readers.root import Tree
from nfconstraint.training.readers.settings import is_true, number, parse_yaml, setting
from nfconstraint.training.readers.splitting import MAX_CHAINS
from nfconstraint.training.readers.table import Stream, Table

TREE = "posteriors"
OUT_OF_BOUNDS = 1234567890.0
USUAL_BURN_IN = 0.2
NOT_PARAMETERS = {
    r"LogL_.*|LogLProp|.*_Prop": "they belong to the proposed step",
    r"(?i)(re)?weight(_.*)?": RIVAL,
    r".*_PCA|.*_unsmeared": "the same parameters in another form",
    r"accProb|step|stepTime|DelayedStep|GlobalStepScale_.*": "the sampler's bookkeeping",
}


def read_mach3(path: Path, folder: Any) -> Table:
    tree = Tree(path, folder, TREE)
    described = _described(folder, set(tree.columns))
    names = {branch: setting(own, "Names", "FancyName") for branch, own in described.items()}
    taken = Counter([*names.values(), *(c for c in tree.columns if names.get(c) != c)])
    names = {
        branch: name if name and taken[name] == 1 else branch for branch, name in names.items()
    }
    table = tree.table("MaCh3 chain", names)
    table.value, table.factor, table.adjust = "LogL", -1.0, _adjust
    table.weight = "Weight" if "Weight" in table.columns else None
    for pattern, reason in NOT_PARAMETERS.items():
        others = (branch for branch in tree.columns if branch not in described)
        table.set_aside(filter(re.compile(pattern).fullmatch, others), reason)
    for branch, own in described.items():
        _add_bounds(table, names[branch], own)
    sampler = setting(_config(folder, "MaCh3_Config"), "General", "MCMC")
    if (temperature := number(setting(sampler, "AnnealTemp") or "-1")) > 0:
        refuse_tempered(path, temperature)
    stated = setting(sampler, "BurnInSteps")
    table.streams = list(_streams(table, tree, None if stated is None else number(stated)))
    return table


def _config(folder: Any, key: str) -> Any:
    if key not in folder:
        return None
    return parse_yaml("\n".join(map(str, folder[key].member("fLines"))))


def _described(folder: Any, branches: set[str]) -> dict[str, Any]:
    """Each branch's entry in the configuration, where exactly one claims it."""
    claims: dict[str, list[Any]] = {}
    for key in folder.keys(cycle=False, filter_classname="TMacro"):
        if not key.startswith("CovarianceFolder/Config_"):
            continue
        for i, entry in enumerate(setting(_config(folder, key), "Systematics") or ()):
            own = entry["Systematic"]
            names = [setting(own, "Names", kind) for kind in ("ParameterName", "FancyName")]
            for name in [*names, f"param_{i}", f"xsec_{i}"]:
                if name in branches:
                    claims.setdefault(name, []).append(own)
                    break
    return {branch: found[0] for branch, found in claims.items() if len(found) == 1}


def _add_bounds(table: Table, name: str, own: Any) -> None:
    circle = setting(own, "SpecialProposal", "CircularBounds")
    lower, upper = circle or setting(own, "ParameterBounds") or ("", "")
    table.bounds[name] = number(lower or "-inf"), number(upper or "inf")
    if circle:
        table.periodic.add(name)
    elif name == "delta_cp" and is_true(setting(own, "FlatPrior")):
        # Versions without CircularBounds wrap this one parameter, whatever its stated bounds.
        pieces = table.streams[0].read([table.columns.index(name)])
        lower, upper = table.bounds[name]
        if lower <= -np.pi and upper >= np.pi and all(abs(x).max() <= np.pi for x in pieces):
            table.bounds[name] = -np.pi, np.pi
            table.periodic.add(name)


def _adjust(weights: Floats, values: Floats) -> tuple[Floats, Floats]:
    """`Weight` changes the prior after the run, so `LogL` lacks it."""
    outside = values <= -OUT_OF_BOUNDS
    return weights * ~outside, values + np.log(np.where(weights > 0, weights, 1))


def _streams(table: Table, tree: Tree, burn_in: float | None) -> Iterator[Stream]:
    """Files merged with `hadd` hold one chain after another, and `step` starts anew for each."""
    starts, early = [0], [0]
    if "step" in table.columns:
        seen, previous = 0, -np.inf
        for piece in table.streams[0].read([table.columns.index("step")]):
            steps = piece[:, 0]
            restarts = np.flatnonzero(np.diff(steps, prepend=previous) < 0)
            first, *others = (int((s < (burn_in or 0)).sum()) for s in np.split(steps, restarts))
            starts += (seen + restarts).tolist()
            early[-1:] = [early[-1] + first, *others]
            seen, previous = seen + len(steps), steps[-1]
            if len(starts) > MAX_CHAINS:
                raise InputError(f"{table.path}: the steps are out of order, so it is no chain")
    else:
        early = [int(burn_in or 0)]
    for i, (start, stop) in enumerate(pairwise([*starts, tree.entries])):
        skipped = early[i]
        if burn_in is None or skipped >= stop - start:
            skipped = int(USUAL_BURN_IN * (stop - start))
            why = (
                "no burn-in"
                if burn_in is None
                else f"a burn-in of {burn_in:,.0f} steps, past its end"
            )
            table.notes.append(f"The chain states {why}, so MaCh3's usual 20% is taken.")
        label = f"{table.path}, chain {i + 1}" if len(starts) > 1 else str(table.path)
        yield Stream(label, stop - start, partial(tree.read, start, stop), skipped)
