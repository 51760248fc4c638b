"""One component's layers, and their weights as a function of what the optimiser moves.

The optimiser's variables are free of constraints, start at or near zero, and act on whitened
coordinates, so that one learning rate suits them all. With zero outputs the component is the
peak's Gaussian.
"""

import math

import numpy as np

from nfconstraint.arrays import Array, Floats, Weights, constant, namespace
from nfconstraint.layers import (
    Affine,
    AnyLayer,
    Autoregressive,
    Bend,
    Coupling,
    Shear,
    Triangular,
)
from nfconstraint.layers.autoregressive import MAX_STRENGTH
from nfconstraint.layers.network import hyperbola, squash
from nfconstraint.training.search.curvature import HARMLESS_MISMATCH

Stack = list[tuple[AnyLayer, Weights]]

# Hidden units are parabolas out to about this many σ, and straight beyond.
REACH = 3.0
# Variables that multiply a whole coordinate move more slowly than those that shift it.
GENTLE = 0.1
LONG_BLOCK = 12
DECAYED = ("hidden", "output", "mixing", "spread", "rotation")
"""Variables with these names are pulled towards zero."""
DAMPED = ("output", "spread", "rotation")
"""Those of them that start at zero, and so can grow again after a stronger pull."""
PER_COORDINATE = ("bend", "bends", "curve", "offset", "scale")
"""These shape one coordinate each, and move at the full rate in a model of any size."""


