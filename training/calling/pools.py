"""Where likelihood calls run: in this process, in local ones, or on a cluster."""

import io
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any, Protocol

from nfconstraint.errors import InputError, needs_extra
from nfconstraint.sampling import checked_count
from nfconstraint.training.calling.answers import Errand, Report, Task, answer
from nfconstraint.training.calling.crew import Crew
from nfconstraint.training.likelihood import Likelihood
from nfconstraint.training.sources.program import Program
from nfconstraint.training.target import Source, Target, built

Interrupted = Callable[[str], None]


class Pool(Protocol):
    task_seconds: float
    """How much work makes the cost of handing it over negligible."""
    parallel: bool
    """Whether calls go on while the trainer computes."""

    @property
    def count(self) -> int:
        """The number of workers now."""

    def submit(self, task: Task | Errand, interrupted: Interrupted) -> "Future[Report]":
        """`interrupted` hears of a lost worker whose task the pool itself runs again."""

    def work_here(self) -> bool:
        """Run one task in this thread, if one is waiting for that."""
        return False

    def close(self) -> None: ...


class InProcess(Pool):
    task_seconds, parallel, count = 0.1, False, 0

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood
        self._waiting: deque[tuple[Task | Errand, Future[Report]]] = deque()

    def submit(self, task: Task | Errand, interrupted: Interrupted) -> "Future[Report]":
        self._waiting.append((task, Future()))
        return self._waiting[-1][1]

    def work_here(self) -> bool:
        if not self._waiting:
            return False
        (task, future), report = self._waiting.popleft(), Report()
        for found in answer(self._likelihood, task):
            report.add(found)
        future.set_result(report)
        return True

    def close(self) -> None:
        if isinstance(self._likelihood.function, Program):
            self._likelihood.function.close()


class LocalPool(Pool):
    task_seconds, parallel, count = 0.1, True, 0

    def __init__(self, source: Source, count: int, load_timeout: float) -> None:
        self.count, self._crew = count, Crew(pickled(source), count, load_timeout)
        # Errands have threads of their own, so that they do not queue behind every task.
        self._threads = {kind: ThreadPoolExecutor(count) for kind in (Task, Errand)}

    def outline(self) -> Target | None:
        return self._crew.outline()

    def submit(self, task: Task | Errand, interrupted: Interrupted) -> "Future[Report]":
        return self._threads[type(task)].submit(self._crew.run, task)

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)
        self._crew.close()
        for threads in self._threads.values():
            threads.shutdown()


def pickled(source: Source) -> bytes:
    with needs_extra("train"):
        import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            # Before Python 3.12 it holds a lock, which would keep a script's class from travelling.
            if type(item) is cached_property:
                return cached_property, (item.func,), {"attrname": item.attrname}
            return super().reducer_override(item)

    try:
        Pickler(file := io.BytesIO()).dump(source)
    except Exception as error:
        raise InputError(
            f"the likelihood cannot be sent to worker processes ({type(error).__name__}: {error}). "
            "Give train a function that makes the Target (--factory in the command), which each "
            "worker then runs; or workers=0, which calls the likelihood in this process"
        ) from error
    return file.getvalue()


def default_count() -> int:
    """One worker for each core but the trainer's."""
    with needs_extra("train"):
        from loky import cpu_count
    return max(1, cpu_count() - 1) if os.name == "posix" else 0


@contextmanager
def open_pool(source: Source, workers: Any, load_timeout: float) -> Iterator[tuple[Target, Pool]]:
    """Start the workers. Of a Target that they make for themselves, only an outline comes back."""
    pool: Any
    if isinstance(workers, str) or hasattr(workers, "scheduler_info"):
        with needs_extra("cluster"):
            from nfconstraint.training.calling.cluster import ClusterPool
        pool = ClusterPool(source, workers, load_timeout)
    elif count := default_count() if workers is None else checked_count(workers, "workers"):
        if os.name != "posix":
            raise InputError("worker processes need Linux or macOS; here, use workers=0")
        pool = LocalPool(source, count, load_timeout)
    else:
        source = built(source)
        pool = InProcess(source.likelihood.settled(source.start[0]))
    with closing(pool):
        target = source if isinstance(source, Target) else None
        while target is None:
            target = pool.outline()
        yield target, pool
