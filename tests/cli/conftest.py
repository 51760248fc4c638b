import os
import signal
import subprocess
import sys

import pytest

from nfconstraint.cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run `nfconstraint ...` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    on_terminate = signal.getsignal(signal.SIGTERM)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["nfconstraint", *map(os.fspath, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(arguments, stop.value.code, *capsys.readouterr())

    yield run
    signal.signal(signal.SIGTERM, on_terminate)


@pytest.fixture
def refusal(command):
    """Run a command that must fail with one line, and give that line."""

    def run(*arguments):
        result = command(*arguments)
        assert (result.returncode, result.stdout) == (1, "")
        (line,) = result.stderr.splitlines()
        return line

    return run
