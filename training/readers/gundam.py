"""The output of GUNDAM's fitter: a chain, or a best fit with its covariance."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names
from nfconstraint.training.readers.root import Tree
from nfconstraint.training.readers.root_covariance import axis_labels, elements
from nfconstraint.training.readers.table import Matrix, Table, given_names, span

CHAIN = "FitterEngine/fit/MCMC"
PARAMETERS = "FitterEngine/fit/parameterSets"
POST_FIT = "FitterEngine/postFit"
# Its neighbour `postfitCovariance_TH2D` is in the eigenbasis of the prior.
COVARIANCE = POST_FIT + "/{}/hessian/postfitCovarianceOriginal_TH2D"
BEST_FIT = POST_FIT + "/parState_TNamed"
STATISTICS = POST_FIT + "/bestFitStats"


def read_gundam_chain(path: Path, folder: Any, key: str, names: Any) -> Table:
    tree = Tree(path, folder, key)
    if "Points" not in tree.branches:
        raise InputError(f"{path}: {key} has no branch 'Points' of one length")
    points, own = tree.branches["Points"], {}
    if PARAMETERS in folder:
        entry = folder[PARAMETERS].arrays(filter_name="parameter*", entry_stop=1)
        (own,) = entry.to_list()
    if names is None and "parameterName" in own:
        sets = np.repeat(own["parameterSetNames"], own["parameterSetCounts"])
        names = [
            f"{group}/{title}" for group, title in zip(sets, own["parameterName"], strict=True)
        ]
    names = given_names(names, len(points), path, "Points")
    tree.skipped.clear()
    table = tree.table("GUNDAM chain", dict(zip(points, names, strict=True)))
    table.value = "LogLikelihood" if "LogLikelihood" in table.columns else None
    parameters = set(names)
    table.set_aside((name for name in table.columns if name not in parameters), "")
    for i, name in enumerate(names if own else ()):
        table.bounds[name] = span(own["parameterMin"][i], own["parameterMax"][i])
        if not own["parameterEnabled"][i]:
            table.set_aside([name], "disabled")
    return table


def read_gundam_fit(path: Path, folder: Any) -> Matrix:
    step = next((name for name in ("Hesse", "Migrad") if COVARIANCE.format(name) in folder), None)
    if step is None or BEST_FIT not in folder:
        missing = BEST_FIT if step else COVARIANCE.format("Hesse")
        raise InputError(f"{path} is from GUNDAM but has no {missing}: did the fit finish?")
    if STATISTICS in folder and not folder[STATISTICS]["fitConverged"].array()[0]:
        raise InputError(f"{path}: GUNDAM reports that this fit did not converge")
    histogram = folder[COVARIANCE.format(step)]
    labels = axis_labels(histogram) or []
    state = folder[BEST_FIT]
    values = _best_fit(json.loads(state if isinstance(state, str) else state.member("fTitle")))
    keys = list(map(_key, labels))
    if missing_values := [
        label for label, key in zip(labels, keys, strict=True) if key not in values
    ]:
        raise InputError(f"{path} has no single best-fit value for {quote_names(missing_values)}")
    notes = ["GUNDAM's result holds no bounds: give those of the fit with --bounds."]
    if step != "Hesse":
        notes.append("HESSE was not run, so the covariance is MIGRAD's estimate.")
    return Matrix(
        path=path,
        format="GUNDAM fit",
        columns=labels,
        covariance=elements(histogram),
        central=np.array([values[key] for key in keys], dtype=float),
        name=COVARIANCE.format(step),
        notes=notes,
    )


def _best_fit(state: Any) -> dict[tuple[str, str], float]:
    pairs = [
        (
            (group["name"], own["name"])
            if own.get("name")
            else _key(f"{group['name']}/{own['title']}"),
            own["value"],
        )
        for group in state["parameterSetList"]
        for own in group["parameterValues"]
    ]
    counts = Counter(key for key, _ in pairs)
    return {key: value for key, value in pairs if counts[key] == 1}


def _key(label: str) -> tuple[str, str]:
    """`set/#3_name` is listed under its name, and a nameless `set/#3` under `#3`."""
    group, _, title = label.partition("/#")
    index, _, name = title.partition("_")
    return group, name or f"#{index}"
