"""Check a fit's names, limits and start values. Minuit accepts most mistakes without a word."""

import difflib
import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from iminuit import util
from iminuit.cost import Cost

from nfconstraint.errors import InputError
from nfconstraint.parameters import as_floats, quote_names, suggestion

Limits = dict[str, tuple[float, float]]

# The least `difflib` ratio of a misspelling: one dropped letter in `flux0`, but not `mu` for `muz`.
ALIKE = 0.85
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
    unused = {_plain(name): name for name in constrained if name not in used}
    for name in doubtful:
        # Another number makes another parameter, as in `flux_5` and `flux_6`.
        candidates = [plain for plain in unused if _numbers(unused[plain]) == _numbers(name)]
        if close := difflib.get_close_matches(_plain(name), candidates, n=1, cutoff=ALIKE):
            raise InputError(
                f"the flow does not constrain {name!r}; did you mean {unused[close[0]]!r}? "
                f"If it is a separate parameter, pass free=[{name!r}]"
            )
    if doubtful and not any(name in constrained for name in used):
        raise InputError(
            f"the flow constrains none of the cost's parameters ({quote_names(used)}): it has "
            f"{quote_names(constrained)}. Rename them, or list them in free=[...]"
        )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]|(?<!\d)0+(?=\d)", "", name.lower())


def _numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]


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
