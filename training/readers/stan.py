"""CmdStan's CSV."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.training.chain import Values
from nfconstraint.training.readers.layout import COMMENT, Layout, lines
from nfconstraint.training.readers.table import Table
from nfconstraint.training.readers.text import read_text

# What generated quantities are usually called.
GENERATED = re.compile(r"log_?lik\w*|lprior|y_?(hat|rep|tilde|new)|\w+_(rep|pred|sim|ppc)")


def is_stan(layout: Layout) -> bool:
    return "lp__" in map(str.lower, layout.header or ())


def read_stan(layout: Layout) -> Table:
    settings = dict(re.findall(r"(\w+) ?= ?([\w.]+)", "".join(reversed(layout.comments))))
    if (method := settings.get("method", "sample")) != "sample":
        raise InputError(
            f"{layout.path} comes from Stan's method {method!r}, which does not draw from the "
            "posterior: run it with method=sample"
        )
    table = read_text(layout, None, "CmdStan chain")
    table.value = next(name for name in table.columns if name.lower() == "lp__")
    table.values = Values.WITH_JACOBIAN
    table.chain = next((name for name in ("chain__", ".chain") if name in table.columns), None)
    table.log_weight = ".log_weight" if ".log_weight" in table.columns else None  # R's posterior
    own = [name for name in table.columns if name.endswith("__") or name.startswith(".")]
    table.set_aside(own, "the sampler's bookkeeping")
    if "save_warmup" in settings:
        table.streams = [replace(table.streams[0], burn_in=_warm_up(settings))]
    columns = [name for name in table.columns if name not in table.unused]
    variables = {key: list(names) for key, names in groupby(columns, _variable)}
    # Stan writes its own columns first. Once they have moved, so may the others have.
    in_order = table.value in own[:2] and table.columns[-len(columns) :] == columns
    sampled = _sampled(layout, table, list(variables.values())) if in_order else None
    for i, (key, names) in enumerate(variables.items()):
        if GENERATED.fullmatch(key.lower()) if sampled is None else i >= sampled:
            table.set_aside(names, "transformed parameters or generated quantities")
    if sampled is None:
        table.notes.append(
            "The file does not show where the parameters block ends: --drop any transformed "
            "parameters and generated quantities that are left."
        )
    return table


def _variable(column: str) -> str:
    return re.split(r"[.\[]", column)[0]


def _warm_up(settings: dict[str, str]) -> int:
    if settings["save_warmup"].lower() not in ("1", "true"):
        return 0
    steps = settings.get("num_warmup") or settings.get("warmup", "1000")
    return math.ceil(float(steps) / max(float(settings.get("thin", 1)), 1))


def _sampled(layout: Layout, table: Table, variables: list[list[str]]) -> int | None:
    """How many variables are in the parameters block, if the file shows it.

    That block comes first, and the mass matrix has a row for each of its degrees of freedom.
    """
    left = next(_mass_matrix_sizes(layout), 0)
    position = {name: i for i, name in enumerate(table.columns)}
    for count, names in enumerate(variables, 1):
        # A square matrix may be a correlation or a Cholesky factor, with fewer than it shows.
        if left <= 0 or re.search(r"[.\[,](\d+)[.,]\1\]?$", names[-1]):
            return None
        block = [[layout.number(row[position[name]]) for name in names] for row in layout.sample]
        values = np.array(block, dtype=float)
        # A simplex has one fewer, as has a vector that sums to zero.
        tied = len(names) > 1 and values.sum(axis=1).std() < 1e-3 * values.std(axis=0).max()
        left -= len(names) - int(tied)
        if left == 0:
            return count
    return None


def _mass_matrix_sizes(layout: Layout) -> Iterator[int]:
    comments = (text for _, text in lines(layout.path) if COMMENT.match(text))
    for text in comments:
        if "of inverse mass matrix" in text:
            yield len(re.findall(r"\d[\d.]*(?:[eE][-+]?\d+)?", next(comments, "")))
