"""A model's mathematics on any array library: the one implementation behind every adapter."""

from collections.abc import Callable, Sequence

import numpy as np

from nfconstraint import truncation
from nfconstraint.architecture import Architecture, with_prefix
from nfconstraint.arrays import (
    Array,
    Floats,
    Weights,
    beside,
    constant,
    log_sum_exp,
    namespace,
    special,
)
from nfconstraint.component import BoundComponent, wrap
from nfconstraint.layers.base import join
from nfconstraint.parameters import Parameters


class Density:
    """Pure functions of points with shape (N, D), in the same library as the weights.

    Nothing here checks its input or looks at the bounds. Beyond a bound, `log_prob` continues
    smoothly, which is what a minimiser needs; `Flow` and the adapters apply the bounds.
    """

    def __init__(self, parameters: Parameters, architecture: Architecture, weights: Weights):
        self.parameters, self.architecture, self.weights = parameters, architecture, weights
        self._components = [
            BoundComponent(plan, parameters, with_prefix(weights, f"{c}."))
            for c, plan in enumerate(architecture.components)
        ]

    @classmethod
    def invertible(
        cls, parameters: Parameters, architecture: Architecture, weights: Weights
    ) -> "Density":
        """From stored NumPy weights, with the derived ones that `from_base` needs."""
        complete = dict(weights)
        for prefix, layer in architecture.layers():
            derived = layer.derived(with_prefix(weights, prefix))
            complete |= {prefix + name: value for name, value in derived.items()}
        return cls(parameters, architecture, complete)

    def converted(self, convert: Callable[[Floats], Array]) -> "Density":
        """The same density in another library or precision, such as with `jax.numpy.asarray`."""
        weights = {name: convert(value) for name, value in self.weights.items()}
        return Density(self.parameters, self.architecture, weights)

    def reordered(self, order: Sequence[int]) -> "Density":
        """The same density as a function of `x[:, order]`."""
        back = np.argsort(order)
        components = tuple(
            plan.model_copy(update={"order": tuple(back[list(plan.order)].tolist())})
            for plan in self.architecture.components
        )
        architecture = self.architecture.model_copy(update={"components": components})
        return Density(self.parameters.subset(order), architecture, self.weights)

    def terms(self, x: Array) -> tuple[Array, Array]:
        """The density as a sum of K terms, one for each component and periodic image.

        Gives the logarithm of each term, (K, N), and each term's coordinates after its last layer,
        (K, N, D). Those are smooth in `x` and finite at a wall.
        """
        xp = namespace(x)
        log_shares = self._log_shares() - self.architecture.log_mass
        found = [(c, t) for c, part in enumerate(self._components) for t in part.latents(x)]
        log_terms = xp.stack([log_shares[c] + latent.log_prob for c, latent in found])
        return log_terms, xp.stack([latent.values for _, latent in found])

    def log_prob(self, x: Array) -> Array:
        if len(self._components) == 1 and not self.parameters.is_periodic.any():
            return self._components[0].latents(x)[0].log_prob - self.architecture.log_mass
        return log_sum_exp(self.terms(x)[0])

    def from_base(self, z: Array) -> Array:
        """Map unit Gaussian points to parameters. Only a bound that is not a wall can be passed.

        In a mixture, each component takes its share of the first base coordinate.
        """
        xp = namespace(z)
        if len(self._components) == 1:
            x = self._components[0].from_base(z)
        else:
            # A point beyond the outermost slices would belong to no component.
            reach = constant(truncation.OUT_OF_REACH - 1, z)
            x, first = xp.zeros_like(z), xp.minimum(xp.maximum(z[:, :1], -reach), reach)
            for component, (low, high) in zip(self._components, self._slices(z), strict=True):
                mine = (first >= low) & (first < high)
                own = truncation.release(xp.where(mine, first, (low + high) / 2), low, high)
                x = xp.where(mine, component.from_base(join(own, z[:, 1:])), x)
        angles, lower = self.parameters.is_periodic, self.parameters.lower
        if not angles.any():
            return x
        return wrap(x, np.where(angles, lower, 0), self.parameters.period)

    def to_base(self, x: Array) -> Array:
        """A point that `from_base` maps to `x`: the most probable one, where there are several."""
        xp = namespace(x)
        log_shares, slices = self._log_shares(), self._slices(x)
        best, z = xp.full_like(x[:, 0], -xp.inf), xp.zeros_like(x)
        for c, component in enumerate(self._components):
            for latent in component.latents(x):
                candidate, score = latent.to_base(), log_shares[c] + latent.log_prob
                if len(slices) > 1:
                    first = truncation.confine(candidate[:, :1], *slices[c])
                    candidate = join(first, candidate[:, 1:])
                z, best = xp.where((score > best)[:, None], candidate, z), xp.maximum(score, best)
        return z

    def _log_shares(self) -> Array:
        return self.weights["log_shares"] - log_sum_exp(self.weights["log_shares"])

    def _slices(self, points: Array) -> list[tuple[Array, Array]]:
        """The interval of the first base coordinate that belongs to each component."""
        log_shares = self._log_shares()
        xp = namespace(log_shares)
        # Rounding can take the sum past 1, where the quantile is NaN.
        below = xp.minimum(xp.cumulative_sum(xp.exp(log_shares)), xp.ones_like(log_shares))
        inner = special(log_shares).ndtri(below[:-1])
        reach = constant([truncation.OUT_OF_REACH], log_shares)
        edges = xp.concat([-reach, xp.minimum(xp.maximum(inner, -reach), reach), reach])
        edges = beside(edges, points)
        return [(edges[c : c + 1], edges[c + 1 : c + 2]) for c in range(len(self._components))]
