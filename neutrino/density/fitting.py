"""Maximum likelihood on a sample of events, by the loop that also fits chains. Imports JAX."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from nfconstraint.arrays import Array, Floats, namespace
from nfconstraint.assembly import assemble
from nfconstraint.density import Density
from nfconstraint.layers.activation import softplus
from nfconstraint.model import Model
from nfconstraint.neutrino.density.coordinates import Coordinates
from nfconstraint.neutrino.density.family import EventFamily, Sizes
from nfconstraint.neutrino.density.record import Review
from nfconstraint.neutrino.density.sample import MAX_HELD_OUT, SURVEY_ROWS, Sample, Split, blocks
from nfconstraint.parameters import Parameters
from nfconstraint.sampling import generator
from nfconstraint.training.learning.buffer import Columns
from nfconstraint.training.progress import Display
from nfconstraint.training.samples.descent import DAMPINGS, Descent, Problem
from nfconstraint.training.schedule import CHUNK

Rate = Callable[[Floats], Floats]

BATCH, REVIEWS = 1024, 8
MIN_STEPS, USUAL_STEPS, MAX_STEPS = 3000, 50_000, 200_000
# With this many events a model of these sizes cannot overfit.
PLENTY = 300_000
# No row weighs more than this many times the mean: a heavier event is split into several.
HEAVIEST = 2.0
# The pull towards zero, against that for a chain, whose density is nearly Gaussian.
LOOSENESS = 0.1
# What the ratio of a reweighted event's two weights counts for, against its likelihood.
RATIO_WEIGHT = 30.0


def default_steps(worth: float) -> int:
    """Enough to converge, and for the mean of the models to cover every event."""
    usual = np.clip(32 * math.sqrt(worth), MIN_STEPS, USUAL_STEPS)
    return int(min(max(usual, 2.5 * worth / BATCH), MAX_STEPS))


def learn(
    parameters: Parameters,
    nuisances: int,
    events: Split,
    rate: Rate,
    steps: int,
    seed: int,
    display: Display,
) -> tuple[Model, list[Review]]:
    """The model, and its validation curve."""
    survey = events.fitted.at_most(SURVEY_ROWS)
    coordinates = Coordinates(parameters, nuisances, survey.points, survey.weights)
    family = EventFamily(coordinates, nuisances, _sizes(events.worth))
    watch = _Watch(events, steps, display)
    trial = _whole_chunks(steps / 2 / len(DAMPINGS)) if events.worth < PLENTY else 0
    rows = _rows(coordinates, events.fitted, rate)
    problem = Problem(_loss, rows, None, events.worth, LOOSENESS, watch.misfit, BATCH, trial)
    run = Descent(family, problem, generator(seed), watch.count)
    damping = run.loosen() if trial else 0.0
    stage = _whole_chunks((steps - run.taken) / 2)
    run.train(stage, damping, REVIEWS)
    run.settle(stage, damping, REVIEWS)
    return assemble(parameters, *family.stored(run.best)), watch.curve


class _Watch:
    """Scores the models that the descent offers, and keeps the scores."""

    def __init__(self, events: Split, steps: int, display: Display) -> None:
        self._samples = events.fitted.at_most(MAX_HELD_OUT), events.apart
        self._steps, self._display, self._taken = steps, display, 0
        self.curve: list[Review] = []

    def count(self, taken: int) -> None:
        self._taken = taken
        self._display.training(min(taken / self._steps, 1.0), None)

    def misfit(self, density: Density) -> float:
        training, validation = (_mean_log_prob(density, sample) for sample in self._samples)
        if self._taken and math.isfinite(training + validation):
            self.curve.append(Review(step=self._taken, training=training, validation=validation))
        return -validation


def _sizes(worth: float) -> Sizes:
    return Sizes(units=32 if worth < PLENTY else 48, bins=int(np.clip(worth**0.25, 6, 32)))


def _whole_chunks(steps: float) -> int:
    return CHUNK * max(round(steps / CHUNK), 1)


def _rows(coordinates: Coordinates, sample: Sample, rate: Rate) -> Columns:
    """Drawing events by their weights would add noise of its own, so each carries its weight."""

    def working(points: Floats) -> Floats:
        return np.vstack(
            [coordinates.to_working(block).astype(np.float32) for block in blocks(points)]
        )

    joint = sample.joint_weights
    copies = np.ceil(joint / (HEAVIEST * joint.mean())).astype(int).clip(1)
    unit = copies * joint.sum() / copies.sum()
    rows = {"points": working(sample.points), "weight": sample.weights / unit}
    if sample.reference is not None and sample.twin_weights is not None:
        twin, count = sample.points.copy(), len(sample.reference)
        twin[:, :count] = sample.reference
        twin = working(twin)
        # The flow also holds a unit Gaussian in the nuisance parameters, which this takes out.
        squares = np.sum(rows["points"][:, :count] ** 2 - twin[:, :count] ** 2, axis=1)
        odds = np.log(rate(sample.points[:, :count]) / rate(sample.reference)) + squares / 2
        rows |= {"twin": twin, "twin_weight": sample.twin_weights / unit, "log_odds": odds}
    return {name: np.repeat(column, copies, axis=0) for name, column in rows.items()}


def _loss(density: Density, rows: Mapping[str, Array]) -> Array:
    """The weighted mean of -ln q and, with twins, the cross entropy of telling them apart."""
    if "twin" not in rows:
        return -(rows["weight"] * density.log_prob(rows["points"])).mean()
    xp, weights = namespace(rows["twin"]), (rows["weight"], rows["twin_weight"])
    own, twin = xp.split(density.log_prob(xp.concat([rows["points"], rows["twin"]])), 2)
    # How an event's weight divides between its twins. Once that is right, this term has no noise.
    odds = own - twin + rows["log_odds"]
    ratio_loss = weights[0] * softplus(-odds) + weights[1] * softplus(odds)
    return (RATIO_WEIGHT * ratio_loss - weights[0] * own - weights[1] * twin).mean()


def _mean_log_prob(density: Density, sample: Sample) -> float:
    values = np.concatenate([density.log_prob(block) for block in blocks(sample.points)])
    return float(np.average(values, weights=sample.weights))
