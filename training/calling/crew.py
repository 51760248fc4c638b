"""Worker processes on one machine. Each has its own likelihood, and is replaced on its own."""

import os
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from nfconstraint.errors import NFConstraintError, TrainingError
from nfconstraint.training.calling.answers import Errand, Failure, Identity, Report, Task
from nfconstraint.training.rows import Status
from nfconstraint.training.sources.program import describe_end
from nfconstraint.training.target import Target

LOAD_ATTEMPTS = 3
MAX_WAIT = 2e6
"""The most seconds that the system's `poll` takes."""
# Each worker is one of many, so its libraries must not each take every core or a whole GPU.
_MODEST = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
_SERVE = (
    "import sys; channel, lifeline, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]\n"
    "from nfconstraint.training.calling.serving import serve; "
    "serve(int(channel), int(lifeline))"
)


class _LostError(Exception):
    def __init__(self, status: Status, message: str) -> None:
        self.failure = Failure(status, message)


class _Process:
    """In a session of its own, so that Ctrl-C spares it and its children end with it."""

    outline: Target
    identity: Identity | None

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        with theirs, lifeline:
            handles = theirs.fileno(), lifeline.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-c", _SERVE, *map(str, (*handles, *sys.path))],
                stdin=subprocess.DEVNULL,
                pass_fds=handles,
                env=_MODEST | os.environ,
                start_new_session=True,
            )

    def load(self, pickled: bytes, timeout: float) -> None:
        with suppress(ConnectionError):
            self._connection.send_bytes(pickled)
        self.outline, self.identity = self._receive(timeout)

    def run(self, task: Task | Errand) -> Report:
        report = Report(identity=self.identity)
        with suppress(ConnectionError):
            self._connection.send(task)
        try:
            while (item := self._receive(task.timeout)) is not None:
                report.add(item)
        except _LostError as lost:
            report.loss = lost.failure
        return report

    def _receive(self, timeout: float) -> Any:
        try:
            if not self._connection.poll(min(timeout, MAX_WAIT)):
                raise _LostError(Status.TIMEOUT, f"a worker gave no answer in {timeout:.3g} s")
            message = self._connection.recv()
        except (EOFError, ConnectionError):
            message = f"a worker process died: it {describe_end(self._process)}"
            raise _LostError(Status.CRASH, message) from None
        if isinstance(message, NFConstraintError):
            raise message
        return message

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def release(self) -> None:
        self._connection.close()
        self._lifeline.close()


class Crew:
    """Any thread may call `run`, which waits for a process that is loaded and free."""

    def __init__(self, pickled: bytes, count: int, load_timeout: float) -> None:
        self._pickled, self._load_timeout = pickled, load_timeout
        self._free: queue.SimpleQueue[_Process | Exception | None] = queue.SimpleQueue()
        self._living: set[_Process] = set()
        self._lock, self._closed = threading.Lock(), False
        for _ in range(count):
            self._recruit()

    def outline(self) -> Target | None:
        """The Target as a worker made it, or None if the crew was closed."""
        if process := self._take():
            self._put(process)
        return process.outline if process else None

    def run(self, task: Task | Errand) -> Report:
        """The report is cut short, with no blame on a point, if the task cannot be at fault."""
        if not (process := self._take()):
            return Report()
        if process.ended:
            self._replace(process)
            return Report()
        try:
            report = process.run(task)
        except BaseException:
            self._replace(process)
            raise
        if self._closed:
            report.loss = None
        if report.loss:
            self._replace(process)
        else:
            self._put(process)
        return report

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._living:
                process.kill()
            self._living.clear()
        with suppress(queue.Empty):
            while True:
                if isinstance(item := self._free.get_nowait(), _Process):
                    item.release()
        self._free.put(None)

    def _take(self) -> _Process | None:
        if isinstance(item := self._free.get(), _Process):
            return item
        self._free.put(item)  # for the next who waits
        if item:
            raise item
        return None

    def _put(self, process: _Process) -> None:
        with self._lock:
            if self._closed:
                process.release()
            else:
                self._free.put(process)

    def _dismiss(self, process: _Process) -> None:
        with self._lock:
            if process in self._living:
                self._living.remove(process)
                process.kill()
        process.release()

    def _replace(self, process: _Process) -> None:
        self._dismiss(process)
        self._recruit()

    def _recruit(self) -> None:
        """Loading can take minutes, during which the others go on."""
        threading.Thread(target=self._load, daemon=True).start()

    def _load(self) -> None:
        try:
            attempts = 1
            while failure := self._try_loading():
                if attempts == LOAD_ATTEMPTS:
                    raise TrainingError(
                        f"the likelihood failed to load {attempts} times: {failure.message}"
                    )
                attempts += 1
        except Exception as error:
            if not self._closed:
                self._free.put(error)

    def _try_loading(self) -> Failure | None:
        with self._lock:
            if self._closed:
                return None
            self._living.add(process := _Process())
        try:
            process.load(self._pickled, self._load_timeout)
        except Exception as error:
            self._dismiss(process)
            if isinstance(error, _LostError):
                return error.failure
            raise
        self._put(process)
        return None
