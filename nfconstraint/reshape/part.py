"""One component of a model, taken apart so that its layers can be edited."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nfconstraint.architecture import Architecture, Component, Wall, with_prefix
from nfconstraint.arrays import Floats, Weights, log_sum_exp
from nfconstraint.density import Density
from nfconstraint.layers import AnyLayer
from nfconstraint.model import Model
from nfconstraint.parameters import Parameters

Stack = list[tuple[AnyLayer, Weights]]


@dataclass(frozen=True, eq=False)
class Part:
    parameters: Parameters
    order: tuple[int, ...]
    stack: Stack
    walls: tuple[Wall, ...]
    log_share: float = 0.0

    @cached_property
    def density(self) -> Density:
        """This part alone, without its share and before any bound cuts it."""
        return Density.invertible(self.parameters, *join([self]))

    def draws(self, count: int, rng: np.random.Generator, width: float = 1.0) -> Floats:
        return self.density.from_base(width * rng.standard_normal((count, len(self.order))))


def split(model: Model) -> list[Part]:
    log_shares = model.weights["log_shares"] - log_sum_exp(model.weights["log_shares"])
    return [
        Part(
            model.parameters,
            plan.order,
            [(x, with_prefix(model.weights, f"{c}.{i}.")) for i, x in enumerate(plan.layers)],
            plan.walls,
            float(log_shares[c]),
        )
        for c, plan in enumerate(model.architecture.components)
    ]


def join(parts: Sequence[Part], log_mass: float = 0.0) -> tuple[Architecture, dict[str, Floats]]:
    plans = [
        Component(order=part.order, layers=tuple(x for x, _ in part.stack), walls=part.walls)
        for part in parts
    ]
    weights = {"log_shares": np.array([part.log_share for part in parts])}
    for c, part in enumerate(parts):
        for i, (_, own) in enumerate(part.stack):
            weights |= {f"{c}.{i}.{name}": value for name, value in own.items()}
    return Architecture(components=tuple(plans), log_mass=log_mass), weights
