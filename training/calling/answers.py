"""What a worker is asked, and what it reports."""

import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.training.likelihood import Likelihood, LikelihoodRaisedError
from nfconstraint.training.rows import Status
from nfconstraint.training.sources.program import ProgramEndedError

NEIGHBOUR_STEP = 0.02
"""The neighbour of a NaN lies this share of the way to `Task.towards`."""


class Task(NamedTuple):
    points: Floats
    """Inside the bounds."""
    gradients: bool
    timeout: float
    """The seconds that one call may take."""
    towards: Floats | None = None
    """If given, a point that is NaN is tried again a little nearer to this one."""


class Errand(NamedTuple):
    """Work that does not call the likelihood."""

    function: Callable[[], Any]
    timeout: float


class Failure(NamedTuple):
    status: Status
    message: str


class Answer(NamedTuple):
    """The outcome of one call: of one point, or of many if the function is vectorized."""

    log_likelihood: Floats
    gradient: Floats | None
    seconds: float
    failure: Failure | None = None
    lone: tuple[bool, ...] = ()
    """For each NaN, if `towards` was given: whether its neighbour had a value."""


class Identity(NamedTuple):
    """Tells whether two workers loaded the same likelihood."""

    names_checksum: int
    log_likelihood: float
    """At the start."""


@dataclass
class Report:
    answers: list[Answer] = field(default_factory=list)
    """For the task's first points, in order."""
    loss: Failure | None = None
    """Why the worker was lost in the call after those."""
    identity: Identity | None = None
    result: Any = None
    """Of an errand."""

    def add(self, item: Any) -> None:
        if not isinstance(item, Answer):
            self.result = item
        elif item.failure and item.failure.status == Status.CRASH:
            self.loss = item.failure
        else:
            self.answers.append(item)


def answer(likelihood: Likelihood, task: Task | Errand) -> Iterator[Any]:
    """Each call's outcome as soon as it is known. A crash is the last."""
    if isinstance(task, Errand):
        yield task.function()
        return
    if likelihood.vectorized and len(task.points) > 1:
        whole = _attempt(likelihood, task.points, task)
        if whole.failure is None:  # otherwise, find out which of the points it was
            yield whole
            return
    for point in task.points:
        yield (found := _attempt(likelihood, point[None], task))
        if found.failure and found.failure.status == Status.CRASH:
            return


def _attempt(likelihood: Likelihood, points: Floats, task: Task) -> Answer:
    began = time.monotonic()
    try:
        values, slopes = likelihood.within_bounds(points, task.gradients)
        lone = ()
        if task.towards is not None and len(holes := points[np.isnan(values)]):
            near = likelihood(holes + NEIGHBOUR_STEP * (task.towards - holes)).log_likelihood
            lone = tuple(np.isfinite(near).tolist())
        return Answer(values, slopes, time.monotonic() - began, lone=lone)
    except ProgramEndedError as error:
        failure = Failure(Status.CRASH, str(error))
    except LikelihoodRaisedError as error:
        trace = "".join(traceback.format_exception(error.__cause__))
        failure = Failure(Status.EXCEPTION, f"{error}\n{trace.rstrip()}")
    slopes = np.full(points.shape, np.nan) if task.gradients else None
    return Answer(np.full(len(points), np.nan), slopes, time.monotonic() - began, failure)
