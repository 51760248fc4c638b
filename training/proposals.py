"""Where the likelihood is called next: the kinds of draw that are made from a checkpoint."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from nfconstraint.architecture import Architecture, with_prefix
from nfconstraint.arrays import Floats
from nfconstraint.density import Density

PROFILE_SIGMAS = 6.0
CENTRE_SPREAD = 0.05


class Kind(IntEnum):
    PLAIN = 0
    """From the checkpoint itself."""
    WIDE = 1
    """With the non-linear block widened, to train the tails rather than extrapolate them."""
    PROFILE = 2
    """Near the ridge that one parameter's profile follows.

    A minimiser works there, at the centre of all the other parameters, where in many dimensions
    no ordinary draw ever falls.
    """
    CENTRE = 3
    """Close to a peak, which pins the model's mode."""


@dataclass(frozen=True)
class Proposal:
    density: Density
    nonlinear: int
    """How many leading base coordinates belong to the non-linear block."""
    peaks: Floats
    """Where each component has its peak of the likelihood, in its own base space."""
    factor: Floats
    """Row `i` is the direction in base space along which parameter `i` rises fastest."""
    interest: Floats
    """The chance of each parameter to be the one whose profile is followed."""
    shares: tuple[float, ...]
    """The chance of each `Kind`."""
    narrowing: float = 1.0
    """Each draw's non-linear block is narrowed by a factor between this and one."""

    @property
    def widening(self) -> float:
        return 1 + min(1.0, 1.6 / np.sqrt(self.nonlinear))


class Batch(NamedTuple):
    """Draws beyond a bound are kept, with zero likelihood and at no call."""

    points: Floats
    log_likelihood: Floats
    gradient: Floats | None
    log_proposal: Floats
    """The density that each point was drawn from."""
    log_checkpoint: Floats
    kind: NDArray[np.int64]


def alone(density: Density, component: int) -> Density:
    """One component of a mixture."""
    own = with_prefix(density.weights, f"{component}.")
    weights = {"log_shares": np.zeros(1)} | {f"0.{name}": value for name, value in own.items()}
    plan = density.architecture.components[component]
    return Density(density.parameters, Architecture(components=(plan,)), weights)


def draw(proposal: Proposal, count: int, seed: int) -> Batch:
    """Points that are yet to be evaluated. The seed decides them, wherever they are drawn."""
    rng, density = np.random.default_rng(seed), proposal.density
    size = len(density.parameters)
    kind = rng.choice(len(Kind), count, p=proposal.shares)
    centre, spread = np.zeros((count, size)), np.ones((count, size))
    spread[:, : proposal.nonlinear] = rng.uniform(proposal.narrowing, 1.0, (count, 1))
    spread[kind == Kind.WIDE, : proposal.nonlinear] *= proposal.widening
    on_ridge = np.flatnonzero(kind == Kind.PROFILE)
    followed = rng.choice(size, len(on_ridge), p=proposal.interest)
    distance = proposal.narrowing * PROFILE_SIGMAS * rng.uniform(-1, 1, len(on_ridge))
    near_peak = kind >= Kind.PROFILE
    shares = special.softmax(density.weights["log_shares"])
    source = rng.choice(len(shares), count, p=shares)
    centre[near_peak] = proposal.peaks[source[near_peak]]
    spread[kind == Kind.CENTRE] = CENTRE_SPREAD
    centre[on_ridge] += distance[:, None] * proposal.factor[followed]
    spread[on_ridge] *= rng.uniform(0.05, 1.0, (len(on_ridge), 1))

    noise = rng.standard_normal((count, size))
    base = centre + spread * noise
    with np.errstate(all="ignore"):
        # In a mixture's joint base space, no wide draw would reach the saddles between peaks.
        points = np.empty_like(base)
        for c in np.unique(source).tolist():
            points[source == c] = alone(density, c).from_base(base[source == c])
        log_checkpoint = density.log_prob(points)
    reweighting = ((base**2 - noise**2) / 2 - np.log(spread)).sum(axis=1)
    usable = np.isfinite(log_checkpoint)
    return Batch(
        points[usable],
        np.full(usable.sum(), np.nan),
        None,
        (log_checkpoint + reweighting)[usable],
        log_checkpoint[usable],
        kind[usable],
    )
