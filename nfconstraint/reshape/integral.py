"""The cost of some parameters, integrated over the others by importance sampling.

Whatever has a closed form goes first. The rest is drawn from truncated Gaussians around each
conditional minimum. Every point uses the same quasi-random nodes, so the estimate is smooth and
most of its error is a constant, which no Δχ² sees.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special
from scipy.stats import qmc

from nfconstraint import truncation
from nfconstraint.arrays import Floats, log_sum_exp
from nfconstraint.model import Model
from nfconstraint.reshape.box import close_ends
from nfconstraint.reshape.cost import Cost, batched, compiled
from nfconstraint.reshape.estimate import FAR_WIDTH, Estimate, pilots, rms_difference
from nfconstraint.reshape.fibre import ROWS, Fibre
from nfconstraint.reshape.minimise import Minima
from nfconstraint.reshape.part import Part
from nfconstraint.reshape.ranges import limits
from nfconstraint.reshape.restrict import straighten

# Nodes around each minimum, with the RMS error in Δχ² that is good enough at that price.
LADDER = ((32, 0.02), (128, 0.04), (512, 0.08), (2048, 0.16))
# The gradient is a noisier estimate than the value. Beyond this RMS error for each σ, training
# does without it, and that is quick only for a few parameters.
GRADIENT_NOISE, FEW = 0.03, 20
MOMENT_DRAWS = 512
TOLERANCE = 1e-5
# In σ. The minimiser leaves a position uncertain by a few times less.
SAME_PLACE = 0.02
SKEW_PAIRS = 8
HESSIAN_STEP = 0.05
# Where the cost is flat, a proposal is this much wider than the average conditional density.
WIDEST = 2.0
NUMBERS_AT_ONCE = 2**20


def marginal_cost(model: Model, parts: Sequence[Part], kept: Sequence[int]) -> Estimate:
    """`parts` are the model's, restricted to `kept`. The error is measured on other nodes."""
    far = pilots(model, kept, seed=0, width=FAR_WIDTH)
    integrals = [_Integral(part, far) for part in parts]
    fresh = pilots(model, kept, seed=1)

    def rule(nodes: int, local: bool, seed: int) -> Cost:
        terms = [integral.rule(nodes, local, seed) for integral in integrals]

        def cost(points: Floats) -> tuple[Floats, Floats]:
            values, gradients = map(np.array, zip(*(term(points) for term in terms), strict=True))
            return _pooled(np.moveaxis(-values, 0, -1), np.moveaxis(gradients, 0, -2))

        return cost

    whiten = np.linalg.cholesky(model.covariance[np.ix_(kept, kept)])
    # Each rung is tried with one proposal shape for all points, and with each point's own.
    tried: list[tuple[float, Cost, bool]] = []
    for nodes, enough in LADDER:
        for local in (False, True):
            cost = rule(nodes, local, seed=0)
            (values, slopes), finer = cost(fresh), rule(4 * nodes, local, seed=1)(fresh)
            noise = math.sqrt(np.mean(np.square((slopes - finer[1]) @ whiten)))
            tried.append((rms_difference(values, finer[0]), cost, noise < GRADIENT_NOISE))
        error, cost, gradients = min(tried, key=lambda entry: entry[0])
        if error <= enough and (gradients or len(kept) <= FEW):
            break
    return Estimate.over(model, kept, cost, error)._replace(gradients=gradients)


def _pooled(log_terms: Floats, gradients: Floats) -> tuple[Floats, Floats]:
    """The cost of a sum of terms along the last axis, given the gradients of their own costs."""
    total = log_sum_exp(np.moveaxis(log_terms, -1, 0))
    shares = np.exp(log_terms - total[..., None])
    return -total, (shares[..., None, :] @ gradients)[..., 0, :]


