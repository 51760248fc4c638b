"""Matching a flow's names with a workspace's."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from nfconstraint.adapters.lookalikes import lookalikes
from nfconstraint.adapters.pyhf.specification import Constraint
from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names, suggestion


def set_name(name: str) -> str:
    """The modifier that a parameter belongs to: `staterror_CR` for `staterror_CR[2]`."""
    return re.sub(r"\[\d+\]$", "", name)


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
    for name, other in lookalikes((n for n in unmatched if n not in constraint.distinct), free):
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
    for name, meant in lookalikes(unused, covered):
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
