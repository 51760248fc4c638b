"""The surrogate paper's architecture, q(A | B) q(B), and its weights as the optimiser sees them."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from nfconstraint.architecture import MAX_LAYERS, with_prefix
from nfconstraint.arrays import Array, Floats, Weights, constant, namespace
from nfconstraint.errors import InputError
from nfconstraint.layers import Affine, AffineCoupling, Spline, Triangular
from nfconstraint.layers.affine_coupling import Hidden
from nfconstraint.layers.base import MAX_DEPTH, MAX_UNITS
from nfconstraint.layers.spline import MAX_BINS
from nfconstraint.prior import Prior, as_prior
from nfconstraint.sampling import checked_count
from nfconstraint.training.learning.blueprint import Stack

# Half of what a file can hold.
MAX_WEIGHTS = 2**27
# The paper leaves the couplings' scales unbounded, which overflows where a minimiser may stray.
MAX_LOG_SCALE = 2.0
PACE = 0.3
_RANGES = {
    "couplings": (0, MAX_LAYERS // 4),
    "coupling_layers": (0, MAX_DEPTH),
    "coupling_units": (1, MAX_UNITS),
    "splines": (1, MAX_LAYERS // 4),
    "spline_layers": (0, MAX_DEPTH),
    "spline_units": (1, MAX_UNITS),
    "bins": (2, MAX_BINS),
}


@dataclass(frozen=True, kw_only=True)
class Hybrid:
    """The sizes of the paper's architecture. The defaults are those of its Table 5."""

    couplings: int = 12
    coupling_layers: int = 1
    coupling_units: int = 256
    splines: int = 12
    spline_layers: int = 2
    """Hidden layers of each spline's network. They come in residual pairs."""
    spline_units: int = 512
    bins: int = 9
    tail_bound: float = 6.0
    train_linear: bool = True
    prior: Prior | None = None
    """The Gaussian that the linear layer starts from, where it is not the post-fit one."""

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            if (count := checked_count(getattr(self, name), name, least)) > most:
                raise InputError(f"{name} must be at most {most}, not {count}")
            object.__setattr__(self, name, count)
        if self.spline_layers % 2:
            raise InputError(f"spline_layers must be even, not {self.spline_layers}")
        if not (isinstance(self.tail_bound, Real) and 0 < self.tail_bound < math.inf):
            raise InputError(f"tail_bound must be a positive number, not {self.tail_bound!r}")
        if not isinstance(self.train_linear, bool):
            raise InputError(f"train_linear must be True or False, not {self.train_linear!r}")
        object.__setattr__(self, "tail_bound", float(self.tail_bound))
        if self.prior is not None:
            object.__setattr__(self, "prior", as_prior(self.prior))

    def description(self) -> dict[str, Any]:
        """As JSON can hold it."""
        prior = self.prior and {
            "names": list(self.prior.names),
            "mean": self.prior.mean.tolist(),
            "sigma": self.prior.sigma.tolist(),
        }
        return vars(self) | {"prior": prior}


class HybridBlueprint:
    """Splines on the first `nonlinear` coordinates, couplings on the rest, then the linear layer.

    They act on coordinates that are standardised but still correlated, as in the paper's code.
    With zero outputs the component is the given Gaussian.
    """

    def __init__(self, sizes: Hybrid, centre: Floats, covariance: Floats, nonlinear: int) -> None:
        self.nonlinear, self._sizes, self._centre = nonlinear, sizes, centre
        self._sigma = np.sqrt(np.diag(covariance))
        self._factor = np.linalg.cholesky(covariance / np.outer(self._sigma, self._sigma)).T
        self._whitening = np.triu(np.linalg.inv(self._factor))
        self._layers: list[Spline | AffineCoupling] = [*self._splines(), *self._couplings()]
        shapes = [shape for x in self._layers for shape in x.shapes(len(centre)).values()]
        if (count := sum(map(math.prod, shapes))) > MAX_WEIGHTS:
            raise InputError(f"these sizes make {count:,} weights; at most {MAX_WEIGHTS:,} fit")

    def _splines(self) -> list[Spline]:
        sizes, count = self._sizes, self.nonlinear
        rest = tuple(range(count, len(self._centre)))
        orders = np.random.default_rng(0)  # a resumed run must find the same ones
        return [
            Spline(
                moved=orders.permutation(count).tolist(),
                given=rest,
                bins=sizes.bins,
                degrees=tuple(u * count // sizes.spline_units for u in range(sizes.spline_units)),
                blocks=sizes.spline_layers // 2,
                gated=bool(rest),
            )
            for _ in range(sizes.splines)
        ]

    def _couplings(self) -> list[AffineCoupling]:
        sizes, rest = self._sizes, tuple(range(self.nonlinear, len(self._centre)))
        halves = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        hidden = (Hidden(units=sizes.coupling_units),) * sizes.coupling_layers
        return [
            AffineCoupling(
                moved=halves[i % 2],
                given=halves[1 - i % 2],
                hidden=hidden,
                max_log_scale=MAX_LOG_SCALE,
            )
            for i in range(sizes.couplings if len(rest) > 1 else 0)
        ]

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        size, variables = len(self._centre), {}
        for i, layer in enumerate(self._layers):
            for name, shape in layer.shapes(size).items():
                if len(shape) == 2 and name not in _outputs(layer):
                    variables[f"{i}.{name}"] = rng.uniform(-1, 1, shape) / math.sqrt(shape[0])
                elif name != "tail_bound":
                    variables[f"{i}.{name}"] = np.zeros(shape)
        if self._sizes.train_linear:
            variables |= {"mean": np.zeros(size), "rotation": np.zeros((size, size))}
        return variables

    def stack(self, variables: Weights, final: bool = False) -> Stack:
        like, size = next(iter(variables.values())), len(self._centre)
        xp = namespace(like)
        units = {"centre": constant(self._centre, like), "scale": constant(self._sigma, like)}
        stack: Stack = [(Affine(), units)]
        for i, layer in enumerate(self._layers):
            stack.append((layer, self._weights(layer, with_prefix(variables, f"{i}."), like)))
        matrix = constant(self._whitening, like)
        if self._sizes.train_linear:
            mean = PACE * variables["mean"] @ constant(self._factor, like)
            stack.append((Affine(), {"centre": mean, "scale": xp.ones_like(mean)}))
            change = PACE * variables["rotation"] / math.sqrt(size)
            matrix = matrix @ (xp.triu(change, k=1) + xp.eye(size) * xp.exp(change))
        return [*stack, (Triangular(start=0), {"matrix": matrix})]

    def _weights(self, layer: Spline | AffineCoupling, own: Weights, like: Array) -> Weights:
        """A coordinate that the others pin down must move in steps that are as small."""
        pace = PACE / np.linalg.norm(self._whitening[list(layer.moved)], axis=1)
        weights = dict(own)
        if isinstance(layer, Spline):
            pace = np.repeat(pace, 3 * layer.bins - 1) / self._sizes.splines
            weights |= {
                name: own[name] * constant(m * 1.0, like) for name, m in layer.masks().items()
            }
            weights["tail_bound"] = constant([self._sizes.tail_bound] * len(layer.moved), like)
        else:
            pace = np.tile(pace, 2) / self._sizes.couplings
        return weights | {name: weights[name] * constant(pace, like) for name in _outputs(layer)}


def _outputs(layer: Spline | AffineCoupling) -> tuple[str, str]:
    if isinstance(layer, Spline):
        return "output", "output_bias"
    return f"matrix_{len(layer.hidden)}", f"bias_{len(layer.hidden)}"
