"""From the text that names a source on the command line to its `Target`, or to its files."""

import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nfconstraint.cli.terminal import progress_bar
from nfconstraint.cli.workspace import model_and_data, read_workspace
from nfconstraint.errors import InputError, NFConstraintError, needs_extra
from nfconstraint.parameters import suggestion

if TYPE_CHECKING:
    from nfconstraint.training import Target


@dataclass(frozen=True)
class WorkspaceSource:
    file: Path
    measurement: str | None

    def target(self) -> "Target":
        from nfconstraint.training import Target

        with needs_extra("train"):  # the pyhf extra alone would not be enough
            import pyhf  # noqa: F401
        # Built for its checks: pyhf alone would take the first of several measurements.
        model_and_data(self.file, None, self.measurement, poi_name=None)
        with progress_bar("Compiling the workspace's likelihood"):
            return Target.from_pyhf(read_workspace(self.file), self.measurement)


@dataclass(frozen=True)
class PythonSource:
    module: str
    function: str
    file: Path | None = None

    def found(self) -> Any:
        # Workers inherit the search path, and so can import the module under the same name.
        folders = [self.file.parent, Path.cwd()] if self.file else [Path.cwd()]
        sys.path[:0] = map(str, folders)
        with _users_code(f"importing {self.module!r}"):
            module = importlib.import_module(self.module)
        origin = getattr(module, "__file__", None)
        if self.file and not (origin and self.file.samefile(origin)):
            raise InputError(f"{self.file} has the name of another Python module: rename it")
        if not hasattr(module, self.function):
            hint = suggestion(self.function, dir(module))
            raise InputError(f"{origin or self.module} has no {self.function!r}{hint}")
        return getattr(module, self.function)

    def factory(self) -> Any:
        """The function itself, for each worker to call."""
        from nfconstraint.training import Target

        if isinstance(found := self.found(), Target) or not callable(found):
            raise InputError(f"--factory needs a function, which {self.function} is not")
        return found

    def target(self) -> "Target":
        from nfconstraint.training import Target

        found = self.found()
        if callable(found) and not isinstance(found, Target):
            if _needs_arguments(found):
                raise InputError(
                    f"{self.function} takes arguments. If it is the likelihood, name instead a "
                    "function that returns a nfconstraint.training.Target, with names=, start= "
                    "and it as nll= (-ln L), chi2= (-2 ln L) or log_likelihood= (ln L)"
                )
            with _users_code(f"calling {self.function}()"):
                found = found()
        if not isinstance(found, Target):
            raise InputError(
                f"{self.function} must return a nfconstraint.training.Target, "
                f"not {type(found).__name__}"
            )
        return found


Likelihood = WorkspaceSource | PythonSource


def _needs_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # a compiled function need not tell
        pass
    return False


def parse_sources(
    texts: list[str], measurement: str | None
) -> tuple[Likelihood | None, list[Path]]:
    """The likelihood, if one is named, and the files for the readers. Nothing is run."""
    sources = [_parse(text, measurement) for text in texts]
    likelihoods = [source for source in sources if not isinstance(source, Path)]
    if len(likelihoods) > 1:
        raise InputError("give one likelihood, and not several")
    return next(iter(likelihoods), None), [file for file in sources if isinstance(file, Path)]


def is_workspace(path: Path) -> bool:
    """JSON, in any of its encodings, unless it is a list of chains."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = re.sub(rb"[\s\0\xef\xbb\xbf\xfe\xff]", b"", file.read(256))
    return head.startswith(b"{") or (path.suffix.lower() == ".json" and not head.startswith(b"[{"))


def _parse(text: str, measurement: str | None) -> Likelihood | Path:
    place, _, function = text.rpartition(":")
    path = Path(text).expanduser()
    # Such as fit.py alone, fit.py:make() and fit.py::make.
    if found := re.fullmatch(r"(.*\.py)(::.*|:.*\))?", text):
        raise InputError(f"name the function that returns the Target, as in {found[1]}:make_target")
    if path.exists() or not (place and function.isidentifier()):
        return WorkspaceSource(path, measurement) if is_workspace(_existing(path)) else path
    if measurement is not None:
        raise InputError(f"--measurement is for a pyhf workspace, which {text} is not")
    if not place.endswith(".py"):
        return PythonSource(place, function)
    file = _existing(Path(place).expanduser()).absolute()
    if "." in file.stem:
        raise InputError(f"Python cannot import {place}, whose name has two dots: rename it")
    return PythonSource(file.stem, function, file)


def _existing(path: Path) -> Path:
    """`path`, or the system's own error."""
    path.stat()
    return path


@contextmanager
def _users_code(action: str) -> Iterator[None]:
    """Report a failure with the innermost line of the first file that it passed through."""
    try:
        yield
    except (Exception, SystemExit) as error:
        plumbing = (__file__, importlib.__file__, "<frozen")
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(plumbing)]
        own = [frame for frame in theirs if frame.filename == theirs[0].filename]
        where = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
        kind = "" if isinstance(error, NFConstraintError) else f"{type(error).__name__}: "
        raise InputError(f"{action} failed{where}: {kind}{error}") from None
