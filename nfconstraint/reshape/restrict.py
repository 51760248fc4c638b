"""Integrate coordinates out of a flow in closed form, by editing its layers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from nfconstraint.architecture import Wall
from nfconstraint.arrays import Floats, Weights
from nfconstraint.layers import Affine, AnyLayer, Autoregressive, Bend, Coupling, Shear, Triangular
from nfconstraint.parameters import Parameters
from nfconstraint.reshape.part import Part, Stack
from nfconstraint.reshape.ranges import ENDLESS, limits

Mask = NDArray[np.bool_]


def restrict(part: Part, kept: Sequence[int]) -> Part:
    """The smallest flow at hand with the same marginal over the parameters at `kept`.

    Those come first, and then whatever is still to be integrated out; if nothing is, the result
    is the marginal itself. Bounds on the parameters that have gone are ignored.
    """
    keep, layers = np.isin(part.order, kept), [layer for layer, _ in part.stack]
    while not _closed_form(layers, keep):
        keep[np.argmin(keep)] = True
    coordinates = np.array(part.order)[keep].tolist()
    positions = [*kept, *sorted(set(coordinates) - set(kept))]
    # A shear sees the dropped coordinates only through its units. That many stand in for them.
    spare = sum(
        min(int((~keep[x.start :]).sum()), x.units)
        for x in layers
        if isinstance(x, Shear) and keep[x.start :].any()
    )
    parameters = part.parameters.subset(positions)
    if spare:
        parameters = _numbered(
            np.pad(parameters.lower, (0, spare), constant_values=-np.inf),
            np.pad(parameters.upper, (0, spare), constant_values=np.inf),
            np.pad(parameters.is_periodic, (0, spare)),
        )
    order = (*map(positions.index, coordinates), *range(len(positions), len(parameters)))
    walls = tuple(wall for wall, stays in zip(part.walls, keep, strict=False) if stays)
    return Part(parameters, order, _stack(part.stack, keep, spare), walls, part.log_share)


def straighten(part: Part, start: int) -> Part:
    """Unbend and unwrap the parameters from `start` on, which makes them easier to integrate."""
    order, count = np.array(part.order), len(part.walls)
    own = order >= start
    ranges = [part.parameters.lower, part.parameters.upper]
    bounds = np.where(part.parameters.is_periodic, ranges, limits(part.parameters))[:, order]
    walls = np.full_like(bounds, np.nan)
    walls[:, :count] = np.array([(w.lower, w.upper) for w in part.walls], float).reshape(-1, 2).T
    ends = np.vstack([np.where(own & part.parameters.is_periodic[order], walls, bounds), walls])
    stack = list(part.stack)
    leading = takewhile(lambda step: isinstance(step[0], Affine | Bend), part.stack)
    for i, (layer, weights) in enumerate(leading):
        moved = own & (abs(ends) < ENDLESS)
        ends = np.where(moved, layer.forward(weights, np.where(moved, ends, 0.0))[0], ends)
        identity = {"centre": 0.0, "scale": 1.0} if isinstance(layer, Affine) else {"strength": 0.0}
        plain = {k: np.where(own[: len(weights[k])], v, weights[k]) for k, v in identity.items()}
        stack[i] = layer, {**weights, **plain}
    lower, upper = ends[:2, np.argsort(order)]
    angles = part.parameters.is_periodic & (np.arange(len(order)) < start)
    pairs = np.where(np.isnan(ends), None, ends)[2:, :count].T  # type: ignore[call-overload]
    moved_walls = tuple(Wall(lower=low, upper=high) for low, high in pairs)
    return replace(part, parameters=_numbered(lower, upper, angles), stack=stack, walls=moved_walls)


def _numbered(lower: Floats, upper: Floats, angles: Mask) -> Parameters:
    return Parameters(map(str, range(len(lower))), lower, upper, map(str, np.flatnonzero(angles)))


def _closed_form(layers: Sequence[AnyLayer], keep: Mask) -> bool:
    """Whether `_stack` can drop the coordinates outside `keep`."""

    def leading(mask: Mask) -> bool:
        return bool(mask[: mask.sum()].all())

    def white_after(i: int, start: int) -> bool:
        later = layers[i + 1 :]
        return all(isinstance(x, Autoregressive | Bend) and x.size <= start for x in later)

    def last_shear(i: int, start: int) -> bool:
        return (
            0 < i < len(layers)
            and layers[i - 1] == Triangular(start=start)
            and isinstance(shear := layers[i], Shear)
            and shear.start == start
            and white_after(i, start)
        )

    def allows(i: int, layer: AnyLayer) -> bool:
        if isinstance(layer, Affine | Bend):
            return True
        if isinstance(layer, Autoregressive):
            return leading(keep[: layer.size])
        if not isinstance(layer, Coupling | Triangular | Shear):
            return False
        start = layer.start
        if not keep[start:].any():
            return True
        if isinstance(layer, Triangular):
            return leading(keep[start:]) or white_after(i, start) or last_shear(i + 1, start)
        return bool(keep[:start].all()) and (isinstance(layer, Coupling) or last_shear(i, start))

    return bool(keep.all()) or all(allows(i, layer) for i, layer in enumerate(layers))


def _stack(stack: Stack, keep: Mask, spare: int) -> Stack:
    """The layers on the kept coordinates and `spare` new ones, which only a shear touches."""
    if keep.all():
        return stack
    result: Stack = []
    for i, (layer, weights) in enumerate(stack):
        if isinstance(layer, Affine):
            centre, scale = weights["centre"][keep], weights["scale"][keep]
            padded = {"centre": np.r_[centre, [0.0] * spare], "scale": np.r_[scale, [1.0] * spare]}
            result.append((layer, padded))
        elif isinstance(layer, Bend | Autoregressive):
            if (mine := keep[: layer.size]).any():
                result.append(_leading(layer, weights, mine))
        else:
            assert isinstance(layer, Coupling | Triangular | Shear)  # as `_closed_form` has checked
            if not (mine := keep[layer.start :]).any():
                continue
            if isinstance(layer, Coupling):
                columns = {
                    name: np.pad(w[..., mine], [(0, 0)] * (w.ndim - 1) + [(0, spare)])
                    for name, w in weights.items()
                    if name in ("output", "output_bias", "log_scale")
                }
                result.append((layer, {**weights, **columns}))
            elif isinstance(layer, Triangular):
                count = int(mine.sum())
                matrix = np.eye(count + spare)
                matrix[:count, :count] = np.triu(np.linalg.inv(_axes(weights, mine)[1][:count]))
                result.append(
                    (Triangular(start=int(keep[: layer.start].sum())), {"matrix": matrix})
                )
            else:
                result.append((layer, _shear(layer, weights, stack[i - 1][1], mine, spare)))
    return result


def _leading(
    layer: Bend | Autoregressive, weights: Weights, keep: Mask
) -> tuple[AnyLayer, Weights]:
    size = int(keep.sum())
    if isinstance(layer, Bend):
        return Bend(size=size), {name: w[keep] for name, w in weights.items()}
    # The first unit always stays, as a layer needs one. If it saw a dropped input, none reads it.
    degrees = (min(layer.degrees[0], size - 1), *(d for d in layer.degrees[1:] if d < size))
    units, controls = len(degrees), np.tile(keep, 2 + layer.bends)
    inputs = np.r_[: 2 * size, 2 * layer.size : 2 * layer.size + units]
    networked = {
        "hidden": weights["hidden"][: 2 * size, :units],
        "hidden_bias": weights["hidden_bias"][:units],
        "output": weights["output"][inputs][:, controls],
        "output_bias": weights["output_bias"][controls],
    }
    own = {name: w[..., keep] for name, w in weights.items() if name not in networked}
    return Autoregressive(size=size, bends=layer.bends, degrees=degrees), own | networked


def _axes(triangular: Weights, keep: Mask, *more: Floats) -> tuple[Floats, Floats]:
    """QR factors whose first axes span the white directions that move the kept coordinates."""
    moves = np.linalg.inv(triangular["matrix"])[:, keep]
    axes, factor = np.linalg.qr(np.hstack([moves, *more]))
    signs = np.where(np.diag(factor) < 0, -1.0, 1.0)
    return axes * signs, factor * signs[:, None]


def _shear(layer: Shear, weights: Weights, triangular: Weights, keep: Mask, spare: int) -> Weights:
    """Along any axis that is neither kept nor seen by a unit, the density integrates to one."""
    given, seen = np.split(weights["hidden"], [layer.start])
    axes = _axes(triangular, keep, seen)[0][:, : keep.sum() + spare]
    turned = {
        "hidden": np.vstack([given, axes.T @ seen]),
        "directions": weights["directions"] @ axes,
    }
    return {**weights, **turned}
