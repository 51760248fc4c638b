"""The JSON document inside a `.nfm` file. `docs/format.md` describes it for other readers."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from nfconstraint.architecture import Architecture
from nfconstraint.layers.base import MAX_PARAMETERS, Settings
from nfconstraint.parameters import Parameters

FORMAT_VERSION = (1, 0)
MAX_PROBES = 64


class Record(BaseModel):
    """A part of a file that does not affect values, so that unknown keys are kept."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False, defer_build=True)


class Validation(Record):
    """How the model compared with its likelihood, on draws that it was never fitted to."""

    ress: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Relative effective sample size of L/q; null without likelihood values",
    )
    ress_error: float | None = Field(default=None, ge=0, description="Its statistical uncertainty")
    draws: int = Field(ge=1, description="The number of draws behind it")
    pareto_k: float | None = Field(
        default=None, description="Tail index of L/q; below 0.7 is sound"
    )
    gaussian_ress: float | None = Field(
        default=None, description="The same for the post-fit Gaussian"
    )
    log_evidence: float | None = Field(
        default=None, description="ln of the integral of the likelihood"
    )
    mode_shift: float | None = Field(
        default=None, description="From the best fit, in σ; the largest"
    )
    tail_error: float | None = Field(
        default=None, description="RMS error in Δχ² near profiles, to 5σ"
    )
    missed_mass: float | None = Field(
        default=None, description="Share of L that wider draws found uncovered"
    )
    excluded_mass: float | None = Field(
        default=None, description="Share of draws with zero likelihood"
    )
    effective_samples: float | None = Field(
        default=None, description="Of the chain that was fitted, for its worst parameter"
    )
    gaussian_gain: float | None = Field(
        default=None, description="Mean ln q minus that of a Gaussian fit, on held-out samples"
    )
    gaussian_gain_error: float | None = Field(
        default=None, description="Its statistical uncertainty"
    )
    worst_pull: float | None = Field(
        default=None,
        description="Of a mean, width or tail quantile against the chain, in standard errors",
    )
    reference: str | None = Field(
        default=None,
        description="What stood in for the likelihood, when a model was refitted to a model",
    )
    reference_error: float | None = Field(
        default=None, description="RMS error of that reference's Δχ²"
    )
    history: tuple[tuple[int, float], ...] | None = Field(
        default=None, description="Calls in training, each with the rESS that the model had then"
    )


class About(Record):
    """Everything in a file that describes the model without defining it."""

    validation: Validation | None = None
    provenance: dict[str, JsonValue] = Field(default={}, description="How the model was made")
    metadata: dict[str, JsonValue] = Field(default={}, description="The author's own notes")


class Parameter(Settings):
    name: str
    lower: float | None
    upper: float | None
    periodic: bool = Field(default=False, description="If so, the period is upper - lower")


def described(parameters: Parameters) -> tuple[Parameter, ...]:
    bounds = np.array([parameters.lower, parameters.upper])
    lower, upper = np.where(np.isfinite(bounds), bounds, np.array(None)).tolist()
    columns = zip(parameters.names, lower, upper, parameters.is_periodic.tolist(), strict=True)
    return tuple(Parameter(name=n, lower=low, upper=up, periodic=p) for n, low, up, p in columns)


def as_parameters(listed: Sequence[Parameter]) -> Parameters:
    lower: list[Any] = [parameter.lower for parameter in listed]
    upper: list[Any] = [parameter.upper for parameter in listed]
    periodic = [parameter.name for parameter in listed if parameter.periodic]
    return Parameters([parameter.name for parameter in listed], lower, upper, periodic)


class Probe(Settings):
    """A point with its log-density, by which any reader can check itself."""

    point: tuple[float, ...] = Field(max_length=MAX_PARAMETERS)
    log_prob: float


class RecordedPrior(Settings):
    """The Gaussian prior that the likelihood contained. It is already part of the density.

    The tensors `prior_mean` and `prior_covariance` follow the order of `names`. On every other
    parameter the prior was flat.
    """

    names: tuple[str, ...] = Field(max_length=MAX_PARAMETERS)


class Document(About):
    """The description of a `.nfm` model."""

    format: Literal["nfconstraint"]
    version: tuple[int, int] = Field(description="Major and minor")
    parameters: tuple[Parameter, ...] = Field(max_length=MAX_PARAMETERS)
    architecture: Architecture
    mode: tuple[float, ...] = Field(max_length=MAX_PARAMETERS)
    prior: RecordedPrior | None = Field(
        default=None, description="Null when the author did not give it"
    )
    probes: tuple[Probe, ...] = Field(min_length=1, max_length=MAX_PROBES)
    checksum: str = Field(description="SHA-256 of the names and of the defining numbers")
