"""What a `Flow` consists of, checked for consistency."""

from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from nfconstraint.architecture import Architecture
from nfconstraint.arrays import Floats, Weights, frozen
from nfconstraint.density import Density
from nfconstraint.document import About
from nfconstraint.layers.base import require
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Prior


@dataclass(frozen=True, eq=False)
class Model:
    """The contents of a file. `dataclasses.replace` gives a changed, rechecked copy."""

    parameters: Parameters
    architecture: Architecture
    weights: Weights
    mode: Floats
    covariance: Floats
    about: About = field(default_factory=About)
    prior: Prior | None = None

    def __post_init__(self) -> None:
        weights = MappingProxyType({name: frozen(w) for name, w in self.weights.items()})
        object.__setattr__(self, "weights", weights)
        object.__setattr__(self, "mode", frozen(self.mode))
        object.__setattr__(self, "covariance", frozen(self.covariance))
        self.architecture.check(self.parameters, self.weights)
        if self.prior:
            self.prior.check(self.parameters)
        size = len(self.parameters)
        require(self.mode.shape == (size,), "the mode does not have one value for each parameter")
        require(self.parameters.contains(self.mode), "the mode is outside the bounds")
        require(self.covariance.shape == (size, size), "the covariance has the wrong shape")
        require(
            np.isfinite(self.covariance).all() and (np.diag(self.covariance) > 0).all(),
            "the covariance is not finite with a positive diagonal",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        parts = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return Model, tuple((parts | {"weights": dict(self.weights)}).values())

    @cached_property
    def density(self) -> Density:
        return Density.invertible(self.parameters, self.architecture, self.weights)