class _Proposal(NamedTuple):
    """For each of N points, `centre + factor @ white` with each white coordinate near `drift`.

    The first coordinates are truncated one after another, to stay within `bounds`.
    """

    centre: Floats
    factor: Floats
    inverse: Floats
    """Of `factor`, which several proposals share."""
    drift: Floats
    bounds: Floats

    def draw(self, base: Floats) -> Floats:
        white = base + self.drift[:, None]
        for k in range(self.bounds.shape[1]):
            low, high = (end[..., k] for end in self._ends(white))
            white[..., k] = self.drift[:, None, k] + truncation.confine(base[:, k], low, high)
        return self.centre[:, None] + white @ self.factor.mT

    def log_prob(self, points: Floats) -> Floats:
        white = (points - self.centre[:, None]) @ self.inverse.mT
        scales = np.linalg.diagonal(self.factor) * math.sqrt(2 * math.pi)
        return (
            -0.5 * np.square(white - self.drift[:, None]).sum(axis=-1)
            - truncation.log_mass(*self._ends(white)).sum(axis=-1)
            - np.log(scales).sum(axis=-1, keepdims=True)
        )

    def _ends(self, white: Floats) -> tuple[Floats, Floats]:
        count = self.bounds.shape[1]
        factor = self.factor[:, :count, :count]
        centre = self.centre[:, None, :count] + white[..., :count] @ np.tril(factor, -1).mT
        ends = (self.bounds[:, None, None] - centre) / np.linalg.diagonal(factor)[:, None]
        return close_ends(*ends - self.drift[:, None, :count])


