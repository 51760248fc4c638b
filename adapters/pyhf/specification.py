"""The `nfconstraint` modifier as it stands in a workspace's JSON."""

import copy
import hashlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pyhf
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nfconstraint.errors import InputError
from nfconstraint.flow import Flow, load
from nfconstraint.parameters import quote_names, suggestion

TYPE = "nfconstraint"
CACHED_FILES = 16

Spec = Mapping[str, Any]
"""A workspace or a model, as JSON."""


class Data(BaseModel):
    model_config = ConfigDict(extra="forbid")

    file: str = Field(pattern=r"^[^\x00]+$")
    bins: list[str | None] | None = None
    """The flow parameter that multiplies each bin of the sample."""
    distinct: list[str] = []
    """Flow parameters that look like a parameter of the workspace but are another one."""


class Modifier(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    type: Literal["nfconstraint"]
    data: Data


class Found(NamedTuple):
    """One of our modifiers, and where it stands."""

    channel: dict[str, Any]
    sample: dict[str, Any]
    position: int
    modifier: dict[str, Any]

    def __str__(self) -> str:
        return (
            f"the modifier {self.modifier.get('name')!r} of sample {self.sample.get('name')!r} "
            f"in channel {self.channel.get('name')!r}"
        )

    def data(self) -> Data:
        try:
            data = Modifier.model_validate(self.modifier).data
        except ValidationError as error:
            problem = error.errors()[-1]
            key = ".".join(map(str, problem["loc"]))
            unknown = problem["type"] == "extra_forbidden"
            hint = suggestion(str(problem["loc"][-1]), Data.model_fields) if unknown else ""
            raise InputError(f"{self}: {key}: {problem['msg']}{hint}") from None
        if data.bins is not None and len(data.bins) != len(self.sample["data"]):
            raise InputError(
                f"{self}: 'bins' has {len(data.bins)} entries, "
                f"but the sample has {len(self.sample['data'])} bins"
            )
        return data


class Constraint(NamedTuple):
    """All the modifiers of one name. They are one term of the likelihood."""

    name: str
    flow: Flow
    distinct: set[str]
    bins: list[tuple[str, str, list[str | None]]]
    """The channel, the sample and the parameter of each bin."""

    @property
    def bin_weights(self) -> set[str]:
        return {name for _, _, names in self.bins for name in names if name is not None}


def _entries(parent: Any, key: str) -> list[Any]:
    """Nothing where the JSON has the wrong form, which is left for pyhf's schema to report."""
    entries = parent.get(key) if isinstance(parent, Mapping) else None
    return entries if isinstance(entries, list) else []


def modifiers(spec: Spec) -> Iterator[Found]:
    for channel in _entries(spec, "channels"):
        for sample in _entries(channel, "samples"):
            for position, modifier in enumerate(_entries(sample, "modifiers")):
                if isinstance(modifier, dict) and modifier.get("type") == TYPE:
                    yield Found(channel, sample, position, modifier)


def without_modifiers(spec: Spec) -> Spec:
    plain = copy.deepcopy(dict(spec))
    for found in list(modifiers(plain)):
        found.sample["modifiers"] = [
            m for m in found.sample["modifiers"] if m is not found.modifier
        ]
    return plain


def anchored(spec: Spec, folder: Path) -> Spec:
    """A copy that names its files by absolute paths, and so means the same in any folder."""
    moved = copy.deepcopy(dict(spec))
    for found in modifiers(moved):
        found.modifier["data"]["file"] = str(
            (folder / Path(found.data().file).expanduser()).resolve()
        )
    return moved


def validate(spec: Spec, schema: str, options: Mapping[str, Any]) -> None:
    """Check our modifiers, and all the rest against pyhf's `schema` or the one in `options`."""
    if not isinstance(spec, Mapping):
        raise InputError(f"the specification must be a dict, not {type(spec).__name__}")
    schema, version = options.get("schema", schema), options.get("version")
    pyhf.schema.validate(without_modifiers(spec), schema, version=version)
    for found in modifiers(spec):
        found.data()


def constraints(spec: Spec) -> list[Constraint]:
    """Load the flows of an `anchored` specification."""
    by_name: dict[str, Constraint] = {}
    first_file: dict[str, tuple[str, bytes]] = {}
    for found in modifiers(spec):
        name, data = found.modifier["name"], found.data()
        try:
            digest = _digest(Path(data.file))
            flow = _load(Path(data.file), digest)
            flow.model.parameters.positions(
                [*data.distinct, *(b for b in data.bins or () if b is not None)]
            )
        except InputError as error:
            raise type(error)(f"{found}: {error}") from None
        file, known = first_file.setdefault(name, (data.file, digest))
        if digest != known:
            raise InputError(
                f"the modifiers {name!r} name different models: {file} and {data.file}"
            )
        constraint = by_name.setdefault(name, Constraint(name, flow, set(), []))
        constraint.distinct.update(data.distinct)
        if data.bins:
            constraint.bins.append((found.channel["name"], found.sample["name"], data.bins))
    ordered = [by_name[name] for name in sorted(by_name)]
    _refuse_overlap(ordered)
    return ordered


def _digest(file: Path) -> bytes:
    if not file.is_file():
        raise InputError(f"there is no model file {file}; paths are relative to base_dir")
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


@lru_cache(CACHED_FILES)
def _load(file: Path, digest: bytes) -> Flow:
    """A scan builds a model for each signal patch. With one `Flow` they compile only once."""
    return load(file)


def _refuse_overlap(ordered: list[Constraint]) -> None:
    for i, one in enumerate(ordered):
        for other in ordered[:i]:
            if shared := set(one.flow.names) & set(other.flow.names):
                raise InputError(
                    f"{other.name!r} and {one.name!r} would both constrain "
                    f"{quote_names(sorted(shared))}: give modifiers of one model the same name, "
                    "or combine the two flows into one"
                )
