"""From the tables in some files to one `Chain`."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names, suggestion
from nfconstraint.training.chain import Chain, Piece, Run, Values
from nfconstraint.training.readers.choices import Choices, Selection
from nfconstraint.training.readers.roles import PERHAPS_WEIGHT, RIVAL, named
from nfconstraint.training.readers.splitting import split
from nfconstraint.training.readers.table import Stream, Table

FACTORS = {"log_likelihood": 1.0, "nll": -1.0, "chi2": -0.5}
CONVENTIONS = {1.0: "ln L", -1.0: "-ln L", -0.5: "-2 ln L"}

Weigh = Callable[[Floats], Floats]


def join(tables: list[Table], choices: Choices) -> Chain:
    choices.refuse(["central"], "a chain")
    selections = [_select(table, choices) for table in tables]
    first = selections[0]
    notes: list[str] = []
    for table, selection in zip(tables, selections, strict=True):
        _check_alike(tables[0], first, table, selection)
        notes += [*_role_notes(table), *selection.notes]
    weigh = _weighing(tables)
    runs = [run for table in tables for run in _runs(table, first.kept, choices.burn_in, weigh)]
    table = tables[0]
    likely = named([name for name in table.columns if name not in first.refused], PERHAPS_WEIGHT)
    if likely and not (table.weight or table.log_weight):
        notes.append(f"Not taken as weights, unless --weight says so: {quote_names(likely)}.")
    return Chain(
        first.parameters,
        tuple(runs),
        Values.ABSENT if table.value is None else table.values,
        tuple(dict.fromkeys(notes)),
        tuple(map(first.new_name, first.dropped)),
        table.ensemble,
        f"{table.format}: {', '.join(table.path.name for table in tables)}",
    )


def _select(table: Table, choices: Choices) -> Selection:
    """Give columns the roles that the user names, and take away those picked or dropped."""
    if not sum(stream.rows for stream in table.streams):
        raise InputError(f"{table.path} holds no samples: its {table.format} is empty")
    given = {key: name for key in FACTORS if (name := getattr(choices, key)) is not None}
    if len(given) > 1:
        raise InputError("give only one of --log-likelihood, --nll and --chi2")
    replaced = [table.value if given else None, table.weight if choices.weight else None]
    table.set_aside(filter(None, replaced), "another column has its role")
    for key, name in given.items():
        table.value, table.factor = _column(table, name), FACTORS[key]
        table.values = Values.LOG_LIKELIHOOD
    if choices.weight is not None:
        table.weight, table.log_weight = _column(table, choices.weight), None
    roles = {role: getattr(table, role) for role in ("weight", "log_weight", "chain", "value")}
    table.unused |= {name: "" for name in roles.values() if name is not None}
    selection = Selection(table, choices)
    if choices.weight is not None and choices.weight in given.values():
        raise InputError(f"{choices.weight!r} cannot be both the weights and the log-likelihood")
    for name in {choices.weight, *given.values()} & {*selection.kept, *selection.refused}:
        raise InputError(f"{name!r} is given a role, and so cannot be picked or dropped")
    for role, name in roles.items():
        if name in selection.refused or name in selection.kept:
            setattr(table, role, None)
    settled = {table.weight, *selection.kept, *selection.refused}
    rivals = [name for name, why in table.unused.items() if why == RIVAL and name not in settled]
    if rivals and choices.weight is None:
        raise InputError(
            f"{table.path} {'has more' if table.weight else 'may have'} weights, in "
            f"{quote_names(rivals)}: choose with --weight, or leave them out with --drop"
        )
    return selection


def _column(table: Table, name: str) -> str:
    if name not in table.columns:
        raise InputError(f"{table.path} has no column {name!r}{suggestion(name, table.columns)}")
    return name


def _check_alike(first: Table, ours: Selection, table: Table, theirs: Selection) -> None:
    start = f"{first.path} and {table.path} are not chains of one fit"
    if odd := sorted(set(ours.kept) ^ set(theirs.kept)):
        raise InputError(f"{start}: only one has {quote_names(odd)}")
    if _role_notes(first) != _role_notes(table):
        raise InputError(f"{start}: they differ in their columns of weights or log-likelihood")
    one, other = (
        ours.parameters,
        theirs.parameters.subset(theirs.parameters.positions(ours.parameters.names)),
    )
    if (differ := (one.lower != other.lower) | (one.upper != other.upper)).any():
        raise InputError(f"{start}: they differ in the bounds of {one.quote(differ)}")


def _role_notes(table: Table) -> list[str]:
    meaning = CONVENTIONS[table.factor]
    if table.values is not Values.LOG_LIKELIHOOD:
        meaning = table.values.value
    notes = {
        table.weight: f"Weights: {table.weight!r}.",
        table.log_weight: f"Weights: the exponential of {table.log_weight!r}.",
        table.chain: f"Chains are told apart by {table.chain!r}.",
        table.value: f"Log-likelihood: {table.value!r} ({meaning}).",
    }
    return [note for name, note in notes.items() if name is not None]


def _weighing(tables: list[Table]) -> Weigh:
    """Logarithms are taken relative to the largest of all files, which may be parts of one run."""
    if tables[0].log_weight is None:
        return np.asarray
    tops = (
        np.max(piece, initial=-np.inf, where=np.isfinite(piece))
        for table in tables
        for stream in table.streams
        for piece in stream.read([table.columns.index(tables[0].log_weight)])
    )
    return partial(_relative, top=np.nan_to_num(max(tops)))


def _runs(table: Table, names: list[str], burn_in: float | None, weigh: Weigh) -> Iterator[Run]:
    position = {name: i for i, name in enumerate(table.columns)}
    extras = [table.weight or table.log_weight, table.value]
    wanted = [position[name] for name in [*names, *extras] if name is not None]
    streams = table.streams
    if table.chain is not None:
        streams = [
            part for whole in streams for part in split(whole, position[table.chain], wanted)
        ]
    for stream in streams:
        read = partial(_pieces, table, stream, wanted, len(names), weigh)
        skipped = stream.burn_in if burn_in is None else _rows_of(burn_in, stream)
        if stream.rows:
            yield Run(stream.label, stream.rows, read, skipped)


def _relative(logarithms: Floats, top: float) -> Floats:
    return np.exp(logarithms - top)


def _pieces(
    table: Table, stream: Stream, wanted: list[int], size: int, weigh: Weigh
) -> Iterator[Piece]:
    weighted = table.weight is not None or table.log_weight is not None
    for block in stream.read(wanted):
        weights = weigh(block[:, size]) if weighted else np.ones(len(block))
        values = None if table.value is None else table.factor * block[:, -1]
        if table.adjust and values is not None:
            weights, values = table.adjust(weights, values)
        yield Piece(np.ascontiguousarray(block[:, :size]), weights, values)


def _rows_of(burn_in: float, stream: Stream) -> int:
    if not (0 <= burn_in < 1 or (1 <= burn_in < math.inf and burn_in == int(burn_in))):
        raise InputError(f"the burn-in must be a fraction below 1 or whole rows, not {burn_in}")
    if burn_in >= max(stream.rows, 1):
        raise InputError(
            f"a burn-in of {burn_in:,.0f} leaves none of the {stream.rows:,} rows of {stream.label}"
        )
    return int(burn_in * stream.rows if burn_in < 1 else burn_in)
