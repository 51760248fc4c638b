"""Check a fit's names, limits and start values. Minuit accepts most mistakes without a word."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from iminuit import util
from iminuit.cost import Cost

from nfconstraint.adapters.lookalikes import lookalikes
from nfconstraint.errors import InputError
from nfconstraint.flow import Flow
from nfconstraint.parameters import as_floats, quote_names, suggestion

Limits = dict[str, tuple[float, float]]

MARGIN = 0.01


def off_limits(value: Any, error: Any, lower: Any, upper: Any) -> Any:
    """`value`, or a start near it if it is on a limit.

    Minuit's inner variable has no slope at a limit, so from there MIGRAD can report a valid minimum
    without ever having left.
    """
    margin = MARGIN * np.minimum(error, upper / 2 - lower / 2)
    return np.clip(value, lower + margin, upper - margin)


def overlap(name: str, first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[float, float]:
    """The range that two pairs of limits have in common. `None` is a missing end."""
    lower = max(-math.inf if end is None else end for end in (first[0], second[0]))
    upper = min(math.inf if end is None else end for end in (first[1], second[1]))
    if lower > upper:
        raise InputError(f"the limits of {name!r} conflict: {first} and {second} do not overlap")
    return lower, upper


def common_limits(terms: Iterable[Cost]) -> Limits:
    """The range that all terms allow. `CostSum` would keep only the first term's."""
    limits: Limits = {}
    for term in terms:
        for name, own in util.describe(term, annotations=True).items():
            limits[name] = overlap(name, limits.get(name, (None, None)), own or (None, None))
    return limits


def check_names(terms: Iterable[Cost], constrained: Collection[str], free: Iterable[str]) -> None:
    """Refuse a parameter that was probably meant to be constrained, unless it is in `free`."""
    used = dict.fromkeys(name for term in terms for name in util.describe(term))
    confirmed = [free] if isinstance(free, str) else list(free)
    for name in confirmed:
        if name in constrained:
            raise InputError(f"{name!r} cannot be free: the flow constrains it")
        if name not in used:
            raise InputError(f"the cost has no parameter {name!r}{suggestion(name, used)}")
    doubtful = [name for name in used if name not in constrained and name not in confirmed]
    check_spelling(doubtful, (name for name in constrained if name not in used))
    if doubtful and not any(name in constrained for name in used):
        raise InputError(
            f"the flow constrains none of the cost's parameters ({quote_names(used)}): it has "
            f"{quote_names(constrained)}. Rename them, or list them in free=[...]"
        )


def check_spelling(unconstrained: Iterable[str], unused: Iterable[str]) -> None:
    """`unused` are the flows' parameters that no other term has."""
    for name, meant in lookalikes(unconstrained, unused):
        raise InputError(
            f"the flow does not constrain {name!r}; did you mean {meant!r}? If it is a separate "
            f"parameter, use constraint.minuit(cost, free=[{name!r}])"
        )


def check_priors(flows: Sequence[Flow]) -> None:
    """Refuse flows that are known to contain a prior on the same parameter."""
    counts = Counter(name for flow in flows if flow.prior for name in flow.prior.names)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise InputError(
            f"more than one constraint contains a prior on {quote_names(twice)}, which their sum "
            "would count twice: make them one with flow.combine(other)"
        )


def start_values(
    limits: Limits,
    modes: Mapping[str, float],
    by_position: Mapping[str, float],
    by_name: Mapping[str, float],
) -> dict[str, float]:
    """Each parameter's start: as given, or else the nearest that its limits allow to the mode."""
    for name in by_name:
        if name not in limits:
            raise InputError(f"unknown parameter {name!r}{suggestion(name, limits)}")
        if name in by_position:
            raise InputError(f"{name!r} has two start values, by position and by name")
    given, start = {**by_position, **by_name}, {}
    for name, (lower, upper) in limits.items():
        if name in given:
            value = as_floats(given[name], f"the start of {name!r}")
            if value.ndim or math.isinf(value):
                raise InputError(f"the start of {name!r} must be one finite number")
            if not lower <= value <= upper:
                raise InputError(f"the start of {name!r}, {value}, is outside [{lower}, {upper}]")
            start[name] = float(value)
        elif name in modes:
            start[name] = min(max(modes[name], lower), upper)
        else:
            raise InputError(
                f"{name!r} is not in the flow and has no start value{suggestion(name, modes)}"
            )
    return start
