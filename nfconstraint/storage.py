"""Reading and writing `.nfm` files: safetensors, with one JSON document in the metadata."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import ValidationError
from pydantic_core import from_json
from safetensors import SafetensorError, safe_open

from nfconstraint.arrays import Floats
from nfconstraint.document import (
    FORMAT_VERSION,
    About,
    Document,
    Probe,
    RecordedPrior,
    as_parameters,
    described,
)
from nfconstraint.errors import FormatError, InputError
from nfconstraint.files import PathLike, atomic_path
from nfconstraint.layers.base import require
from nfconstraint.model import Model
from nfconstraint.prior import Prior

METADATA_KEY = "nfconstraint"
MAX_FILE_BYTES = 2**31
MAX_DOCUMENT_CHARACTERS = 2**24
# Summation order differs between machines, and strong correlations amplify the rounding.
PROBE_TOLERANCE = 1e-6


def write(model: Model, path: PathLike) -> None:
    tensors, points = _tensors(model), _probe_points(model)
    document = Document(
        **model.about.model_dump(),
        format="nfconstraint",
        version=FORMAT_VERSION,
        parameters=described(model.parameters),
        architecture=model.architecture,
        mode=model.mode.tolist(),
        prior=RecordedPrior(names=model.prior.names) if model.prior else None,
        probes=tuple(
            Probe(point=point, log_prob=value)
            for point, value in zip(points.tolist(), model.density.log_prob(points), strict=True)
        ),
        checksum=_checksum(model, tensors),
    )
    text = document.model_dump_json()
    _parse(text)  # never write what cannot be read
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(tensors, {METADATA_KEY: text}))


def read(path: PathLike) -> Model:
    try:
        return _read(Path(path).expanduser())
    except InputError as error:
        raise FormatError(f"cannot load {path}: {error}") from None


def _read(path: Path) -> Model:
    path.open("rb").close()  # Python's errors name the file; those of safetensors do not
    require(path.stat().st_size <= MAX_FILE_BYTES, f"it is larger than {MAX_FILE_BYTES} bytes")
    try:
        with safe_open(path, framework="numpy") as file:
            text = (file.metadata() or {}).get(METADATA_KEY, "")
            require(text, "it is a safetensors file, but not an nfconstraint model")
            document, names = _parse(text), file.keys()
            for name in names:
                require(file.get_slice(name).get_dtype() == "F64", f"{name!r} is not float64")
            tensors = {name: file.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise FormatError(f"it is truncated, damaged or not a .nfm file ({error})") from None
    model = _model(document, tensors)
    require(
        document.checksum == _checksum(model, tensors),
        "it is damaged: its checksum does not match its contents",
    )
    _check_probes(model, document.probes)
    return model


def _parse(text: str) -> Document:
    require(
        len(text) <= MAX_DOCUMENT_CHARACTERS,
        f"the model's description is longer than {MAX_DOCUMENT_CHARACTERS} characters",
    )
    try:
        fields = from_json(text)
    except ValueError as error:
        raise FormatError(f"the model's description is damaged: {error}") from None
    # The version comes first, because a newer document may differ in any other way.
    match fields:
        case {"version": [int(major), *_]} if major > FORMAT_VERSION[0]:
            raise FormatError(
                f"it has format version {major}, and this nfconstraint reads up to version "
                f"{FORMAT_VERSION[0]}: upgrade nfconstraint"
            )
    try:
        document = Document.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise FormatError(
            f"the model's description is invalid at {place!r:.200}: {first['msg']:.200}"
        ) from None
    require(document.version[0] == FORMAT_VERSION[0], "it has an unknown format version")
    return document


def _model(document: Document, tensors: dict[str, Floats]) -> Model:
    weights = dict(tensors)

    def take(name: str) -> Floats:
        require(name in weights, f"it has no {name}")
        return weights.pop(name)

    covariance, prior = take("covariance"), None
    if document.prior:
        prior = Prior(document.prior.names, take("prior_mean"), take("prior_covariance"))
    defining = Document.model_fields.keys() - About.model_fields.keys()
    return Model(
        parameters=as_parameters(document.parameters),
        architecture=document.architecture,
        weights=weights,
        mode=np.array(document.mode),
        covariance=covariance,
        about=About(**document.model_dump(exclude=defining)),
        prior=prior,
    )


def _tensors(model: Model) -> dict[str, Floats]:
    tensors = {**model.weights, "covariance": model.covariance}
    if model.prior:
        tensors |= {"prior_mean": model.prior.mean, "prior_covariance": model.prior.covariance}
    return tensors


def _checksum(model: Model, tensors: dict[str, Floats]) -> str:
    parameters = model.parameters
    names = parameters.names + (model.prior.names if model.prior else ())
    digest = hashlib.sha256("\n".join(names).encode())
    numbers: list[Any] = [parameters.lower, parameters.upper, parameters.is_periodic, model.mode]
    numbers.append([model.architecture.log_mass])
    for component in model.architecture.components:
        walls = np.array([(w.lower, w.upper) for w in component.walls], float).reshape(-1, 2)
        numbers += [component.order, np.where(np.isnan(walls), [-np.inf, np.inf], walls)]
    for array in numbers + [tensors[name] for name in sorted(tensors)]:
        digest.update(np.ascontiguousarray(array, dtype="<f8").tobytes())
    return digest.hexdigest()


def _probe_points(model: Model) -> Floats:
    """The mode and a few draws, some of them wide so that the tails are checked too."""
    base = np.random.default_rng(0).standard_normal((4, len(model.parameters)))
    draws = model.density.from_base(base * np.array([[0.5], [1.0], [1.0], [2.0]]))
    return np.vstack([model.mode, np.clip(draws, *model.parameters.limits)])


def _check_probes(model: Model, probes: tuple[Probe, ...]) -> None:
    sizes = {len(probe.point) for probe in probes}
    require(sizes == {len(model.parameters)}, "a probe point has the wrong length")
    with np.errstate(all="ignore"):
        found = model.density.log_prob(np.array([probe.point for probe in probes]))
    stored = [probe.log_prob for probe in probes]
    require(
        np.allclose(found, stored, rtol=PROBE_TOLERANCE, atol=PROBE_TOLERANCE),
        "it is damaged: it does not reproduce its own stored log-densities",
    )
