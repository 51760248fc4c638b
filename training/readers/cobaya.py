"""Cobaya chains, with the `.updated.yaml` that tells sampled parameters from derived ones."""

from pathlib import Path
from typing import Any

from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names
from nfconstraint.training.readers import getdist
from nfconstraint.training.readers.layout import Layout
from nfconstraint.training.readers.settings import is_true, number, parse_yaml, setting
from nfconstraint.training.readers.table import Table, reading
from nfconstraint.training.readers.text import read_text


def is_cobaya(layout: Layout) -> bool:
    return {"weight", "minuslogpost"} <= set(layout.header or ())


def read_cobaya(layout: Layout) -> Table:
    table = read_text(layout, None, "Cobaya chain")
    table.weight, table.value, table.factor = "weight", "minuslogpost", -1.0
    terms = [name for name in table.columns if name.split("__")[0] in ("minuslogprior", "chi2")]
    table.set_aside(terms, "likelihood or prior terms")
    if path := getdist.beside(layout.path, ".updated.yaml"):
        with reading(path, "Cobaya's settings in UTF-8"):
            _describe(table, parse_yaml(path.read_text("utf-8-sig")), path)
        getdist.add_ranges(table)
    else:
        bounds = "" if getdist.add_ranges(table) else " and the bounds of its priors"
        table.notes.append(
            f"There is no .updated.yaml beside the chain, so its derived parameters{bounds} are "
            "unknown."
        )
    return table


def _describe(table: Table, settings: Any, path: Path) -> None:
    if temperature := setting(settings, "sampler", "mcmc", "temperature"):
        getdist.refuse_tempered(table.path, number(temperature))
    sampled = {name: own for name, own in settings["params"].items() if setting(own, "prior")}
    if missing := [name for name in sampled if name not in table.columns]:
        raise InputError(f"{path} samples {quote_names(missing)}, which {table.path} does not have")
    table.set_aside((name for name in table.columns if name not in sampled), "derived")
    for name, own in sampled.items():
        table.bounds[name] = _support(own["prior"])
        if is_true(setting(own, "periodic")):
            table.periodic.add(name)


def _support(prior: Any) -> tuple[float, float]:
    """A prior is a range, or the name and arguments of one of SciPy's distributions."""
    if isinstance(prior, list):
        prior = dict(zip(("min", "max"), prior, strict=True))
    name = prior.get("dist", "uniform")
    arguments = {key: number(value) for key, value in prior.items() if key != "dist"}
    if arguments.keys() & {"min", "max"}:
        lower, upper = (0.0, 1.0) if name == "uniform" else (number("-inf"), number("inf"))
        return arguments.get("min", lower), arguments.get("max", upper)
    from scipy import stats

    lower, upper = getattr(stats, name).support(**arguments)
    return float(lower), float(upper)
