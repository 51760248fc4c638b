"""From a normflows model to a `Flow`, checked against the original."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import normflows
import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import ValidationError

from nfconstraint.adapters.normflows.layers import Translation
from nfconstraint.adapters.normflows.networks import unsupported
from nfconstraint.assembly import assemble
from nfconstraint.density import Density
from nfconstraint.document import About
from nfconstraint.errors import InputError
from nfconstraint.flow import Flow
from nfconstraint.parameters import Parameters
from nfconstraint.reshape.part import Part, join

CHECK_POINTS = 256
# Some layers of normflows add up their log-determinants in float32, whatever the model's precision.
TOLERANCE = 1e-6


def from_normflows(
    model: Any,
    names: Iterable[str],
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
) -> Flow:
    """The density of a `normflows.NormalizingFlow`, whose columns are the parameters in `names`.

    It is that of the model in float64 and in evaluation mode; `model` itself is not changed. Bounds
    cut it off, and what is left is normalised again.
    """
    parameters = Parameters(names, lower, upper)
    if getattr(type(model), "log_prob", None) is not normflows.NormalizingFlow.log_prob:
        raise unsupported(model, "model", "only the density of a plain NormalizingFlow is known")
    model = copy.deepcopy(model).cpu().double().eval().requires_grad_(False)
    translation = Translation(len(parameters))
    try:
        order = tuple(np.argsort(translation.of_model(model)).tolist())
        architecture, weights = join([Part(parameters, order, translation.stack[::-1], walls=())])
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"a .nfm file cannot hold {error.title} {problem['loc'][0]}: {problem['msg']}"
        ) from None
    architecture.check(parameters, weights)
    _compare(Density.invertible(parameters, architecture, weights), model)
    about = About(provenance={"imported_from": f"normflows {normflows.__version__}"})
    return Flow(replace(assemble(parameters, architecture, weights), about=about))


def _compare(density: Density, model: Any) -> None:
    """A hook or a patched method changes a layer's values without changing its class."""
    base = np.random.default_rng(0).standard_normal((CHECK_POINTS, len(density.parameters)))
    with np.errstate(all="ignore"):
        points = density.from_base(base * np.linspace(0.5, 1.5, CHECK_POINTS)[:, None])
        found = density.log_prob(points)
    if not np.isfinite(found).all():
        raise InputError("the model's density is not finite at some of its own draws")
    if not density.parameters.contains(points).any():
        raise InputError("none of the model's draws is inside the bounds")
    expected = model.log_prob(torch.tensor(points)).numpy()
    if not np.allclose(found, expected, rtol=TOLERANCE, atol=TOLERANCE):
        raise InputError(
            f"the model's log-density differs by {abs(found - expected).max():.2g} "
            "from that of its layers as normflows defines them"
        )
