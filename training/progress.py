"""What a waiting user sees: the stage, the calls, the running rESS and the time left."""

import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LOG_INTERVAL = 15.0


class Display:
    """A live bar on a terminal or in a notebook, and a line now and then in a log."""

    def __init__(self, enabled: bool, budget: int) -> None:
        self._console = Console(stderr=True, quiet=not enabled, markup=False, highlight=False)
        live = enabled and (self._console.is_terminal or self._console.is_jupyter)
        columns = TextColumn("{task.description}"), BarColumn(20), TextColumn("{task.fields[text]}")
        self._bar = Progress(*columns, console=self._console, disable=not live, transient=True)
        self._task = self._bar.add_task("", total=None, text="")
        self._live, self._budget, self._calls = live, budget, 0
        self._stage, self._fraction, self._logged = "", 0.0, 0.0
        self._ress: float | None = None
        self._pace_from: tuple[float, float] | None = None

    def __enter__(self) -> "Display":
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def stage(self, name: str) -> None:
        self._stage, self._fraction, self._pace_from, self._logged = name, 0.0, None, -LOG_INTERVAL
        self._show()

    def calls(self, count: int) -> None:
        self._calls = count
        self._show()

    def training(self, fraction: float, ress: float | None) -> None:
        # The first report comes after compilation, which says nothing about the pace.
        self._pace_from = self._pace_from or (time.monotonic(), fraction)
        self._fraction, self._ress = fraction, ress
        self._show()

    def _show(self) -> None:
        now = time.monotonic()
        parts = [f"{self._calls:,} of at most {self._budget:,} calls"] if self._budget else []
        if self._ress is not None:
            parts.append(f"rESS {self._ress:.1%}")
        if self._pace_from and self._fraction > self._pace_from[1]:
            since, begun = self._pace_from
            left = round((now - since) * (1 - self._fraction) / (self._fraction - begun))
            parts.append(f"{left // 60}:{left % 60:02} left")
        text = ", ".join(parts)
        if self._live:
            self._bar.update(
                self._task, description=self._stage, total=1, completed=self._fraction, text=text
            )
        elif now - self._logged >= LOG_INTERVAL:
            self._console.print(": ".join(filter(None, [self._stage, text])), soft_wrap=True)
            self._logged = now
