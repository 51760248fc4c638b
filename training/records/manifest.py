"""`run.json`: whose evaluations a run folder holds, and which fit is being made to them."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from nfconstraint.document import Parameter, as_parameters, described
from nfconstraint.layers.base import MAX_PARAMETERS
from nfconstraint.training.likelihood import Likelihood
from nfconstraint.training.rows import Rows, Stage, final

RUN_VERSION = (1, 0)


class Settings(BaseModel):
    """A change in any of these begins a new fit to the same evaluations."""

    model_config = ConfigDict(frozen=True)

    max_calls: int = Field(ge=0)
    seed: int = Field(ge=0)
    method: dict[str, JsonValue]
    """The architecture and the loss."""
    nan_mended_at: int = Field(default=0, ge=0)
    """In this many rows from the first, NaN in a region no longer means zero."""


class Header(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Literal["nfconstraint run"] = "nfconstraint run"
    version: tuple[int, int] = RUN_VERSION


class Manifest(Header):
    parameters: tuple[Parameter, ...] = Field(max_length=MAX_PARAMETERS)
    gradients: bool
    settings: Settings
    fit: int = Field(default=1, ge=1, lt=2**32)
    finished_budget: int = Field(default=0, ge=0)
    """The largest `max_calls` of an earlier fit that finished. Only a larger one buys new calls."""
    trained_from: int = Field(default=0, ge=0, lt=2**32)
    validated_from: int = Field(default=0, ge=0, lt=2**32)
    """The first fits whose draws are still used. Earlier ones missed a part of the likelihood."""

    @classmethod
    def first(cls, likelihood: Likelihood, settings: Settings) -> "Manifest":
        parameters = described(likelihood.parameters)
        return cls(parameters=parameters, gradients=likelihood.has_gradient, settings=settings)

    def following(self, settings: Settings, finished: bool) -> "Manifest":
        """Of the next fit. `finished` says whether the present one got to its end."""
        budget = max(self.finished_budget, self.settings.max_calls if finished else 0)
        changes = {"settings": settings, "fit": self.fit + 1, "finished_budget": budget}
        if settings.nan_mended_at != self.settings.nan_mended_at:
            changes |= {"validated_from": self.fit + 1, "finished_budget": 0}
        return self.model_copy(update=changes)

    def drawing_anew(self) -> "Manifest":
        """Of the same fit, but without the draws of any earlier one."""
        changes = {"trained_from": self.fit, "validated_from": self.fit, "finished_budget": 0}
        return self.model_copy(update=changes)

    def uses(self, rows: Rows) -> Rows:
        """Those of the rows that count in the present fit."""
        first = np.zeros(len(Stage), int)
        first[Stage.TRAINING], first[Stage.VALIDATION] = self.trained_from, self.validated_from
        return final(rows[rows["fit"] >= first[rows["stage"]]])

    def likelihood(self) -> Likelihood:
        """The run's likelihood as far as the folder knows it, without a function to call."""
        return Likelihood.absent(as_parameters(self.parameters), self.gradients, False)
