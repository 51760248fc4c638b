"""The spline layers of normflows in terms of ours, from the base towards the parameters."""

from typing import Any

import numpy as np
import torch

from nfconstraint.adapters.normflows.networks import Places, Site, activation, dense, unsupported
from nfconstraint.arrays import Floats
from nfconstraint.layers import Spline
from nfconstraint.layers.rational_quadratic import UNIT_SLOPE
from nfconstraint.reshape.part import Stack


def autoregressive(layer: Any, site: Site) -> Stack:
    spline, size = layer.mprqat, len(site.places)
    made = spline.autoregressive_net
    order = np.argsort(made.final_layer.degrees.numpy().reshape(size, -1)[:, 0])
    degrees = made.initial_layer.degrees.numpy()
    ours = _settings(spline, made, site, site.places[order], site.context, np.sort(degrees))
    own, bias = dense(made.initial_layer)
    context, more = dense(made.context_layer) if ours.gated else (own[:0], 0.0)
    first = {"input": np.vstack([context, own[order]]), "input_bias": bias + more}
    return [(ours, _weights(ours, spline, made, first, np.argsort(degrees), order))]


def coupled(layer: Any, site: Site) -> Stack:
    spline, network = layer.prqct, layer.prqct.transform_net
    if spline.tails != "linear":
        raise unsupported(layer, site.name, f"its tails are {spline.tails!r}, not 'linear'")
    kept = site.places[spline.identity_features.numpy()]
    moved = site.places[spline.transform_features.numpy()]
    matrix, bias = dense(network.initial_layer)
    given, degrees = np.concatenate([kept, site.context]), np.zeros(len(bias), int)
    ours = _settings(spline, network, site, moved, given, degrees)
    first = {"input": np.pad(matrix, ((0, len(moved)), (0, 0))), "input_bias": bias}
    weights = _weights(ours, spline, network, first, np.arange(len(bias)), np.arange(len(moved)))
    return [_unconditional(spline.unconditional_transform, kept), (ours, weights)]


def _unconditional(spline: Any, moved: Places) -> tuple[Spline, dict[str, Floats]]:
    logits = [spline.unnormalized_widths.numpy(), spline.unnormalized_heights.numpy()]
    controls = np.hstack([*logits, spline.unnormalized_derivatives.numpy() - UNIT_SLOPE])
    ours = Spline(moved=moved.tolist(), bins=logits[0].shape[1], degrees=(0,), blocks=0)
    zeros = {name: np.zeros(shape) for name, shape in ours.shapes(moved.max() + 1).items()}
    return ours, zeros | {"output_bias": controls.ravel(), "tail_bound": _bound(spline, len(moved))}


def _settings(
    spline: Any, network: Any, site: Site, moved: Places, given: Places, degrees: Places
) -> Spline:
    function = network.blocks[0].activation if network.blocks else torch.nn.ReLU()
    return Spline(
        moved=moved.tolist(),
        given=given.tolist(),
        bins=spline.num_bins,
        degrees=degrees.tolist(),
        blocks=len(network.blocks),
        gated=len(site.context) > 0,
        activation=activation(function, site.name),
    )


def _weights(
    ours: Spline, spline: Any, network: Any, first: dict[str, Floats], units: Places, order: Places
) -> dict[str, Floats]:
    """Those of a residual network whose `first` layer is known, with `units` and outputs sorted."""
    weights = dict(first)
    for k, block in enumerate(network.blocks):
        for name, linear in zip(("first", "second"), block.linear_layers, strict=True):
            matrix, weights[f"{name}_{k}_bias"] = dense(linear)
            weights[f"{name}_{k}"] = matrix[units]
        if ours.gated:  # by the context alone, which is the last of the given coordinates
            matrix, weights[f"gate_{k}_bias"] = dense(block.context_layer)
            weights[f"gate_{k}"] = np.pad(matrix, ((len(ours.given) - len(matrix), 0), (0, 0)))

    matrix, bias = dense(network.final_layer)
    output = np.vstack([matrix[units], bias]).reshape(len(units) + 1, len(order), -1)[:, order]
    # Only a network with this attribute has its logits scaled, and a MADE has none.
    output[..., : 2 * ours.bins] /= np.sqrt(getattr(network, "hidden_features", 1))
    output[-1, :, 2 * ours.bins :] -= UNIT_SLOPE
    return {name: value[..., units] for name, value in weights.items()} | {
        "output": output[:-1].reshape(len(units), -1),
        "output_bias": output[-1].ravel(),
        "tail_bound": _bound(spline, len(order))[order],
    }


def _bound(spline: Any, size: int) -> Floats:
    return torch.as_tensor(spline.tail_bound, dtype=torch.float64).numpy() * np.ones(size)
