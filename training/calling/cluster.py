"""Workers on a Dask cluster.

Each thread of a Dask worker drives one process of a `Crew`. So crashes and hangs are dealt with
as they are locally, and C++ that holds the interpreter cannot stall the Dask worker.
"""

import asyncio
import site
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

import cloudpickle
import distributed

from nfconstraint.errors import InputError, NFConstraintError, TrainingError
from nfconstraint.training.calling.answers import Errand, Failure, Report, Task
from nfconstraint.training.calling.crew import Crew
from nfconstraint.training.calling.pools import Interrupted, Pool, pickled
from nfconstraint.training.rows import Status
from nfconstraint.training.target import Source, Target

RECOUNT_SECONDS = 2.0


class _CrewPlugin(distributed.WorkerPlugin):
    """Dask sets it up on every worker, those that join later included."""

    def __init__(self, source: bytes, load_timeout: float) -> None:
        self._source, self._load_timeout = source, load_timeout

    def setup(self, worker: Any) -> None:
        self.crew = Crew(self._source, worker.state.nthreads, self._load_timeout)

    def teardown(self, worker: Any) -> None:
        self.crew.close()


class _Watch(distributed.SchedulerPlugin):
    """Tells the trainer of lost tasks, and ends the crews of a trainer that was killed."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self._client = name, client

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    def transition(self, key: Any, start: str, finish: str, *_: Any, **__: Any) -> None:
        if (start, finish) == ("processing", "released") and str(key).startswith(self.name):
            self._scheduler.log_event(self.name, key)

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            scheduler.remove_plugin(self.name)
            self._ending = asyncio.create_task(scheduler.unregister_worker_plugin(None, self.name))


def _on_crew(name: str, method: Callable[..., Any], *arguments: Any) -> Any:
    """Our own errors travel as results, which spares the worker's log a second copy."""
    try:
        return method(distributed.get_worker().plugins[name].crew, *arguments)
    except NFConstraintError as error:
        return error


class ClusterPool(Pool):
    task_seconds, parallel = 0.5, True

    def __init__(self, source: Source, cluster: Any, load_timeout: float) -> None:
        plugin = _CrewPlugin(_self_contained(source), load_timeout)
        self._name = name = f"nfconstraint_{uuid.uuid4().hex}"
        self._running: dict[str, tuple[Any, Interrupted]] = {}
        self._count, self._counted = 0, -RECOUNT_SECONDS
        with ExitStack() as stack:
            if not isinstance(cluster, distributed.Client):
                cluster = stack.enter_context(_connected(cluster))
            self._client = client = cluster
            client.register_plugin(_Watch(name, client.id), name=name)
            stack.callback(client.unregister_scheduler_plugin, name)
            stack.callback(client.unregister_worker_plugin, name)
            client.register_plugin(plugin, name=name)
            client.subscribe_topic(name, self._on_lost_task)
            stack.callback(client.unsubscribe_topic, name)
            self._undo = stack.pop_all()

    @property
    def count(self) -> int:
        if time.monotonic() > self._counted + RECOUNT_SECONDS:
            with _scheduler_errors():
                self._count = sum(self._client.nthreads().values())
            self._counted = time.monotonic()
        return self._count

    def outline(self) -> Target | None:
        with _scheduler_errors():
            return _result(self._submit(Crew.outline, []))

    def submit(self, task: Task | Errand, interrupted: Interrupted) -> "Future[Report]":
        report: Future[Report] = Future()

        def finish(future: Any) -> None:
            self._running.pop(future.key, None)
            try:
                with _scheduler_errors():
                    try:
                        report.set_result(_result(future))
                    except distributed.KilledWorker:
                        loss = Failure(Status.CRASH, "Dask lost several workers in turn")
                        report.set_result(Report(loss=loss))
            except Exception as error:
                report.set_exception(error)

        with _scheduler_errors():
            future = self._submit(Crew.run, [task], priority=isinstance(task, Errand))
        self._running[future.key] = future, interrupted
        future.add_done_callback(finish)
        return report

    def close(self) -> None:
        running, self._running = self._running, {}
        if self._client.status != "running":
            self._undo.pop_all()
        with suppress(OSError), self._undo:
            if self._client.status == "running":
                self._client.cancel([future for future, _ in list(running.values())])

    def _submit(self, method: Callable[..., Any], arguments: list[Any], priority: int = 0) -> Any:
        key = f"{self._name}-{uuid.uuid4().hex}"
        # As a closure, since Dask would search the arguments for tasks of its own.
        work = partial(_on_crew, self._name, method, *arguments)
        return self._client.submit(work, key=key, priority=int(priority))

    def _on_lost_task(self, event: tuple[float, str]) -> None:
        if entry := self._running.get(event[1]):
            entry[1]("its Dask worker left or was killed")


def _result(future: Any) -> Any:
    if isinstance(result := future.result(), NFConstraintError):
        raise result
    return result


def _connected(address: Any) -> Any:
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None


@contextmanager
def _scheduler_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, distributed.CancelledError, distributed.client.ClosedClientError) as error:
        raise TrainingError(f"the Dask scheduler is gone ({error})") from error


def _self_contained(source: Source) -> bytes:
    """With the code of the user's own scripts inside, since workers may not see those files."""
    installed = (sys.prefix, sys.base_prefix, site.getusersitepackages())
    already = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            about = vars(module) if type(module) is ModuleType else {}
            file = about.get("__file__") or ""
            loose = file.endswith(".py") and not about.get("__package__")
            own = loose and not file.startswith(installed) and about.get("__name__") == name
            if own and name not in already:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        with suppress(InputError):
            return pickled(source)
    return pickled(source)  # a script that holds something unpicklable must be imported there
