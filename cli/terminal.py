"""Plain output. Text from a user's file is never markup, and is never cut short or wrapped."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager


def printable(text: str) -> str:
    """`text` with the characters that would steer a terminal spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_columns(rows: Iterable[Sequence[str]], indent: int = 0) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(" " * indent + "  ".join(map(str.ljust, row, widths)).rstrip())


@contextmanager
def progress_bar(label: str, total: int | None = None) -> Iterator[Callable[[int], None] | None]:
    """A bar on standard error, if that is a terminal, and a function that advances it.

    Without a total, it shows only that the step is running, and for how long.
    """
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), *([] if total else [TimeElapsedColumn()])
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(label, total=total)
        yield lambda done: progress.advance(task, done)