class Blueprint:
    """The first `nonlinear` coordinates form the autoregressive block; the rest follow it.

    If the rest is `plain`, the block has all the work: it gets more bends, and the coupling fewer
    units.
    """

    def __init__(
        self,
        centre: Floats,
        covariance: Floats,
        nonlinear: int,
        walls: int,
        mismatch: float,
        plain: bool,
    ) -> None:
        size = len(centre)
        self.size, self.nonlinear = size, nonlinear
        self.linear = size - nonlinear
        self._centre, self._sigma = centre, np.sqrt(np.diag(covariance))
        self._factor = np.linalg.cholesky(covariance / np.outer(self._sigma, self._sigma)).T
        self._whitening = np.triu(np.linalg.inv(self._factor))
        # The whitening may change about as much as it was measured to be wrong.
        self._slack = 0.0
        if self.linear and (mismatch > HARMLESS_MISMATCH or self.linear <= 30):
            self._slack = min(20 * math.sqrt(max(mismatch, 0.02)) / size, self.linear**-0.5)
        units = int(np.clip(6 * nonlinear, 48, 384))
        self._block = Autoregressive(
            size=nonlinear,
            bends=4 if walls or plain or not self.linear else 2,
            degrees=tuple(u * max(nonlinear - 1, 1) // units for u in range(units)),
        )
        self._coupling_units = int(np.clip((1 if plain else 3) * nonlinear, 24, 192))
        self._coupling_rank = min(self.linear, max(16, nonlinear))
        self._shear_units = round(6 * math.sqrt(size))
        self._shear_rank = min(self.linear // 2, round(2.4 * math.sqrt(self.linear)))

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        size, a, b, bends = self.size, self.nonlinear, self.linear, self._block.bends

        def network(name: str, seen: Floats) -> dict[str, Floats]:
            hidden = rng.normal(size=(a, 2, len(seen))) * [[0.3], [0.0]] / np.sqrt(seen)
            return {
                f"{name}.curve": np.zeros((2, a)),
                f"{name}.hidden": hidden.reshape(2 * a, -1),
                f"{name}.bias": 0.5 * rng.normal(size=len(seen)),
            }

        units = len(self._block.degrees)
        variables = network("block", np.array(self._block.degrees) + 1.0) | {
            "bend": np.zeros((3, size)),
            "second_bend": np.zeros((3, a)),
            "block.output": np.zeros((2 * a + units, (2 + bends) * a)),
            "block.offset": np.zeros((2 + bends) * a),
            "block.bends": np.zeros((2, bends, a)),
        }
        if b:
            features, rank = 2 * a + self._coupling_units, self._coupling_rank
            variables |= network("coupling", np.full(self._coupling_units, float(a))) | {
                "coupling.mixing": 0.3 * rng.normal(size=(features, rank)) / math.sqrt(rank),
                "coupling.output": np.zeros((rank, b)),
                "coupling.offset": np.zeros(b),
                "coupling.spread": np.zeros((a, b)),
                "scale": np.zeros(b),
            }
        if self._slack:
            variables["rotation"] = np.zeros((b, b))
        if rank := self._shear_rank:
            variables |= {
                "shear.hidden": 0.3 * rng.normal(size=(size, self._shear_units)) / math.sqrt(size),
                "shear.bias": 0.5 * rng.normal(size=self._shear_units),
                "shear.output": np.zeros((self._shear_units, rank)),
                "shear.directions": np.linalg.qr(rng.normal(size=(b, rank)))[0].T,
            }
        return variables

    def stack(self, variables: Weights, final: bool = False) -> Stack:
        """The layers with their weights. A `final` stack leaves out what does nothing."""
        like = variables["bend"]
        xp, a = namespace(like), self.nonlinear
        stretch = xp.exp(GENTLE * variables["scale"]) if self.linear else like[0, :0]
        scale = constant(self._sigma, like) * xp.concat([xp.ones_like(like[0, :a]), stretch])
        stack: Stack = [
            (Affine(), {"centre": constant(self._centre, like), "scale": scale}),
            (Bend(size=self.size), _bend(variables["bend"], 0.0, 5.0)),
            (Bend(size=a), _bend(variables["second_bend"], 1.0, 2.0)),
        ]
        if self.linear:
            coupling = Coupling(start=a, units=self._coupling_units)
            stack.append((coupling, self._coupling(variables, stretch)))
            matrices = [constant(self._whitening[a:, a:], like)]
            if self._slack:
                change = self._slack * variables["rotation"]
                matrices.append(xp.triu(change, k=1) + xp.eye(self.linear) * xp.exp(change))
            if final:  # in training, two products with the points cost less than one of matrices
                matrices = [np.linalg.multi_dot([*matrices, np.eye(self.linear)])]
            stack += [(Triangular(start=a), {"matrix": matrix}) for matrix in matrices]
        if self._shear_rank and not (final and not variables["shear.output"].any()):
            shear = Shear(start=a, units=self._shear_units, rank=self._shear_rank)
            stack.append((shear, self._shear(variables)))
        return [*stack, (self._block, self._autoregressive(variables))]

    def _unwhitened(self, rows: Array) -> Array:
        """Rows for (whitened coordinate, curve) pairs as rows for (coordinate, curve) pairs."""
        xp, a = namespace(rows), self.nonlinear
        pairs = xp.reshape(rows, (a, 2, -1))
        linear = constant(self._whitening[:a, :a], rows) @ pairs[:, 0]
        return xp.reshape(xp.stack([linear, pairs[:, 1]], axis=1), rows.shape)

    def _network(self, curve: Array, hidden: Array, bias: Array, output: Array) -> dict[str, Array]:
        """Stored weights whose features are all zero at the peak. There is no offset yet."""
        xp, a = namespace(hidden), self.nonlinear
        width = _width(curve[1], 2.0)
        # A curve enters as width * (hyperbola - 1), so that its slope far out is one.
        zeros = xp.zeros_like(width)
        gain = xp.reshape(xp.stack([zeros + 1, width], axis=1), (-1, 1))
        rest = xp.reshape(xp.stack([zeros, width], axis=1), (-1,))
        direct, through = output[: 2 * a], REACH**2 * output[2 * a :]
        return {
            "curve_slope": 1 / width,
            "curve_bias": -curve[0] / width,
            "hidden": gain * self._unwhitened(hidden) / REACH,
            "hidden_bias": (bias - rest @ hidden) / REACH,
            "output": xp.concat([gain * self._unwhitened(direct), through]),
            "output_bias": -(rest @ direct) - hyperbola(bias / REACH) @ through,
        }

    def _coupling(self, variables: Weights, stretch: Array) -> Weights:
        xp, a = namespace(stretch), self.nonlinear
        curve, hidden, bias, mixing, output, offset, spread = (
            variables[f"coupling.{name}"]
            for name in ("curve", "hidden", "bias", "mixing", "output", "offset", "spread")
        )
        weights = self._network(curve, hidden, bias, mixing)
        factor = constant(self._factor[a:, a:], stretch)
        patterns = output @ factor
        regression = np.zeros((mixing.shape[0], self.linear))
        regression[: 2 * a : 2] = self._whitening[:a, :a] @ self._factor[:a, a:]
        return weights | {
            "output": weights["output"] @ patterns + constant(regression, stretch) / stretch,
            "output_bias": weights["output_bias"] @ patterns + offset @ factor,
            "log_scale": GENTLE * xp.matmul(constant(self._whitening[:a, :a], stretch), spread),
        }

    def _shear(self, variables: Weights) -> Weights:
        hidden, directions = variables["shear.hidden"], variables["shear.directions"]
        xp, a = namespace(hidden), self.nonlinear
        seen = xp.linalg.solve(directions @ directions.T, directions @ hidden[a:])
        rows = [
            constant(self._whitening[:a, :a], hidden) @ hidden[:a],
            hidden[a:] - directions.T @ seen,
        ]
        bias, output = variables["shear.bias"] / REACH, REACH**2 * variables["shear.output"]
        return {
            "hidden": xp.concat(rows) / REACH,
            "hidden_bias": bias,
            "output": output,
            "output_bias": -hyperbola(bias) @ output,
            "directions": directions,
        }

    def _autoregressive(self, variables: Weights) -> Weights:
        like, a, bends = variables["bend"], self.nonlinear, self._block.bends
        masks = self._block.masks()
        hidden, output = (
            variables[f"block.{name}"] * constant(masks[name] * 1.0, like)
            for name in ("hidden", "output")
        )
        weights = self._network(variables["block.curve"], hidden, variables["block.bias"], output)
        # The whitening is folded into each coordinate's shift and scale.
        whitening = self._whitening[:a, :a]
        conditional_sigma = 1 / np.diag(whitening)
        # Each coordinate's scale feeds those after it, so errors compound along a long block.
        shape = min(1.0, LONG_BLOCK / a)
        unit = constant(np.concatenate([conditional_sigma, np.full((1 + bends) * a, shape)]), like)
        offset_unit = constant(np.concatenate([conditional_sigma, np.ones((1 + bends) * a)]), like)
        regression = np.zeros(masks["output"].shape)
        regression[: 2 * a : 2, :a] = -np.triu(whitening, 1) * conditional_sigma
        centres, log_widths = variables["block.bends"][0], variables["block.bends"][1]
        return weights | {
            "output": weights["output"] * unit + constant(regression, like),
            "output_bias": weights["output_bias"] * unit + variables["block.offset"] * offset_unit,
            "log_scale": constant(np.log(conditional_sigma), like),
            "bend_centre": centres + constant(np.linspace(-1.5, 1.5, bends)[:, None], like),
            "bend_width": _width(log_widths, 2.0),
        }


def _bend(variables: Array, centre: float, width: float) -> Weights:
    return {
        "strength": squash(variables[0], MAX_STRENGTH),
        "centre": centre + variables[1],
        "width": _width(variables[2], width),
    }


def _width(variable: Array, start: float) -> Array:
    """Kept finite, since a very wide bend loses its digits to rounding."""
    return start * namespace(variable).exp(squash(variable, 4.0))
