"""What a run keeps on disk. `docs/long-runs.md` specifies the format."""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import ValidationError
from safetensors import SafetensorError

from nfconstraint.errors import FormatError, InputError, TrainingError, needs_extra
from nfconstraint.files import PathLike, atomic_path
from nfconstraint.flow import Flow, load
from nfconstraint.training.learning.buffer import Columns
from nfconstraint.training.records.journal import Journal
from nfconstraint.training.records.manifest import RUN_VERSION, Header, Manifest
from nfconstraint.training.rows import Rows, Stage, Status, row_type

MANIFEST, JOURNAL, RESULT, LOG = "run.json", "evaluations.bin", "result.nfm", "failures.log"
SURVEY, STATE = "survey.safetensors", "state.safetensors"
MAX_MANIFEST_BYTES = 2**24
_SCRATCH = re.compile(r"\.[0-9a-f]{16}\.(json|nfm|safetensors)")


class NoFolder:
    """What a run asks of its folder. This one keeps nothing, for a run without `run_dir`."""

    path: Path | None = None
    manifest: Manifest | None = None

    def begin(self, manifest: Manifest) -> None:
        self.manifest = manifest

    def rows(self, stage: Stage | None = None) -> Iterator[Rows]:
        return iter(())

    def record(self, rows: Rows, messages: dict[int, str]) -> None:
        pass

    def load(self, name: str) -> Columns | None:
        return None

    def save(self, name: str, arrays: Columns) -> None:
        pass

    def result(self) -> Flow | None:
        """The model of the present fit, if that has finished."""
        return None

    def finish(self, flow: Flow) -> None:
        pass


class RunFolder(NoFolder):
    """Every file but the journal and the log is replaced whole, or not at all."""

    path: Path

    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self.path, self._cleanup = path, cleanup
        self._journal: Journal | None = None
        if (path / MANIFEST).exists():
            self._open(_read_manifest(path / MANIFEST))
        elif taken := [name for name in (JOURNAL, RESULT, SURVEY, STATE) if (path / name).exists()]:
            raise InputError(f"{path} holds {taken[0]} but no {MANIFEST}: choose another run_dir")
        for file in path.iterdir():
            if _SCRATCH.fullmatch(file.name):  # left by a kill while it was being written
                file.unlink()

    def _open(self, manifest: Manifest) -> None:
        self.manifest = manifest
        if self._journal is None:
            layout = row_type(len(manifest.parameters), manifest.gradients)
            self._journal = Journal(self.path / JOURNAL, layout)
            self._cleanup.callback(self._journal.close)

    def begin(self, manifest: Manifest) -> None:
        self._write(MANIFEST, manifest.model_dump_json(indent=1).encode())
        with self._writing():
            self._open(manifest)

    def rows(self, stage: Stage | None = None) -> Iterator[Rows]:
        mended = self.manifest.settings.nan_mended_at if self.manifest else 0
        for rows in self._journal or ():
            status, mended = rows["status"][:mended], max(0, mended - len(rows))
            status[status == Status.NAN_REGION] = Status.NAN
            yield rows if stage is None else rows[rows["stage"] == stage]

    def record(self, rows: Rows, messages: dict[int, str]) -> None:
        assert self._journal
        with self._writing():
            self._journal.append(rows)
            for i, message in sorted(messages.items()):
                with (self.path / LOG).open("a", encoding="utf-8", errors="replace") as log:
                    log.write(f"{message}\nPoint: {json.dumps(rows['point'][i].tolist())}\n\n")

    def load(self, name: str) -> Columns | None:
        """None too if the file is damaged, since the evaluations can make it again."""
        try:
            arrays = safetensors.numpy.load((self.path / name).read_bytes())
        except (FileNotFoundError, SafetensorError, KeyError):  # the last is an unknown dtype
            return None
        stored = arrays.pop("checksum", None)
        return arrays if stored is None or np.array_equal(stored, _checksum(arrays)) else None

    def save(self, name: str, arrays: Columns) -> None:
        # Safetensors writes an array's memory as it lies, whatever its strides.
        packed = {key: np.array(value, order="C") for key, value in arrays.items()}
        self._write(name, safetensors.numpy.save(packed | {"checksum": _checksum(packed)}))

    def result(self) -> Flow | None:
        try:
            flow = load(self.path / RESULT)
        except (FileNotFoundError, FormatError):
            return None
        return flow if self.manifest and flow.provenance.get("fit") == self.manifest.fit else None

    def finish(self, flow: Flow) -> None:
        with self._writing():
            flow.save(self.path / RESULT)
            (self.path / STATE).unlink(missing_ok=True)

    def _write(self, name: str, content: bytes) -> None:
        with self._writing(), atomic_path(self.path / name) as scratch:
            scratch.write_bytes(content)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TrainingError(
                f"cannot write in {self.path}: {error.strerror}. What it holds is whole, and the "
                "same command goes on from there"
            ) from error


@contextmanager
def open_folder(place: PathLike | None) -> Iterator[NoFolder]:
    """Hold the folder's lock, which the system releases however this process ends."""
    if place is None:
        yield NoFolder()
        return
    with needs_extra("train"):
        import filelock
    path = Path(place).expanduser().absolute()
    with ExitStack() as cleanup:
        try:
            path.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(filelock.FileLock(path / "run.lock", blocking=False))
            folder = RunFolder(path, cleanup)
        except filelock.Timeout:
            raise InputError(f"another trainer is running in {place}") from None
        except OSError as error:
            raise InputError(f"cannot use {place} as a run folder: {error.strerror}") from None
        yield folder


def _checksum(arrays: Columns) -> NDArray[np.uint32]:
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(array.tobytes(), zlib.crc32(name.encode(), total))
    return np.array(total, np.uint32)


def _read_manifest(path: Path) -> Manifest:
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise FormatError(f"{path} is too large to describe a run")
    text = path.read_bytes()
    try:
        major = Header.model_validate_json(text).version[0]
        if major > RUN_VERSION[0]:
            raise FormatError(f"{path} has version {major} of the run format: upgrade nfconstraint")
        return Manifest.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise FormatError(f"{path} does not describe a run: {where} {problem['msg']}") from None
