"""Models with random weights, one of each kind that a file can hold. None needs training."""

from functools import cache

import numpy as np

from nfconstraint import Flow
from nfconstraint.architecture import Architecture, Component, Wall
from nfconstraint.assembly import assemble
from nfconstraint.layers import (
    Affine,
    AffineCoupling,
    Asinh,
    Autoregressive,
    Bend,
    Coupling,
    Linear,
    Logit,
    Shear,
    Spline,
    Triangular,
)
from nfconstraint.layers.activation import Activation
from nfconstraint.layers.affine_coupling import Hidden
from nfconstraint.parameters import Parameters

KINDS = ("plain", "sheared", "walls", "cut", "mixture", "periodic")
STORED_KINDS = (*KINDS, "splines")
"""With a model that has kinks, where differences and Hessians mislead."""


def random_weights(layer, dimension, rng, size=0.3):
    """Valid weights that are well away from the identity."""
    weights = {
        name: size * rng.normal(size=shape) / np.sqrt(shape[0] if len(shape) == 2 else 1)
        for name, shape in layer.shapes(dimension).items()
    }
    for name in {"scale", "width", "bend_width"} & weights.keys():
        weights[name] = np.exp(weights[name]) * (1 if name == "scale" else 2)
    if isinstance(layer, Asinh | Logit):  # so that the density's tails stay within reach
        weights["width"] *= 1 if isinstance(layer, Asinh) else 0.25
    if isinstance(layer, Logit):
        weights["upper"] = weights["lower"] + np.exp(weights["upper"])
    if isinstance(layer, Bend):
        weights["strength"] = 0.9 * np.tanh(weights["strength"])
    if isinstance(layer, Triangular):
        matrix = weights["matrix"]
        weights["matrix"] = np.triu(2 * matrix, 1) + np.diag(np.exp(np.diag(matrix)))
    if isinstance(layer, Shear):
        axes = np.linalg.qr(weights["directions"].T)[0]
        weights["directions"] = axes.T
        weights["hidden"] *= 2
        weights["hidden"][layer.start :] -= axes @ (axes.T @ weights["hidden"][layer.start :])
    if isinstance(layer, Linear):
        weights["lower"] = np.tril(2 * weights["lower"], -1) + np.eye(len(layer.moved))
        diagonal = np.diag(weights["upper"])
        weights["upper"] = np.triu(2 * weights["upper"], 1) + np.diag(np.sign(diagonal) + diagonal)
    if isinstance(layer, Spline):
        weights["tail_bound"] = np.resize([3.0, 4.0], len(layer.moved))
    if isinstance(layer, Autoregressive | Spline):
        weights |= {name: weights[name] * mask for name, mask in layer.masks().items()}
    return weights


def stack(dimension, nonlinear, sheared=False):
    """The layers that training uses."""
    layers = [Affine(), Bend(size=dimension), Bend(size=nonlinear)]
    if nonlinear < dimension:
        layers += [Coupling(start=nonlinear, units=6), Triangular(start=nonlinear)]
    if sheared:
        layers.append(Shear(start=nonlinear, units=6, rank=1))
    degrees = tuple(u * max(nonlinear - 1, 1) // 8 for u in range(8))
    return (*layers, Autoregressive(size=nonlinear, bends=2, degrees=degrees))


def spline_stack(dimension, nonlinear):
    """The layers of the paper's model and of imported ones."""
    block, rest = tuple(range(nonlinear)), tuple(range(nonlinear, dimension))
    hidden = (
        Hidden(units=6, activation=Activation(leak=0.1)),
        Hidden(units=4, activation=Activation(function="tanh")),
    )
    degrees = tuple(u * nonlinear // 6 for u in range(6))
    gelu = Activation(function="gelu")
    return (
        Affine(),
        Spline(moved=block[::-1], given=rest, bins=5, degrees=degrees, blocks=2, gated=True),
        Spline(
            moved=rest[::2], given=rest[1::2], bins=3, degrees=(0, 0), blocks=1, activation=gelu
        ),
        AffineCoupling(moved=rest[1:], given=rest[:1], hidden=hidden, max_log_scale=2.0),
        Linear(moved=rest + block),
    )


@cache
def random_flow(kind="plain", dimension=5, nonlinear=2, seed=0):
    """Parameters are `p0`, `p1` and so on, and the non-linear block is the last ones, reversed.

    - walls: the last parameter has a lower wall in the bulk, and the one before it has two.
    - cut: `p0` has a lower bound in its tail that is not a wall.
    - mixture: two components, apart in the last parameter.
    - periodic: the last parameter is an angle in [-π, π], with its peak near the seam.
    - splines: the layers that have kinks.
    """
    rng = np.random.default_rng(seed)
    names = [f"p{i}" for i in range(dimension)]
    lower, upper = np.full(dimension, -np.inf), np.full(dimension, np.inf)
    walls, centres = (), [0.0]
    if kind == "walls":
        lower[-2:], upper[-2] = (-1.0, -0.6), 1.5
        walls = (Wall(lower=-0.6, upper=None), Wall(lower=-1.0, upper=1.5))
    elif kind == "cut":
        lower[0] = -2.5
    elif kind == "mixture":
        centres = [-3.0, 3.0]
    elif kind == "periodic":
        lower[-1], upper[-1], centres = -np.pi, np.pi, [2.8]
        walls = (Wall(lower=2.8 - 4 * np.pi, upper=2.8 + 4 * np.pi),)
    component = Component(
        order=tuple(reversed(range(dimension))),
        layers=spline_stack(dimension, nonlinear)
        if kind == "splines"
        else stack(dimension, nonlinear, kind == "sheared"),
        walls=walls,
    )
    architecture = Architecture(components=(component,) * len(centres))
    weights = {"log_shares": 0.5 * np.arange(len(centres))}
    for prefix, layer in architecture.layers():
        weights |= {prefix + k: v for k, v in random_weights(layer, dimension, rng).items()}
        if isinstance(layer, Spline):  # at full size they make many separate peaks
            weights |= {prefix + k: weights[prefix + k] / 4 for k in ("output", "output_bias")}
    for c, centre in enumerate(centres):
        weights[f"{c}.0.centre"][0] += centre
    parameters = Parameters(names, lower, upper, names[-1:] if kind == "periodic" else ())
    return Flow(assemble(parameters, architecture, weights))


def gaussian_flow(mean, covariance, names=None, lower=None, upper=None):
    """An exact Gaussian, for closed forms. Bounds cut it off."""
    mean, covariance = np.asarray(mean, float), np.asarray(covariance, float)
    names = names or [f"p{i}" for i in range(len(mean))]
    component = Component(order=tuple(range(len(mean))), layers=(Affine(), Triangular(start=0)))
    sigma = np.sqrt(np.diag(covariance))
    factor = np.linalg.cholesky(covariance / np.outer(sigma, sigma))
    weights = {
        "log_shares": np.zeros(1),
        "0.0.centre": mean,
        "0.0.scale": sigma,
        "0.1.matrix": np.triu(np.linalg.inv(factor).T),
    }
    parameters = Parameters(names, lower, upper)
    return Flow(assemble(parameters, Architecture(components=(component,)), weights))
