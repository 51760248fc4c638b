"""The errors that users are meant to read. Anything else that escapes is a bug."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class NFConstraintError(Exception):
    """The base of every error below."""


class InputError(NFConstraintError, ValueError):
    """An argument or an input file that cannot be used as given."""


class FormatError(InputError):
    """A file that is not a whole, valid `.nfm` model."""


class ChoiceError(InputError):
    """A file that can be read only once an option has settled what it leaves open."""


class TrainingError(NFConstraintError, RuntimeError):
    """Training did not give a model that can be trusted."""

    def __init__(self, message: str, flow: Any = None) -> None:
        super().__init__(message)
        self.flow = flow
        """The model that failed validation, if training got that far."""


class MissingExtraError(NFConstraintError, ImportError):
    """An optional part of the install is absent."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that only `extra` provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed: run pip install 'nfconstraint[{extra}]'"
        ) from None
