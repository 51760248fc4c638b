"""When two parameter names were probably meant to be one.

A parameter that a fit spells differently from the flow loses its constraint, with no sign of it in
the result. But names that differ by a number or a changed letter are mostly different parameters:
`flux_5` and `flux_6`, `JES` and `JER`, `staterror_SR[0]` and `staterror_CR[0]`.
"""

import re
from collections.abc import Iterable, Iterator

# Short names gain a letter at one end on purpose, as in JES and JESb.
LONG_NAME = 7
# With fewer letters than this, any letter makes another name.
SHORT_NAME = 4


def lookalikes(names: Iterable[str], others: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each pair that differs only in case, punctuation, an `alpha_` prefix, or by one slip."""
    by_numbers: dict[tuple[int, ...], list[tuple[str, str]]] = {}
    for other in others:
        letters, numbers = _skeleton(other)
        by_numbers.setdefault(numbers, []).append((other, letters))
    for name in names:
        letters, numbers = _skeleton(name)
        for other, other_letters in by_numbers.get(numbers, ()):
            if abs(len(letters) - len(other_letters)) < 2 and _is_slip(letters, other_letters):
                yield name, other


def _skeleton(name: str) -> tuple[str, tuple[int, ...]]:
    """The letters and the numbers, without case, punctuation or HistFactory's prefix."""
    bare = name.casefold().removeprefix("alpha_")
    return re.sub(r"[\W\d_]", "", bare), tuple(map(int, re.findall(r"\d+", bare)))


def _is_slip(one: str, other: str) -> bool:
    """Equal, or two letters swapped, or one left out or doubled."""
    short, long = sorted((one, other), key=len)
    size = len(long)
    if len(short) == size:
        swaps = (long[:i] + long[i + 1] + long[i] + long[i + 2 :] for i in range(size - 1))
        return short == long or (size > 2 and short in swaps)
    places = range(size) if size >= LONG_NAME else range(1, size - 1)
    return size >= SHORT_NAME and any(short == long[:i] + long[i + 1 :] for i in places)
