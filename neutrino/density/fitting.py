"""Maximum likelihood on a sample of events, by the loop that also fits chains. Imports JAX."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from nfconstraint.arrays import Array
from nfconstraint.density import Density
from nfconstraint.neutrino.density.family import EventFamily, Sizes
from nfconstraint.neutrino.density.record import Review
from nfconstraint.neutrino.density.sample import MAX_HELD_OUT, Sample
from nfconstraint.training.learning.buffer import Columns
from nfconstraint.training.samples.descent import DAMPINGS, Descent, Problem
from nfconstraint.training.schedule import CHUNK

BATCH, REVIEWS, BLOCK_ROWS = 1024, 8, 4096
MIN_STEPS, USUAL_STEPS, MAX_STEPS = 3000, 50_000, 200_000
# With this many events a model of these sizes cannot overfit.
PLENTY = 300_000
# No row weighs more than this many times the mean: a heavier event is split into several.
HEAVIEST = 2.0


def sizes_for(worth: float) -> Sizes:
    return Sizes(units=32 if worth < PLENTY else 48, bins=int(np.clip(worth**0.25, 6, 32)))


def steps_for(worth: float) -> int:
    """Enough to converge, and for the mean of the models to cover every event."""
    usual = np.clip(40 * math.sqrt(worth), MIN_STEPS, USUAL_STEPS)
    return int(min(max(usual, 2.5 * worth / BATCH), MAX_STEPS))


def maximise(
    family: EventFamily,
    samples: tuple[Sample, Sample],
    worth: float,
    steps: int,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> tuple[Density, list[Review]]:
    """`samples` are the events to fit, which are `worth` so many, and those to keep apart."""
    shown = samples[0].at_most(MAX_HELD_OUT), samples[1]
    curve: list[Review] = []
    taken = 0

    def misfit(density: Density) -> float:
        training, validation = (_mean_log_prob(density, sample) for sample in shown)
        if taken and math.isfinite(training + validation):
            curve.append(Review(step=taken, training=training, validation=validation))
        return -validation

    def count(steps_taken: int) -> None:
        nonlocal taken
        report(min((taken := steps_taken) / steps, 1.0))

    trial = _whole_chunks(steps / 2 / len(DAMPINGS)) if worth < PLENTY else 0
    problem = Problem(_surprise, _rows(family, samples[0]), None, worth, 1.0, misfit, BATCH, trial)
    run = Descent(family, problem, rng, count)
    damping = run.loosen() if trial else 0.0
    stage = _whole_chunks((steps - run.taken) / 2)
    run.train(stage, damping, REVIEWS)
    run.settle(stage, damping, REVIEWS)
    return family.density(run.best), curve


def _whole_chunks(steps: float) -> int:
    return CHUNK * max(round(steps / CHUNK), 1)


def _rows(family: EventFamily, sample: Sample) -> Columns:
    """Drawing events by their weights would add noise of its own, so each carries its weight."""
    points = np.empty(sample.points.shape, np.float32)
    for start in range(0, len(points), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        points[block] = family.to_working(sample.points[block])
    copies = np.ceil(sample.weights / (HEAVIEST * sample.weights.mean())).astype(int).clip(1)
    weights = np.repeat(sample.weights / copies, copies)
    return {"points": np.repeat(points, copies, axis=0), "weight": weights / weights.mean()}


def _surprise(density: Density, rows: Mapping[str, Array]) -> Array:
    return -(rows["weight"] * density.log_prob(rows["points"])).mean()


def _mean_log_prob(density: Density, sample: Sample) -> float:
    blocks = np.array_split(sample.points, 1 + len(sample) // BLOCK_ROWS)
    values = np.concatenate([density.log_prob(block) for block in blocks])
    return float(np.average(values, weights=sample.weights))
