"""Inside a worker process: load the likelihood once, then answer tasks."""

import fcntl
import os
import pickle
import select
import signal
import sys
import zlib
from multiprocessing.connection import Connection

from nfconstraint.errors import InputError, NFConstraintError
from nfconstraint.training.calling.answers import Identity, Task, answer
from nfconstraint.training.sources.program import Program
from nfconstraint.training.target import built


def serve(channel: int, lifeline: int) -> None:
    # When the parent's end of this pipe closes, even by kill -9, the kernel signals our whole
    # process group. A thread could not do that while C++ holds the interpreter.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:  # it had closed already
        return
    os.set_inheritable(channel, False)  # or a child would hide our death from the parent
    connection = Connection(channel)
    try:
        try:
            _answer_tasks(connection)
        except NFConstraintError as error:
            connection.send(error)
    except (EOFError, ConnectionError):
        os.killpg(0, signal.SIGKILL)


def _answer_tasks(connection: Connection) -> None:
    pickled = connection.recv_bytes()
    try:
        source = pickle.loads(pickled)
    except Exception as error:
        raise InputError(
            f"a worker cannot unpickle the likelihood ({type(error).__name__}: {error}). Its "
            "modules must be importable there; workers=0 calls it in this process"
        ) from error
    target = built(source)
    likelihood, identity = target.likelihood.settled(target.start[0]), None
    # What each worker builds for itself may differ: from other files, or from unseeded toy data.
    if target is not source or isinstance(likelihood.function, Program):
        start = target.parameters.wrap(target.start[:1])
        (found,) = answer(likelihood, Task(start, False, 0.0))
        names = zlib.crc32("\n".join(target.names).encode())
        identity = Identity(names, found.log_likelihood[0])
    connection.send((target.outline(), identity))
    while True:
        for found in answer(likelihood, connection.recv()):
            connection.send(found)
        connection.send(None)
        sys.stdout.flush()
