"""The family of models that training searches: one component for each peak."""

import numpy as np

from nfconstraint.architecture import Architecture, Component, Wall, with_prefix
from nfconstraint.arrays import Floats, Weights
from nfconstraint.density import Density
from nfconstraint.errors import InputError
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Prior
from nfconstraint.training.learning.blueprint import Blueprint
from nfconstraint.training.learning.hybrid import Hybrid, HybridBlueprint
from nfconstraint.training.search.blocks import walled
from nfconstraint.training.search.curvature import Peak

MAX_ANGLES = 6


class Family:
    """Turns the optimiser's variables into densities.

    The optimiser works in units of the highest peak's errors, measured from that peak, so that
    single precision is enough whatever the user's units are. With `hybrid`, the components have the
    paper's architecture, which has no walls. `plain` says that the parameters outside `nonlinear`
    have been shown to be nearly Gaussian.
    """

    def __init__(
        self,
        parameters: Parameters,
        peaks: list[Peak],
        nonlinear: list[int],
        hybrid: Hybrid | None = None,
        plain: bool = False,
    ) -> None:
        if len(parameters.periodic) > MAX_ANGLES:
            raise InputError(f"at most {MAX_ANGLES} parameters can be periodic")
        self.parameters, self.peaks = parameters, peaks
        self.origin, self.unit = peaks[0].point, peaks[0].sigma
        self._working = Parameters(
            parameters.names,
            self.to_working(parameters.lower),
            self.to_working(parameters.upper),
            parameters.periodic,
        )
        self._orders, self._walls = [], []
        self.blueprints: list[Blueprint | HybridBlueprint] = []
        for peak in peaks:
            walls = walled(parameters, peak)
            block = list(dict.fromkeys(walls + nonlinear)) or [0]
            order = block + sorted(set(range(len(parameters))) - set(block))
            point, covariance = self._gaussian(peak, hybrid.prior if hybrid else None)
            covariance = (covariance / np.outer(self.unit, self.unit))[np.ix_(order, order)]
            start = self.to_working(point)[order], covariance, len(block)
            ends = [] if hybrid else [self._wall(peak, i) for i in walls]
            self._orders.append(tuple(order))
            self._walls.append(np.reshape(ends, (-1, 2)))
            self.blueprints.append(
                HybridBlueprint(hybrid, *start)
                if hybrid
                else Blueprint(*start, len(walls), peak.mismatch, plain)
            )

    def _gaussian(self, peak: Peak, prior: Prior | None) -> tuple[Floats, Floats]:
        """The peak's, with the prior instead on the parameters that it covers."""
        if not prior:
            return peak.point, peak.covariance
        at = self.parameters.positions(prior.names)
        point, covariance = peak.point.copy(), peak.covariance.copy()
        covariance[at, :] = covariance[:, at] = 0.0
        point[at], covariance[np.ix_(at, at)] = prior.mean, prior.covariance
        return point, covariance

    @property
    def nonlinear(self) -> list[int]:
        return list(self._orders[0][: self.blueprints[0].nonlinear])

    @property
    def amplification(self) -> float:
        return max(
            (1 + abs(self.to_working(peak.point)).max())
            * (self.unit / peak.conditional_sigma).max()
            for peak in self.peaks
        )

    def to_working(self, points: Floats) -> Floats:
        return (points - self.origin) / self.unit

    def _wall(self, peak: Peak, i: int) -> tuple[float, float]:
        lower, upper = self.parameters.lower[i], self.parameters.upper[i]
        if not self.parameters.is_periodic[i]:
            return lower, upper
        # Far enough out that the density has died away, which makes its wrapped sum continuous.
        period = upper - lower
        wide = peak.sigma[i] > period / 20 and len(self.parameters.periodic) <= 3
        reach = period * (2 if wide else 1)
        return peak.point[i] - reach, peak.point[i] + reach

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        log_masses = np.array([peak.log_mass for peak in self.peaks])
        variables = {"log_shares": log_masses - log_masses.max()}
        for c, blueprint in enumerate(self.blueprints):
            variables |= {f"{c}.{name}": value for name, value in blueprint.initial(rng).items()}
        return variables

    def working_density(self, variables: Weights) -> Density:
        """Of points in working units, in the library of the variables."""
        return Density(self._working, *self._model(variables, final=False))

    def stored(self, variables: Weights) -> tuple[Architecture, Weights]:
        """In the user's units, as a file holds it."""
        return self._model({k: np.asarray(v, float) for k, v in variables.items()}, final=True)

    def density(self, variables: Weights) -> Density:
        return Density.invertible(self.parameters, *self.stored(variables))

    def _model(self, variables: Weights, final: bool) -> tuple[Architecture, Weights]:
        components, weights = [], {"log_shares": variables["log_shares"]}
        for c, blueprint in enumerate(self.blueprints):
            stack = blueprint.stack(with_prefix(variables, f"{c}."), final)
            for i, (_, own) in enumerate(stack):
                weights |= {f"{c}.{i}.{name}": value for name, value in own.items()}
            walls, order = self._walls[c], list(self._orders[c])
            origin, unit = self.origin[order], self.unit[order]
            if final:
                weights[f"{c}.0.centre"] = origin + unit * weights[f"{c}.0.centre"]
                weights[f"{c}.0.scale"] = unit * weights[f"{c}.0.scale"]
            else:
                walls = (walls - origin[: len(walls), None]) / unit[: len(walls), None]
            ends = np.where(np.isfinite(walls), walls, None).tolist()  # type: ignore[call-overload]
            components.append(
                Component(
                    order=self._orders[c],
                    layers=tuple(layer for layer, _ in stack),
                    walls=tuple(Wall(lower=lower, upper=upper) for lower, upper in ends),
                )
            )
        return Architecture(components=tuple(components)), weights
