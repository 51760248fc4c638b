"""Models that are exactly Gaussian inside their bounds: how to build one and how to know one."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nfconstraint import sampling
from nfconstraint.architecture import MAX_IMAGES, Wall
from nfconstraint.arrays import Floats
from nfconstraint.layers import Affine, AnyLayer, Autoregressive, Coupling, Triangular
from nfconstraint.model import Model
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Gaussian
from nfconstraint.reshape.part import Part, Stack, join
from nfconstraint.reshape.ranges import bounded

# The images of an angle span this many σ, which leaves out less than rounding does.
IMAGE_SPAN = 16.0
# With more of the mass than this inside the bounds, plain rejection is the quicker sampler.
PLENTY = 0.5


def build(gaussian: Gaussian, parameters: Parameters) -> Model:
    """`gaussian`, cut off at the bounds and wrapped around each periodic parameter."""
    log_mass, peak = 0.0, gaussian.mean
    if bounded(parameters):
        from nfconstraint.reshape.box import Box  # SciPy's optimisers are slow to import

        box = Box(gaussian, parameters)
        log_mass, peak = box.log_mass(), box.peak
    architecture, weights = join([_part(gaussian, parameters)], log_mass)
    return Model(parameters, architecture, weights, parameters.wrap(peak), gaussian.covariance)


def recognise(model: Model) -> Gaussian | None:
    """The Gaussian that `model` cuts and wraps, if that is all that it is."""
    component, *others = model.architecture.components
    weights, names, back = model.weights, model.parameters.names, np.argsort(component.order)
    if others or component.layers[0] != Affine():
        return None
    if component.layers[1:] == (Triangular(start=0),):
        factor = (model.density.weights["0.1.inverse"] * weights["0.0.scale"])[:, back]
        return Gaussian(names, weights["0.0.centre"][back], factor.T @ factor)
    if model.parameters.periodic:
        candidate = Gaussian(names, weights["0.0.centre"][back], model.covariance)
        plan, expected = join([_part(candidate, model.parameters)])
        if plan.components == (component,) and all(
            np.allclose(weights[name], value, rtol=1e-9, atol=1e-12)
            for name, value in expected.items()
        ):
            return candidate
    return None


def blocks(model: Model, rng: np.random.Generator, device: Any = None) -> Iterator[Floats]:
    """`sampling.blocks`, except for a Gaussian whose bounds would reject most of those."""
    if model.architecture.log_mass < math.log(PLENTY) and (gaussian := recognise(model)):
        from nfconstraint.reshape.box import Box

        return Box(gaussian, model.parameters).blocks(rng)
    return sampling.blocks(model.density, rng, device)


def _part(gaussian: Gaussian, parameters: Parameters) -> Part:
    size, angles = len(parameters), len(parameters.periodic)
    order = np.argsort(~parameters.is_periodic, kind="stable")
    mean, sigma = gaussian.mean[order], gaussian.sigma[order]
    correlation = gaussian.covariance[np.ix_(order, order)] / np.outer(sigma, sigma)
    whiten = np.triu(np.linalg.inv(np.linalg.cholesky(correlation)).T)
    stack: Stack = [(Affine(), {"centre": mean, "scale": sigma})]
    # Angles need walls, and only networks may precede those. Here the networks are linear.
    rest = whiten[angles:, angles:]
    if 0 < angles < size:
        coupling = Coupling(start=angles, units=1)
        linear = _zeros(coupling, size)
        linear["output"][: 2 * angles : 2] = -np.linalg.solve(rest.T, whiten[:angles, angles:].T).T
        stack.append((coupling, linear))
    if angles < size:
        stack.append((Triangular(start=angles), {"matrix": rest}))
    if angles:
        last = Autoregressive(size=angles, bends=1, degrees=(0,))
        linear, own = _zeros(last, size), whiten[:angles, :angles]
        linear["output"][: 2 * angles : 2, :angles] = -np.triu(own, 1) / np.diag(own)
        linear |= {"log_scale": -np.log(np.diag(own)), "bend_width": np.ones((1, angles))}
        stack.append((last, linear))
    walls = _walls(mean[:angles], sigma[:angles], parameters.period[order[:angles]])
    return Part(parameters, tuple(order.tolist()), stack, walls)


def _zeros(layer: AnyLayer, size: int) -> dict[str, Floats]:
    return {name: np.zeros(shape) for name, shape in layer.shapes(size).items()}


def _walls(mean: Floats, sigma: Floats, periods: Floats) -> tuple[Wall, ...]:
    # Two turns keep the density continuous opposite its peak.
    turns = np.clip(np.ceil(IMAGE_SPAN * sigma / periods), 2, MAX_IMAGES)
    while turns.prod() > MAX_IMAGES:
        turns[np.argmax((turns - 1) * periods / sigma)] -= 1
    return tuple(
        Wall(lower=centre - half, upper=centre + half)
        for centre, half in zip(mean, turns * periods / 2, strict=True)
    )
