"""A likelihood that is a separate program, kept running and fed points on its standard input."""

import os
import shlex
import signal
import subprocess
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError, TrainingError
from nfconstraint.files import PathLike
from nfconstraint.training.likelihood import same_value


class ProgramEndedError(TrainingError):
    """The program exited or was killed. The next call starts it again."""


class Program:
    """Writes a point as one line, and reads one line: the value, then any gradient."""

    def __init__(self, command: PathLike | Sequence[PathLike], gradient: bool) -> None:
        words = [command] if isinstance(command, str | os.PathLike) else command
        self._command, self._gradient = [str(word) for word in words], gradient
        if not self._command:
            raise InputError("the command is empty")
        self._name = shlex.join(self._command)
        self._process: subprocess.Popen[str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self._command, self._gradient)

    def __call__(self, point: Floats) -> Any:
        try:
            numbers = self._ask(point) if self._process else self._start(point)
        except BaseException:  # an answer that is still to come must not go to the next point
            self.close()
            raise
        return (numbers[0], numbers[1:]) if self._gradient else numbers[0]

    def close(self) -> None:
        if self._process:
            self._stop()
            self._process = None

    def _start(self, point: Floats) -> Floats:
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, encoding="utf-8", errors="replace"
            )
        except OSError as error:
            raise InputError(
                f"cannot run {self._name}: {error.strerror}. Give the program's path and each "
                "argument as the items of a list"
            ) from None
        self._stop = weakref.finalize(self, _stop, self._process)
        # One stray line of numbers would pair every later point with the answer before.
        first, second = self._ask(point), self._ask(point)
        if np.isnan([first[0], second[0]]).all() or same_value(first[0], second[0]):
            return second
        raise InputError(
            f"{self._name} answered {first[0]:.10g} and then {second[0]:.10g} for one point. Its "
            "value must depend on the point alone, and only answers may be lines of numbers"
        )

    def _ask(self, point: Floats) -> Floats:
        process = self._process
        assert process
        assert process.stdin
        assert process.stdout
        with suppress(BrokenPipeError):
            print(*point.tolist(), file=process.stdin, flush=True)
        for line in process.stdout:
            if not line.endswith("\n"):  # cut short by a crash, perhaps within a number
                break
            try:
                numbers = np.array([float(word) for word in line.split()])
            except ValueError:
                sys.stderr.write(line)
                continue
            if len(numbers) == (expected := 1 + self._gradient * len(point)):
                return numbers
            if len(numbers):
                raise InputError(
                    f"{self._name} answered with {len(numbers)} numbers, not {expected}: "
                    f"{line.strip():.200}"
                )
        raise ProgramEndedError(f"{self._name} {describe_end(process)}")


def describe_end(process: "subprocess.Popen[Any]") -> str:
    """How a process that has closed its output came to end."""
    try:
        code = process.wait(timeout=10)
    except subprocess.TimeoutExpired:
        return "stopped answering"
    return f"exited with code {code}" if code >= 0 else f"was ended: {signal.strsignal(-code)}"


def _stop(process: "subprocess.Popen[str]") -> None:
    with suppress(BrokenPipeError), process:
        process.kill()
