"""Write workers' answers into rows, and decide what a NaN means.

Throughout a region, as from the logarithm of a negative rate, it means that the likelihood is
zero. At a lone point it means nothing. A call at a neighbouring point tells the two apart.
"""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from nfconstraint.arrays import Floats
from nfconstraint.training.calling.answers import Answer
from nfconstraint.training.likelihood import Likelihood
from nfconstraint.training.rows import Rows, Stage, Status

NEIGHBOUR_CALLS = 40
"""After about this many, a NaN is taken for what most of them were."""

Messages = dict[int, str]
"""What went wrong, by row."""


class Filler:
    def __init__(self, likelihood: Likelihood) -> None:
        self.best_fit: Floats | None = None
        self._likelihood = likelihood
        self._verdicts: Counter[Status] = Counter()

    def towards(self, rows: Rows) -> Floats | None:
        """The direction in which to look for a NaN's neighbour, if one is wanted."""
        wanted = rows["stage"][0] == Stage.TRAINING and self._verdicts.total() < NEIGHBOUR_CALLS
        return self.best_fit if wanted else None

    def fill(
        self, rows: Rows, inside: NDArray[np.intp], answers: list[Answer]
    ) -> tuple[int, Messages]:
        """The answers are for the first of the rows `inside` the bounds. Gives their number."""
        rows["log_likelihood"], rows["status"], rows["calls"] = -np.inf, Status.OUTSIDE, 0
        if not answers:
            return 0, {}
        values = np.concatenate([answer.log_likelihood for answer in answers])
        done, messages = inside[: len(values)], {}
        rows["log_likelihood"][done], rows["status"][done] = values, Status.VALUE
        rows["calls"][done] = 1
        if slopes := [answer.gradient for answer in answers if answer.gradient is not None]:
            rows["gradient"][done] = np.concatenate(slopes)
        if len(holes := np.flatnonzero(np.isnan(values))):
            owners = [answer for answer in answers for _ in answer.log_likelihood]
            lone = iter([verdict for answer in answers for verdict in answer.lone])
            for i, answer in ((int(done[hole]), owners[hole]) for hole in holes):
                if answer.failure:
                    rows["status"][i], messages[i] = answer.failure
                    continue
                rows["status"][i] = self._meaning(rows[i], next(lone) if answer.lone else None)
                rows["calls"][i] += bool(answer.lone)
                messages[i] = f"ln L is NaN at {self._likelihood.describe(rows['point'][i])}"
        return len(values), messages

    def _meaning(self, row: np.void, lone: bool | None) -> Status:
        if lone is not None:
            self._verdicts[status := Status.NAN if lone else Status.NAN_REGION] += 1
            return status
        mostly_lone = self._verdicts[Status.NAN] > self._verdicts[Status.NAN_REGION]
        return Status.NAN if mostly_lone or row["stage"] == Stage.SURVEY else Status.NAN_REGION
