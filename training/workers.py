"""Where likelihood calls run, in this process or in others, and the count of them."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, suppress
from pickle import PicklingError
from types import TracebackType
from typing import Any, Protocol, TypeVar

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError, TrainingError, needs_extra
from nfconstraint.training.likelihood import Evaluation, Likelihood


class OutOfCallsError(TrainingError):
    """The budget does not cover the next evaluation."""


class Counted(Protocol):
    @property
    def calls(self) -> int: ...


Result = TypeVar("Result", bound=Counted)

# Each worker is one of many, so its libraries must not each start a thread for every core.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

_installed: Likelihood | Exception


def _install(pickled: bytes) -> None:
    global _installed
    import cloudpickle

    try:
        _installed = cloudpickle.loads(pickled)
    except Exception as error:
        _installed = error


def _run(task: Callable[..., Result], *arguments: Any) -> Result:
    if isinstance(_installed, Exception):
        raise _cannot_send(_installed)
    return task(_installed, *arguments)


def _cannot_send(error: Exception) -> InputError:
    return InputError(
        f"the likelihood cannot be sent to worker processes ({type(error).__name__}: {error}); "
        "workers=0 runs it in this process"
    )


def default_count() -> int:
    """One worker for each core but the trainer's."""
    with needs_extra("train"):
        from loky import cpu_count
    return max(1, cpu_count() - 1)


class Workers:
    """Runs `task(likelihood, *arguments)`. With a `count` of zero, at once and in this process."""

    def __init__(
        self, likelihood: Likelihood, count: int, budget: int, on_calls: Callable[[int], None]
    ) -> None:
        self.likelihood, self.count, self.budget, self.calls = likelihood, count, budget, 0
        self.parameters = likelihood.parameters
        self._on_calls = on_calls
        self._pool = self._start_pool() if count else None

    def _start_pool(self) -> Any:
        with needs_extra("train"):
            import cloudpickle
            from loky import ProcessPoolExecutor
        try:
            pickled = cloudpickle.dumps(self.likelihood)
        except (PicklingError, TypeError, AttributeError, ValueError, RuntimeError) as error:
            raise _cannot_send(error) from error
        threads = {name: os.environ.get(name, "1") for name in _THREAD_VARIABLES}
        return ProcessPoolExecutor(
            self.count, initializer=_install, initargs=(pickled,), env=threads
        )

    def __enter__(self) -> "Workers":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=error is not None)
        if isinstance(error, BrokenExecutor):
            raise TrainingError(
                "a worker process died inside the likelihood: it crashed, exited or ran out of "
                "memory. workers=0 runs the likelihood in this process, where it can be debugged"
            ) from error

    @property
    def calls_left(self) -> int:
        return self.budget - self.calls

    @contextmanager
    def at_most(self, calls: int) -> Iterator[None]:
        """Abandon the block, without an error, when it would need more than `calls`."""
        budget, self.budget = self.budget, min(self.budget, self.calls + calls)
        try:
            with suppress(OutOfCallsError):
                yield
        finally:
            self.budget = budget

    def out_of_calls(self) -> TrainingError:
        return OutOfCallsError(
            f"max_calls={self.budget} is too few for {len(self.parameters)} parameters: it ran "
            "out before training began. Raise it, or give a gradient, or best_fit and covariance"
        )

    def submit(self, task: Callable[..., Result], *arguments: Any) -> "Future[Result]":
        if self._pool is not None:
            return self._pool.submit(_run, task, *arguments)
        done: Future[Result] = Future()
        done.set_result(task(self.likelihood, *arguments))
        return done

    def collect(self, future: "Future[Result]") -> Result:
        result = future.result()
        self.calls += result.calls
        self._on_calls(self.calls)
        return result

    def evaluate(self, points: Floats, gradients: bool = False) -> Evaluation:
        """Share `points` among the workers and wait for them all."""
        if len(points) > self.calls_left:
            raise self.out_of_calls()
        shares = np.array_split(points, max(1, min(self.count, len(points)), len(points) // 512))
        futures = [self.submit(Likelihood.__call__, share, gradients) for share in shares]
        values, slopes, calls = zip(*map(self.collect, futures), strict=True)
        return Evaluation(
            np.concatenate(values), np.concatenate(slopes) if gradients else None, sum(calls)
        )

    def cost(self, points: Floats) -> Floats:
        """-ln L at `points`, with +inf wherever it is not a number."""
        values = -self.evaluate(points).log_likelihood
        return np.where(np.isnan(values), np.inf, values)
