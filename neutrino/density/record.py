"""What a `.nfm` file says of its event density besides the flow. It is kept in the metadata."""

import hashlib
import json
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeInt, ValidationError

from nfconstraint.document import Record
from nfconstraint.errors import FormatError
from nfconstraint.layers.base import require
from nfconstraint.model import Model

KEY = "event_density"
Range = tuple[float, float]


class RateTerm(Record):
    coefficient: float
    factors: tuple[NonNegativeInt, ...] = Field(max_length=8)
    """The nuisance parameters whose distances from nominal it multiplies, with repeats."""


class Review(Record):
    """Mean ln q during training, on fitted events and on those kept apart."""

    step: int
    training: float
    validation: float


class Description(Record):
    """The flow's parameters are the nuisance parameters, the observables and the energy."""

    nominal: tuple[float, ...]
    """One value for each nuisance parameter."""
    log_rate: tuple[RateTerm, ...]
    total: float = Field(gt=0)
    simulated: tuple[Range, ...]
    support: tuple[Range, ...]
    """How far each column of a larger simulation could plausibly reach."""
    latent_support: tuple[Range, ...]
    """The same for the observables in the latent space, in the order of the flow's coordinates."""
    curve: tuple[Review, ...]


def as_metadata(description: Description, model: Model) -> dict[str, Any]:
    """The file's own checksum leaves metadata out, so the description carries one."""
    fields = description.model_dump(mode="json")
    return {KEY: fields | {"checksum": _checksum(fields, model)}}


def read_description(model: Model) -> Description:
    fields, size = model.about.metadata.get(KEY), len(model.parameters)
    if not isinstance(fields, dict):
        raise FormatError("it is a constraint, and not an event density from fit_density")
    try:
        found = Description.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise FormatError(f"its description is damaged at {first['loc']}: {first['msg']}") from None
    require(
        len(found.simulated) == len(found.support) == size
        and len(found.latent_support) == size - len(found.nominal) - 1 > 0
        and all(i < len(found.nominal) for term in found.log_rate for i in term.factors),
        "its description does not fit its parameters",
    )
    require(
        fields.get("checksum") == _checksum(fields, model),
        "its flow was reshaped, or its rate or support changed, after fit_density made it",
    )
    return found


def _checksum(fields: dict[str, Any], model: Model) -> str:
    """It covers the flow too, since the description is true of no other. Names may change."""
    described = {name: fields[name] for name in Description.model_fields}
    orders = [component.order for component in model.architecture.components]
    digest = hashlib.sha256(json.dumps([described, orders], sort_keys=True).encode())
    for name in sorted(model.weights):
        digest.update(np.asarray(model.weights[name], dtype="<f8").tobytes())
    return digest.hexdigest()
