"""Maximum likelihood on a sample of events, by the loop that also fits chains. Imports JAX."""

import math
from collections.abc import Mapping

import numpy as np

from nfconstraint.arrays import Array
from nfconstraint.assembly import assemble
from nfconstraint.density import Density
from nfconstraint.model import Model
from nfconstraint.neutrino.density.coordinates import Coordinates
from nfconstraint.neutrino.density.family import EventFamily, Sizes
from nfconstraint.neutrino.density.record import Review
from nfconstraint.neutrino.density.sample import MAX_HELD_OUT, SURVEY_ROWS, Sample, Split
from nfconstraint.parameters import Parameters
from nfconstraint.sampling import generator
from nfconstraint.training.learning.buffer import Columns
from nfconstraint.training.progress import Display
from nfconstraint.training.samples.descent import DAMPINGS, Descent, Problem
from nfconstraint.training.schedule import CHUNK

BATCH, REVIEWS = 1024, 8
MIN_STEPS, USUAL_STEPS, MAX_STEPS = 3000, 50_000, 200_000
# With this many events a model of these sizes cannot overfit.
PLENTY = 300_000
# No row weighs more than this many times the mean: a heavier event is split into several.
HEAVIEST = 2.0
# The pull towards zero, against that for a chain, whose density is nearly Gaussian.
LOOSENESS = 0.1


def default_steps(worth: float) -> int:
    """Enough to converge, and for the mean of the models to cover every event."""
    usual = np.clip(32 * math.sqrt(worth), MIN_STEPS, USUAL_STEPS)
    return int(min(max(usual, 2.5 * worth / BATCH), MAX_STEPS))


def learn(
    parameters: Parameters, nuisances: int, events: Split, steps: int, seed: int, display: Display
) -> tuple[Model, list[Review]]:
    """The model, and its validation curve."""
    survey = events.fitted.at_most(SURVEY_ROWS)
    coordinates = Coordinates(parameters, nuisances, survey.points, survey.weights)
    family = EventFamily(coordinates, nuisances, _sizes(events.worth))
    watch = _Watch(events, steps, display)
    trial = _whole_chunks(steps / 2 / len(DAMPINGS)) if events.worth < PLENTY else 0
    rows = _rows(coordinates, events.fitted)
    problem = Problem(_surprise, rows, None, events.worth, LOOSENESS, watch.misfit, BATCH, trial)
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


def _rows(coordinates: Coordinates, sample: Sample) -> Columns:
    """Drawing events by their weights would add noise of its own, so each carries its weight."""
    points = np.vstack([coordinates.to_working(b).astype(np.float32) for b in sample.blocks()])
    copies = np.ceil(sample.weights / (HEAVIEST * sample.weights.mean())).astype(int).clip(1)
    weights = np.repeat(sample.weights / copies, copies)
    return {"points": np.repeat(points, copies, axis=0), "weight": weights / weights.mean()}


def _surprise(density: Density, rows: Mapping[str, Array]) -> Array:
    return -(rows["weight"] * density.log_prob(rows["points"])).mean()


def _mean_log_prob(density: Density, sample: Sample) -> float:
    values = np.concatenate([density.log_prob(block) for block in sample.blocks()])
    return float(np.average(values, weights=sample.weights))
