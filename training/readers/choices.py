"""What the user asks of a file: which parameters, under which names, within which bounds."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.parameters import Parameters, quote_names, suggestion
from nfconstraint.training.readers.table import Contents

MAX_WILDCARDS = 4


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The options of `read`, `read_chain` and `read_covariance`.

    A pattern is a name, the name of an array such as `theta`, or text with `*` and `?`.

    Attributes:
        pick: Patterns of the only parameters to keep, in this order.
        drop: Patterns of columns to leave out.
        rename: From a pattern to a new name, whose `*` stand for what the pattern's matched.
        bounds: From a pattern to `(lower, upper)`. None keeps the file's bound.
        periodic: Patterns of parameters whose bounds are the two ends of one period.
        names: Names for the columns of a file that has none.
        object: The tree, matrix, group or array to read, if the file has several.
        weight: A chain's column of weights.
        log_likelihood, nll, chi2: A chain's column of ln L, -ln L or -2 ln L.
        burn_in: The rows to skip in each chain, or below 1 their fraction.
        central: A covariance's central values: one number, a list, numbers by pattern, or the
            name of the vector in the file that holds them.
    """

    pick: Sequence[str] = ()
    drop: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    bounds: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)
    periodic: Sequence[str] = ()
    names: Sequence[str] | None = None
    object: str | None = None
    weight: str | None = None
    log_likelihood: str | None = None
    nll: str | None = None
    chi2: str | None = None
    burn_in: float | None = None
    central: float | Sequence[float] | Mapping[str, float] | str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.names, str | set | frozenset):
            raise InputError(f"names must be a list, in the columns' order, not {self.names!r:.80}")
        if self.names is not None:
            object.__setattr__(self, "names", list(map(str, self.names)))

    def refuse(self, options: Iterable[str], what: str) -> None:
        for option in options:
            if getattr(self, option) is not None:
                raise InputError(f"--{option.replace('_', '-')} does not apply to {what}")


class Selection:
    """The choices applied to one file.

    `kept` are the parameters, `refused` the columns that `drop` matches, and `dropped` those that
    would have been parameters but for `pick` and `drop`. All three have the file's own names;
    `parameters` has the new ones.
    """

    def __init__(self, contents: Contents, choices: Choices) -> None:
        self._contents = contents
        self._usual = [name for name in contents.columns if name not in contents.unused]
        self._renamed: dict[str, str] = {}
        self.refused = set(self._matching_any(choices.drop))
        picked = self._matching_any(choices.pick) or self._usual
        self.kept = [name for name in picked if name not in self.refused]
        if not self.kept:
            raise InputError(f"no parameter of {contents.path} is left. {' '.join(self._aside())}")
        kept = set(self.kept)
        self.dropped = [name for name in self._usual if name not in kept]
        self._renamed = {
            old: _substitute(pattern, new, old)
            for pattern, new in choices.rename.items()
            for old in self.matching(pattern)
        }
        self.parameters = self._parameters(choices)

    def new_name(self, name: str) -> str:
        return self._renamed.get(name, name)

    def matching(self, pattern: str) -> list[str]:
        """Wildcards reach the columns that were set aside only if they match no parameter."""
        columns = self._contents.columns
        if pattern in columns:
            return [pattern]
        matches = _compiled(pattern).fullmatch
        found = (
            list(filter(matches, self._usual))
            or list(filter(matches, columns))
            or [old for old, new in self._renamed.items() if matches(new)]
        )
        if found:
            return found
        if "," in pattern and all(parts := [part.strip() for part in pattern.split(",")]):
            return self._matching_any(parts)
        hint = suggestion(pattern, columns) or f"; it has {quote_names(columns)}"
        raise InputError(f"nothing in {self._contents.path} matches {pattern!r}{hint}")

    def _matching_any(self, patterns: Sequence[str]) -> list[str]:
        listed = [patterns] if isinstance(patterns, str) else patterns
        return list(dict.fromkeys(name for pattern in listed for name in self.matching(pattern)))

    def _parameters(self, choices: Choices) -> Parameters:
        unbounded = (-np.inf, np.inf)
        ends = {name: self._contents.bounds.get(name, unbounded) for name in self.kept}
        for pattern, pair in choices.bounds.items():
            if np.shape(np.array(pair, dtype=object)) != (2,):
                raise InputError(f"the bounds of {pattern!r} must be (lower, upper), not {pair!r}")
            for name in ends.keys() & self.matching(pattern):
                lower, upper = (
                    own if given is None else given
                    for own, given in zip(ends[name], pair, strict=True)
                )
                ends[name] = lower, upper
        angles = self._contents.periodic | set(self._matching_any(choices.periodic))
        periodic = [self.new_name(name) for name in self.kept if name in angles]
        lowers, uppers = zip(*ends.values(), strict=True)
        return Parameters(map(self.new_name, self.kept), lowers, uppers, periodic)

    def _aside(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        kept = set(self.kept)
        for name, reason in self._contents.unused.items():
            if reason and name not in kept:
                by_reason.setdefault(reason, []).append(name)
        return [f"Left out, as {why}: {quote_names(names)}." for why, names in by_reason.items()]

    @property
    def notes(self) -> list[str]:
        asked = [f"Left out, as asked: {quote_names(self.dropped)}."] if self.dropped else []
        return [*self._contents.notes, *self._aside(), *asked]


def _compiled(pattern: str) -> re.Pattern[str]:
    """Brackets are common in names, so unlike a shell's they stand for themselves."""
    if pattern.count("*") > MAX_WILDCARDS:
        raise InputError(f"a pattern may hold at most {MAX_WILDCARDS} '*', unlike {pattern!r}")
    text = re.escape(pattern).replace(r"\*", "(.*)").replace(r"\?", ".")
    return re.compile(text + r"(?P<index>\[.*\]|(?:\.\d+)+)?")


def _substitute(pattern: str, new: str, old: str) -> str:
    match = _compiled(pattern).fullmatch(old)
    if match is None or pattern == old:
        return new
    *stars, index = match.groups("")
    first, *rest = new.split("*")
    if len(rest) > len(stars):
        raise InputError(f"the new name {new!r} has more '*' than the pattern {pattern!r}")
    return first + "".join(star + text for star, text in zip(stars, rest, strict=False)) + index
