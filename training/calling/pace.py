"""How long the likelihood takes, and so when a call has hung."""

import math

PATIENCE = 30.0
"""A call has hung once it takes this many times the longest so far."""
LEAST_TIMEOUT, FIRST_TIMEOUT = 30.0, 3600.0
MEMORY = 0.95
"""What the earlier calls count for in the pace, after each new one."""


class Pace:
    def __init__(self) -> None:
        self._seconds = self._points = self._longest = self._largest = 0.0

    def observe(self, points: int, seconds: float) -> None:
        """One call."""
        self._longest, self._largest = max(self._longest, seconds), max(self._largest, points)
        self._seconds = MEMORY * self._seconds + seconds
        self._points = MEMORY * self._points + points

    @property
    def per_point(self) -> float:
        """Recently, in seconds."""
        return max(self._seconds / self._points, 1e-9) if self._points else math.inf

    def timeout(self, points: int) -> float:
        if not self._points:
            return FIRST_TIMEOUT
        return max(LEAST_TIMEOUT, PATIENCE * self._longest * max(1.0, points / self._largest))
