"""The count of points that gave no value, and the decision that there are too many.

Unless it is NaN throughout a region, nothing is known of the likelihood at such a point, so it is
left out of the fit. Taking it for zero would dent the model there.
"""

import logging
import math
from collections import Counter, deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nfconstraint.arrays import Floats
from nfconstraint.errors import TrainingError
from nfconstraint.training.rows import Rows, Stage, Status, failed, unknown

MAX_FAILED_MASS = 0.1
"""The share of a model's own draws that may fail."""
MAX_FAILED_CALLS = 0.5
"""The same for all calls, of which many lie far out in the tails."""
WINDOWS = (50, 1000)
KEPT_POINTS = 10
_CAUSES = Status.NAN, Status.EXCEPTION, Status.CRASH, Status.TIMEOUT


class FailedPointsError(TrainingError):
    """The likelihood gives no value where it must."""

    def __init__(self, message: str, point: Floats | None = None) -> None:
        super().__init__(message)
        self.point = point
        """The first point that failed, in full."""


class Rate:
    """Raises the alarm when recent failures pass `share` by more than chance explains."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._recent: deque[bool] = deque(maxlen=max(WINDOWS))

    def excess(self, failures: NDArray[np.bool_]) -> str | None:
        self._recent.extend(failures.tolist())
        for window in WINDOWS if failures.any() else ():
            recent = list(self._recent)[-window:]
            allowed = self._share * len(recent)
            if sum(recent) > allowed + 3 * math.sqrt(allowed) + 5:
                return f"{sum(recent)} of the last {len(recent)}"
        return None


class Faults:
    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._points: list[list[float]] = []
        self._interrupted_points: list[list[float]] = []
        self._first: tuple[str, Floats] | None = None
        self._rank = 0

    def count(self, rows: Rows) -> None:
        lost = rows["status"] == Status.INTERRUPTED
        for kept, chosen in (self._points, failed(rows)), (self._interrupted_points, lost):
            self._counts.update(rows["status"][chosen].tolist())
            kept += rows["point"][chosen][: KEPT_POINTS - len(kept)].tolist()

    def explain(self, rows: Rows, messages: dict[int, str]) -> None:
        """Keep the first failure of the gravest kind, to quote in errors.

        One in the survey is the least grave, and one that leaves a later draw unknown the most.
        """
        later = rows["stage"] != Stage.SURVEY
        ranks = np.select([later & unknown(rows), later], [3, 2], 1) * failed(rows)
        if len(rows) and ranks[i := int(ranks.argmax())] > self._rank:
            self._first, self._rank = (messages[i], rows["point"][i].copy()), ranks[i]

    def error(self, reason: str) -> FailedPointsError:
        message, point = self._first or ("see the run folder's failures.log", None)
        return FailedPointsError(f"{reason}. The first failure: {message}", point)

    def too_many(self, which: str) -> FailedPointsError:
        return self.error(
            f"the likelihood failed at {which}. Where it is zero, give bounds or return an "
            "infinite cost"
        )

    def summary(self) -> str | None:
        parts = []
        if causes := [f"{n} {name}" for name, n in self._by_cause().items() if n]:
            total = sum(self._by_cause().values())
            parts.append(
                f"The likelihood failed at {total} points ({', '.join(causes)}), which were left "
                "out of the fit."
            )
        if region := self._counts[Status.NAN_REGION]:
            parts.append(f"ln L was NaN at {region} points in a region, where L is taken as zero.")
        if lost := self._counts[Status.INTERRUPTED]:
            parts.append(f"{lost} calls lost their worker and were made again.")
        if self._first:
            parts.append(f"One failure: {self._first[0].splitlines()[0]}.")
        return " ".join(parts) or None

    def warn(self, mass: float) -> None:
        """`mass` is the share of the finished model's own draws that failed."""
        unchecked = (
            f" The model has {mass:.1%} of its mass where the likelihood fails, and nothing checks "
            "it there. If the likelihood is zero there, give bounds or return an infinite cost."
        )
        logging.getLogger(__name__).warning("%s%s", self.summary(), unchecked if mass else "")

    def provenance(self) -> dict[str, Any]:
        if not self._counts:
            return {}
        return self._by_cause() | {
            "nan_region": self._counts[Status.NAN_REGION],
            "points": self._points,
            "interrupted": self._counts[Status.INTERRUPTED],
            "interrupted_points": self._interrupted_points,
        }

    def _by_cause(self) -> dict[str, int]:
        return {cause.name.lower(): self._counts[cause] for cause in _CAUSES}
