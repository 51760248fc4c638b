"""The small network that sets one coordinate's transform from other coordinates.

Its one non-linearity is the hyperbola. That is quadratic near zero, which is the leading
correction to a Gaussian, and linear far out, so that extrapolation stays tame.
"""

from nfconstraint.arrays import Array, Weights, namespace, times
from nfconstraint.layers.base import Shapes, join

MAX_LOG_SCALE = 4.0


def hyperbola(x: Array) -> Array:
    return namespace(x).sqrt(1 + x * x)


def squash(x: Array, limit: float) -> Array:
    """Close to `x` near zero, and never beyond ±`limit`."""
    return x / hyperbola(x / limit)


def network_shapes(size: int, units: int, outputs: int) -> Shapes:
    return {
        "curve_slope": (size,),
        "curve_bias": (size,),
        "hidden": (2 * size, units),
        "hidden_bias": (units,),
        "output": (2 * size + units, outputs),
        "output_bias": (outputs,),
    }


def network(weights: Weights, x: Array) -> Array:
    """A linear function of each coordinate, of a curve of each, and of one hidden layer."""
    xp = namespace(x)
    curves = hyperbola(x * weights["curve_slope"] + weights["curve_bias"])
    inputs = xp.reshape(xp.stack([x.T, curves.T], axis=1), (2 * x.shape[1], -1)).T
    units = hyperbola(times(inputs, weights["hidden"]) + weights["hidden_bias"])
    return times(join(inputs, units), weights["output"]) + weights["output_bias"]
