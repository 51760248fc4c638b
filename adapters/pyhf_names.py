"""Matching a flow's names with a workspace's.

A parameter spelt differently on the two sides would keep its own constraint term and lose the
flow's, with no sign of it in the result.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from nfconstraint.adapters.pyhf_spec import Constraint
from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names, suggestion

# Short names differ by a letter on purpose: JES and JESb.
LONG_NAME = 7


def set_name(name: str) -> str:
    """The modifier that a parameter belongs to: `staterror_CR` for `staterror_CR[2]`."""
    return re.sub(r"\[\d+\]$", "", name)


def _skeleton(name: str) -> tuple[str, tuple[int, ...]]:
    """The letters and the numbers, without case, punctuation or HistFactory's prefix."""
    bare = name.casefold().removeprefix("alpha_")
    return re.sub(r"[\W\d_]", "", bare), tuple(map(int, re.findall(r"\d+", bare)))


def _is_slip(one: str, other: str) -> bool:
    """Equal, or two letters swapped, or one left out. Not one changed, as in JES and JER."""
    short, long = sorted((one, other), key=len)
    swapped = (long[:i] + long[i + 1] + long[i] + long[i + 2 :] for i in range(len(long) - 1))
    shortened = (long[:i] + long[i + 1 :] for i in range(len(long)) if len(long) >= LONG_NAME)
    return short == long or short in (swapped if len(short) == len(long) else shortened)


def _lookalikes(names: Iterable[str], others: Iterable[str]) -> list[tuple[str, str]]:
    by_numbers: dict[tuple[int, ...], list[tuple[str, str]]] = {}
    for other in others:
        letters, numbers = _skeleton(other)
        by_numbers.setdefault(numbers, []).append((other, letters))
    return [
        (name, other)
        for name in names
        for letters, numbers in [_skeleton(name)]
        for other, other_letters in by_numbers.get(numbers, ())
        if abs(len(letters) - len(other_letters)) < 2 and _is_slip(letters, other_letters)
    ]


def check_links(constraint: Constraint, own: Collection[str], covered: Collection[str]) -> None:
    """`own` are the parameters of the workspace's other modifiers; `covered`, those of any flow."""
    label = f"the constraint {constraint.name!r}"
    unmatched = [name for name in constraint.flow.names if name not in own]
    sets = set(map(set_name, own))
    for name in unmatched:
        if set_name(name) in sets:
            members = [other for other in own if set_name(other) == set_name(name)]
            raise InputError(
                f"{label} has {name!r}, but the workspace's parameters of that modifier are "
                f"{quote_names(members)}"
            )
    free = [name for name in own if name not in covered]
    for name, other in _lookalikes((n for n in unmatched if n not in constraint.distinct), free):
        raise InputError(
            f"{label} has {name!r} and the workspace has {other!r}: did you mean the same "
            f"parameter? If so, rename one; if not, list {name!r} under 'distinct' in the modifier"
        )
    if len(unmatched) == len(constraint.flow.names) and not constraint.bin_weights:
        hints = ((name, suggestion(name, free)) for name in unmatched)
        hint = next((f" (for {name!r}{text[1:]})" for name, text in hints if text), "")
        raise InputError(
            f"{label} would have no effect: it has no 'bins', and the workspace has none of its "
            f"parameters {quote_names(unmatched)}{hint}"
        )


def check_settings(
    settings: Mapping[str, Mapping[str, Any]], sets: Collection[str], covered: Collection[str]
) -> None:
    """pyhf ignores a measurement's settings for a name that no modifier has."""
    unused = [name for name in settings if name not in sets]
    for name, meant in _lookalikes(unused, covered):
        raise InputError(
            f"the measurement sets unknown parameter {name!r}; did you mean {meant!r}?"
        )
    for name in unused:
        members = [other for other in covered if name in (other, set_name(other))]
        if members and (settings[name].get("fixed") or name in members):
            raise InputError(
                f"the measurement's settings for {name!r} would be ignored: give those of a "
                "modifier under its name, and those of a flow-only parameter under its full name"
            )
