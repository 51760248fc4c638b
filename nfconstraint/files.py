"""Writing files so that a failure leaves the old one whole."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nfconstraint.errors import InputError

PathLike = str | os.PathLike[str]


def check_destination(path: PathLike) -> Path:
    """The real place that `path` names. Call it before long work, to fail early."""
    destination = Path(path).expanduser().resolve()
    if destination.exists() and not destination.is_file():
        raise InputError(f"cannot write {path}: it is a folder or a device, not a file")
    if not destination.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {destination.parent} does not exist")
    if not os.access(destination.parent, os.W_OK):
        raise InputError(f"cannot write {path}: no permission in {destination.parent}")
    return destination


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Give a scratch path, which replaces `path` only if the block ends without an error."""
    destination = check_destination(path)
    scratch = destination.with_name(f".{secrets.token_hex(8)}{destination.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if destination.exists():
            scratch.chmod(destination.stat().st_mode)
        scratch.replace(destination)
    finally:
        scratch.unlink(missing_ok=True)