class _Integral:
    """One component's integral over all its parameters after the given ones."""

    def __init__(self, part: Part, pilots: Floats) -> None:
        self._log_share, self._given = part.log_share, pilots.shape[1]
        part = straighten(part, self._given)
        self._joint, self._size = compiled(part.density), len(part.order) - self._given
        if self._size:
            draws = MOMENT_DRAWS * self._size
            self._fibre = Fibre(self._joint, part, range(self._given), draws)
            self._fibre.prune(pilots)
            self._factor: Floats = linalg.cholesky(self._fibre.covariance, lower=True)
            ends = limits(part.parameters)[:, self._fibre.free]
            self._bounds = ends[:, np.isfinite(ends).any(axis=0)]

    def rule(self, nodes: int, local: bool, seed: int) -> Cost:
        """The estimate from `nodes` nodes around each minimum, shaped by its Hessian if `local`."""
        if not self._size:
            return self._with_share(self._joint)
        anchors = len(self._fibre.anchors)
        rng = np.random.default_rng(seed)
        bases = [_nodes(nodes // 2, self._size, rng) for _ in range(2 * anchors)]
        numbers = anchors * max(nodes, self._size) * (self._given + self._size)
        rows = max(NUMBERS_AT_ONCE // numbers, 1)

        def estimate(points: Floats) -> tuple[Floats, Floats]:
            found = self._fibre.minima(points, TOLERANCE)
            blocks = [
                self._integrate(Minima(*(a[:, i : i + rows] for a in found)), bases, local)
                for i in range(0, len(points), rows)
            ]
            values, gradients = map(np.concatenate, zip(*blocks, strict=True))
            return values, gradients

        return self._with_share(batched(estimate, ROWS))

    def _with_share(self, cost: Cost) -> Cost:
        def shared(points: Floats) -> tuple[Floats, Floats]:
            values, gradients = cost(points)
            return values - self._log_share, gradients

        return shared

    def _integrate(self, found: Minima, bases: list[Floats], local: bool) -> tuple[Floats, Floats]:
        points, gradients, owners = self._distinct(found)
        factor, slope = self._factor[None], self._fibre.slope[None]
        if local:
            factor, slope = self._curvature(points, gradients)
        inverse, drift = np.linalg.inv(factor), self._drift(points, gradients, factor)
        proposals, slopes = [], []
        for own in owners:
            centre, shape = points[own][:, self._fibre.free], own if local else [0]
            # One proposal fits the peak, and a wider one keeps the weights of the tails bounded.
            for k in (1.0, 1 + 1.2 / math.sqrt(self._size)):
                widened = factor[shape] * k, inverse[shape] / k, drift[own] / k
                proposals.append(_Proposal(centre, *widened, self._bounds))
            slopes.append(slope[shape])
        nodes = np.hstack([p.draw(base) for p, base in zip(proposals, bases, strict=True)])
        log_proposal = log_sum_exp(np.array([p.log_prob(nodes) for p in proposals]))
        values, gradients = self._at(found.points[0], nodes)
        terms = np.concatenate(
            [gradients[..., : self._given], self._controls(nodes, gradients)], -1
        )
        value, mean = _pooled(-values - log_proposal - math.log(len(bases[0])), terms)
        # Following the minimum as the given parameters move cancels most of the gradient's noise.
        depths = special.softmax(-found.values, axis=0)[..., None]
        controls = mean[:, self._given :, None]
        following = sum(
            d * (slope @ controls)[..., 0] for d, slope in zip(depths, slopes, strict=True)
        )
        return value, mean[:, : self._given] + following

    def _distinct(self, found: Minima) -> tuple[Floats, Floats, NDArray[np.intp]]:
        """The distinct minima, their gradients, and which one each anchor reached at each point.

        Most anchors reach the same one, and measuring its shape is the dearest step.
        """
        pulls = found.points[..., self._fibre.free] / np.linalg.norm(self._factor, axis=1)
        first = np.array([(abs(pulls - own).max(axis=-1) < SAME_PLACE).argmax(0) for own in pulls])
        count = first.shape[1]
        chosen, owners = np.unique(first * count + np.arange(count), return_inverse=True)
        at = np.divmod(chosen, count)
        return found.points[at], found.gradients[at], owners.reshape(first.shape)

    def _at(self, points: Floats, nodes: Floats) -> tuple[Floats, Floats]:
        """The joint cost with the free parameters of each point at each of its nodes."""
        full = np.repeat(points[:, None], nodes.shape[1], axis=1)
        full[..., self._fibre.free] = nodes
        return self._joint(full)

    def _curvature(self, points: Floats, gradients: Floats) -> tuple[Floats, Floats]:
        """The Cholesky factor of the inverse Hessian, and how the minimum follows the given."""
        free = self._fibre.free
        nodes = points[:, None, free] + HESSIAN_STEP * self._factor.T
        change = (self._at(points, nodes)[1] - gradients[:, None]) / HESSIAN_STEP
        hessian = change[..., free] @ self._factor
        curvatures, axes = np.linalg.eigh((hessian + hessian.mT) / 2)
        inverse = axes / np.maximum(curvatures, WIDEST**-2)[:, None] @ axes.mT
        slope = -change[..., : self._given].mT @ inverse @ self._factor.T
        return self._factor @ np.linalg.cholesky(inverse), slope

    def _drift(self, points: Floats, gradients: Floats, factor: Floats) -> Floats:
        """How far the mass lies from each minimum, in the white coordinates of `factor`."""
        free = self._fibre.free
        centre, slope = points[:, free], gradients[:, free]
        # Curved valleys put the mean well away from the minimum. The mean gradient says where.
        around = np.random.default_rng(0).choice([-1.0, 1.0], (SKEW_PAIRS, self._size))
        nodes = centre[:, None] + np.vstack([around, -around]) @ factor.mT
        excess = self._at(points, nodes)[1][..., free].mean(axis=1) - slope
        skew = -(excess[:, None] @ factor)[:, 0]
        skew /= np.sqrt(1 + 2 * np.square(skew).mean(axis=1, keepdims=True))
        # Only a parameter that is pressed against its bound still has a slope at the minimum.
        return skew - slope * np.linalg.diagonal(factor)

    def _controls(self, nodes: Floats, gradients: Floats) -> Floats:
        """Control variates: the free gradients, faded out at the bounds so that they average 0."""
        count, controls = self._bounds.shape[1], gradients[..., self._fibre.free]
        sigma = np.linalg.norm(self._factor[:count], axis=1)
        low = np.tanh((nodes[..., :count] - self._bounds[0]) / sigma)
        high = np.tanh((self._bounds[1] - nodes[..., :count]) / sigma)
        fading = ((1 - low**2) * high - (1 - high**2) * low) / sigma
        controls[..., :count] = low * high * controls[..., :count] - fading
        return controls


def _nodes(count: int, size: int, rng: np.random.Generator) -> Floats:
    """Quasi-random unit Gaussian points in opposite pairs."""
    half = special.ndtri(qmc.Sobol(size, seed=rng).random(count // 2) + 2.0**-31)
    return np.vstack([half, -half])
