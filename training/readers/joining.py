"""From the tables in some files to one `Chain`."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names, suggestion
from nfconstraint.training.chain import Chain, Piece, Run, Values
from nfconstraint.training.likelihood import CONVENTIONS, FACTORS
from nfconstraint.training.readers.choices import Choices, Selection
from nfconstraint.training.readers.roles import PERHAPS_WEIGHT, RIVAL, named
from nfconstraint.training.readers.splitting import split
from nfconstraint.training.readers.table import Stream, Table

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
    claimed = {*selection.kept, *selection.refused}
    if both := claimed & {choices.weight, *given.values()}:
        raise InputError(f"{min(both)!r} is given a role, and so cannot be picked or dropped")
    for role, name in roles.items():
        if name in claimed:
            setattr(table, role, None)
    settled = claimed | {table.weight}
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
    one = ours.parameters
    other = theirs.parameters.subset(theirs.parameters.positions(one.names))
    differ = (one.lower != other.lower) | (one.upper != other.upper) | (one.period != other.period)
    if differ.any():
        raise InputError(f"{start}: they differ in the bounds or the period of {one.quote(differ)}")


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
        if stream.rows:
            yield Run(stream.label, stream.rows, read, stream.burn_in).with_burn_in(burn_in)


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
