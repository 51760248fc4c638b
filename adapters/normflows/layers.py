"""Each layer of normflows in terms of ours.

The translation walks from the base towards the parameters. `places` says which of our coordinates
holds each column of normflows at that stage, so that a permutation costs no layer.
"""

from typing import Any

import normflows
import numpy as np
import torch
from normflows import flows
from scipy import linalg

from nfconstraint.adapters.normflows import splines
from nfconstraint.adapters.normflows.block import Block
from nfconstraint.adapters.normflows.networks import Perceptron, Places, Site, unsupported
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.layers import Affine, AffineCoupling, Linear
from nfconstraint.layers.activation import Activation
from nfconstraint.layers.affine_coupling import Hidden
from nfconstraint.reshape.part import Stack


class Translation:
    def __init__(self, dimension: int) -> None:
        self.stack: Stack = []
        self._dimension = dimension

    def of_model(self, model: Any) -> Places:
        base, places = model.q0, np.arange(self._dimension)
        if type(base) is not normflows.distributions.DiagGaussian:
            raise unsupported(base, "q0", "the base must be a DiagGaussian")
        if base.shape != places.shape:
            raise InputError(
                f"the model's points have shape {base.shape}, but there are {len(places)} names"
            )
        temperature = 1.0 if base.temperature is None else base.temperature
        self._affine(places, base.loc, temperature * base.log_scale.exp())
        return self._in_turn(model.flows, Site(places, places[:0], "flows"))

    def _in_turn(self, layers: Any, site: Site) -> Places:
        places = site.places
        for i, layer in enumerate(layers):
            name = f"{site.name}[{i}]"
            if type(layer) not in _TRANSLATORS:
                raise unsupported(layer, name)
            places = _TRANSLATORS[type(layer)](self, layer, Site(places, site.context, name))
        return places

    def _composite(self, layer: Any, site: Site) -> Places:
        return self._in_turn(layer._flows, site)

    def _block(self, layer: Block, site: Site) -> Places:
        places = site.places.copy()
        inner = Site(places[layer.columns], places[layer.context], f"{site.name}.flows")
        places[layer.columns] = self._in_turn(layer.flows, inner)
        return places

    def _permute(self, layer: Any, site: Site) -> Places:
        return layer(torch.tensor(site.places[None]))[0][0].numpy()

    def _constant(self, layer: Any, site: Site) -> Places:
        if not getattr(layer, "data_dep_init_done", True):
            raise unsupported(layer, site.name, "it has seen no data yet, and so has no weights")
        self._affine(site.places, layer.t, layer.s.exp())
        return site.places

    def _affine(self, places: Places, centre: Any, scale: Any) -> None:
        weights = {"centre": np.zeros(self._dimension), "scale": np.ones(self._dimension)}
        weights["centre"][places], weights["scale"][places] = centre[0].numpy(), scale[0].numpy()
        self.stack.append((Affine(), weights))

    def _linear(self, layer: Any, site: Site) -> Places:
        size = len(site.places)
        images = layer.inverse(torch.eye(size + 1, size, dtype=torch.float64))[0].numpy()
        pivots, lower, upper = linalg.lu(images[:-1] - images[-1], check_finite=False)
        weights = {"lower": lower, "upper": upper, "shift": images[-1]}
        self.stack.append((Linear(moved=site.places.tolist()), weights))
        return site.places[pivots.argmax(axis=1)]

    def _coupling_block(self, layer: Any, site: Site) -> Places:
        split, coupling, _ = layer.flows
        given, moved = (half[0].numpy() for half in split(torch.tensor(site.places[None]))[0])
        network = Perceptron.of_linear(np.eye(len(given))).followed_by(
            coupling.param_map, site.name
        )
        outputs, (to_shift, to_scale) = network.identity, _halves(len(moved))
        if not coupling.scale:
            self._coupling(moved, given, network.times(to_shift))
            return site.places
        shift, scale = outputs[:, 0::2], outputs[:, 1::2]
        if coupling.scale_map == "exp":
            self._coupling(moved, given, network.times(np.hstack([shift, scale])))
        elif sign := {"sigmoid": 1, "sigmoid_inv": -1}.get(coupling.scale_map):
            # -log sigmoid(v + 2) = softplus(-v - 2)
            log_scale = network.times(-scale, -2.0).activated(Activation(function="softplus"))
            self._coupling(moved, given, log_scale.times(sign * to_scale))
            self._coupling(moved, given, network.times(shift @ to_shift))
        else:
            raise unsupported(layer, site.name, f"scale_map={coupling.scale_map!r} is unknown")
        return site.places

    def _masked_affine(self, layer: Any, site: Site) -> Places:
        mask, columns = layer.b[0].numpy(), np.eye(len(site.places))
        if not np.isin(mask, (0, 1)).all():
            raise unsupported(layer, site.name, "its mask is not all zeros and ones")
        given, moved = mask == 1, mask == 0
        to_shift, to_scale = _halves(int(moved.sum()))
        for module, half in ((layer.s, to_scale), (layer.t, to_shift)):
            if module is not torch.zeros_like:
                network = Perceptron.of_linear(columns[given]).followed_by(module, site.name)
                network = network.times(columns[:, moved] @ half)
                self._coupling(site.places[moved], site.places[given], network)
        return site.places

    def _coupling(self, moved: Places, given: Places, network: Perceptron) -> None:
        hidden = tuple(
            Hidden(units=len(bias), activation=function)
            for (_, bias), function in zip(network.layers, network.activations, strict=False)
        )
        weights: dict[str, Floats] = {}
        for k, (matrix, bias) in enumerate(network.layers):
            weights |= {f"matrix_{k}": matrix, f"bias_{k}": bias}
        layer = AffineCoupling(moved=moved.tolist(), given=given.tolist(), hidden=hidden)
        self.stack.append((layer, weights))

    def _autoregressive_spline(self, layer: Any, site: Site) -> Places:
        self.stack += splines.autoregressive(layer, site)
        return site.places

    def _coupled_spline(self, layer: Any, site: Site) -> Places:
        self.stack += splines.coupled(layer, site)
        return site.places


def _halves(size: int) -> list[Floats]:
    """The matrices that make outputs into a coupling's shifts, and into its log-scales."""
    return np.split(np.eye(2 * size), 2)


# By exact class, since a subclass may compute anything.
_TRANSLATORS: dict[type, Any] = {
    Block: Translation._block,
    flows.ActNorm: Translation._constant,
    flows.AffineConstFlow: Translation._constant,
    flows.AffineCouplingBlock: Translation._coupling_block,
    flows.AutoregressiveRationalQuadraticSpline: Translation._autoregressive_spline,
    flows.Composite: Translation._composite,
    flows.CoupledRationalQuadraticSpline: Translation._coupled_spline,
    flows.InvertibleAffine: Translation._linear,
    flows.LULinearPermute: Translation._linear,
    flows.MaskedAffineFlow: Translation._masked_affine,
    flows.Permute: Translation._permute,
}
