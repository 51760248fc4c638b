"""GetDist and CosmoMC chains: weight, -ln(posterior) and parameters, described by other files."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names
from nfconstraint.training.readers.layout import COMMENT, Layout, lines
from nfconstraint.training.readers.settings import is_true
from nfconstraint.training.readers.table import Table, reading, span
from nfconstraint.training.readers.text import read_text

# Files that Cobaya and GetDist keep beside the chains of the same root.
COMPANIONS = (
    ".updated.yaml", ".input.yaml", ".paramnames", ".ranges", ".properties.ini", ".checkpoint",
    ".progress",
)  # fmt: skip


def beside(chain: Path, ending: str) -> Path | None:
    """The file of `root.1.txt`, `root_1.txt` or `root.txt` that has this ending, in any case."""
    for root in (chain.stem, re.sub(r"[._]\d+$", "", chain.stem)):
        if found := _files(chain.parent, root, re.escape(ending)):
            return found[-1]  # lower case sorts last
    return None


def _files(folder: Path, root: str, ending: str) -> list[Path]:
    matches = re.compile(f"{re.escape(root)}(?i:{ending})").fullmatch
    return sorted(path for path in folder.iterdir() if matches(path.name) and path.is_file())


def chains_of(path: Path) -> list[Path]:
    """The chains that a companion file describes. Any other file stands for itself."""
    ending = next(filter(path.name.lower().endswith, COMPANIONS), None)
    if ending is None:
        return [path]
    root = path.name[: -len(ending)]
    if not (found := _files(path.parent, root, r"([._]\d+)?\.txt")):
        raise InputError(f"{path} describes chains, but there is no {root}.1.txt beside it")
    return found


def _words(path: Path | None) -> list[list[str]]:
    return [text.split() for _, text in lines(path) if not COMMENT.match(text)] if path else []


def read_getdist(layout: Layout, paramnames: Path) -> Table:
    listed = [words[0] for words in _words(paramnames)]
    if len(listed) + 2 != layout.width:
        raise InputError(
            f"{paramnames} has {len(listed)} names, but {layout.path} has {layout.width - 2} "
            "columns after the weight and the log-posterior"
        )
    names = ["weight", "minuslogpost", *(name.rstrip("*") for name in listed)]
    stated = [name.rstrip("*") for name in layout.header or ()][2:]
    if stated != names[2:] and sorted(stated) == sorted(names[2:]):
        raise InputError(
            f"{paramnames} and the header of {layout.path} order the names differently"
        )
    table = read_text(layout, names, "GetDist chain")
    table.weight, table.value, table.factor = "weight", "minuslogpost", -1.0
    table.set_aside((name.rstrip("*") for name in listed if name.endswith("*")), "derived")
    if not add_ranges(table):
        table.notes.append("There is no .ranges beside the chain, so its bounds are unknown.")
    words = _words(beside(layout.path, ".properties.ini"))
    properties = dict("".join(line).partition("=")[::2] for line in words)
    with reading(layout.path, "a GetDist chain"):
        refuse_tempered(layout.path, float(properties.get("temperature", 1)))
    if is_true(properties.get("burn_removed")):
        table.streams = [replace(stream, burn_in=0) for stream in table.streams]
    return table


def add_ranges(table: Table) -> bool:
    """Whether there is a `.ranges` file."""
    if (path := beside(table.path, ".ranges")) is None:
        return False
    for marked, *words in _words(path):
        name = marked.rstrip("*")
        try:
            lower, upper = (np.nan if word == "N" else float(word) for word in words[:2])
        except ValueError:
            raise InputError(f"{path}: {name!r} needs two bounds, each a number or N") from None
        if name not in table.columns:
            continue
        if lower == upper:
            table.set_aside([name], "fixed")
        table.bounds.setdefault(name, span(lower, upper))
        if words[2:] and (is_true(words[2]) or words[2].lower() == "periodic"):
            table.periodic.add(name)
    known = {*table.bounds, *table.unused, table.weight, table.value}
    if missing := [name for name in table.columns if name not in known]:
        table.notes.append(f"{path.name} gives no bounds for {quote_names(missing)}.")
    return True


def refuse_tempered(path: Path, temperature: float) -> None:
    if temperature != 1:
        raise InputError(
            f"{path} was sampled at temperature {temperature:g}, so it does not follow the "
            "posterior: reweight it to temperature 1 first"
        )
