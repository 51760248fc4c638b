"""What lets Minuit use a flow's exact derivatives beside a cost that has none."""

from collections.abc import Callable

import numpy as np

from nfconstraint.arrays import Floats

Function = Callable[[Floats], float]

FIRST_STEP = 0.01
SHRINKS = 8
# Changes of χ² over one step: above the first the curve bends, and the second is lost in rounding.
TOO_CURVED = 1e-3
TOO_FLAT = 1e-7
# In σ. Minuit's steps there and back leave rounding errors below this.
UNMOVED = 1e-10


def slope(
    chi2: Function, x: Floats, value: float, i: int, error: float, limits: tuple[float, float]
) -> float:
    """The derivative along `i` of a parabola through three points, none of them past a limit.

    `error` may be a mere guess, so the step adapts to the function.
    """
    lower, upper = limits

    def at(offset: float) -> float:
        if offset == 0:
            return value
        moved = x.copy()
        moved[i] += offset
        return chi2(moved)

    def parabola(step: float) -> tuple[float, float, float]:
        """The slope, the second difference, and the whole change."""
        side = int(x[i] - 2 * step < lower) - int(x[i] + 2 * step > upper)
        before, middle, after = (at((side + k) * step) for k in (-1, 0, 1))
        bend = before + after - 2 * middle
        change = abs(before - middle) + abs(after - middle)
        return ((after - before) / 2 - side * bend) / step, abs(bend), change

    longest = min(max(error, 1e-8 * abs(x[i])), (upper - lower) / 4)
    step = FIRST_STEP * longest
    found, bend, change = parabola(step)
    while change < TOO_FLAT * (1 + abs(value)) and bend < TOO_CURVED / 100 and step < longest / 5:
        step *= 10
        found, bend, change = parabola(step)
    for _ in range(SHRINKS):
        if bend <= TOO_CURVED:
            break
        step /= 10
        found, bend, change = parabola(step)
    return found


def expansion(centre: Floats, value: float, gradient: Floats, hessian: Floats) -> Function:
    """The second-order Taylor series. It is quick when few coordinates differ from `centre`."""
    half = hessian / 2
    curvature = abs(np.diag(hessian))
    unmoved = np.divide(UNMOVED, np.sqrt(curvature), out=np.zeros(len(half)), where=curvature > 0)

    def series(x: Floats) -> float:
        step = x - centre
        (moved,) = (abs(step) > unmoved).nonzero()
        return value + float((gradient + step[moved] @ half.take(moved, axis=0)) @ step)

    return series


def remembering(function: Function) -> Function:
    """`function`, called again only when its argument has changed."""
    last, value = None, 0.0

    def remembered(x: Floats) -> float:
        nonlocal last, value
        if (key := x.tobytes()) != last:
            last, value = key, function(x)
        return value

    return remembered
