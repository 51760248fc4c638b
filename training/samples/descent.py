"""Train a family on a fixed set of rows, as flexibly as rows that are kept apart will allow."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nfconstraint.arrays import Array, Floats, Weights
from nfconstraint.density import Density
from nfconstraint.training.learning.buffer import Columns
from nfconstraint.training.learning.family import Family
from nfconstraint.training.learning.learner import Learner, Objective, Trainable
from nfconstraint.training.schedule import CHUNK, PEAK_RATE, Schedule

Variables = dict[str, Floats]
Report = Callable[[float], None]
"""Hears the fraction of the work that is done."""
Shape = tuple[int, int]

PRIOR = 10.0
"""The pull on the variables towards zero, against one row with unit noise."""
DAMPINGS = (256.0, 64.0, 16.0, 4.0, 0.0)
"""Further pulls, as multiples of that one, which are tried in turn."""
STIFF = 16.0
MIN_STEPS, MAX_STEPS, REVIEWS = 5000, 12_000, 10
# A run ends when two reviews in a row are this much worse than the best.
OVERFITTED = 0.1
SETTLING = 0.05
"""The rate at which models are averaged, as a share of the highest."""
# The rows that are kept apart cannot tell models apart whose misfits differ by this little.
UNSEEN = 5e-4


class Searchable(Trainable, Protocol):
    def initial(self, rng: np.random.Generator) -> Variables: ...

    def density(self, variables: Weights) -> Density: ...


@dataclass(frozen=True)
class Problem:
    objective: Objective
    rows: Columns
    """In the family's working units."""
    chances: Floats | None
    """How often each row is drawn, relative to the others. Without them, the rows take turns."""
    information: float
    """How many independent rows they are worth."""
    noise: float
    """The variance of one such row's evidence about ln q."""
    misfit: Callable[[Density], float]
    """The loss of a model in the user's units, on other rows."""
    batch: int = 256
    trial_steps: int = 400


def descend(
    family: Family, problem: Problem, rng: np.random.Generator, report: Report
) -> Variables:
    """Loosen the model step by step, then train to the end as loosely as was seen to help."""
    run = Descent(family, problem, rng, lambda taken: report(taken / most_steps))
    budget = Schedule.for_budget(round(problem.information), False, run.count)
    final_steps = min(max(budget.steps, MIN_STEPS), MAX_STEPS)
    most_steps = len(DAMPINGS) * problem.trial_steps + final_steps
    damping = run.loosen()
    # If only a stiff model helped, it is rows that are lacking and not steps.
    run.train(2 * problem.trial_steps if damping > STIFF else final_steps, damping, REVIEWS)
    return run.best


class Descent:
    """Stages of training, each from where the last one ended. `report` hears the steps taken."""

    def __init__(
        self,
        family: Searchable,
        problem: Problem,
        rng: np.random.Generator,
        report: Callable[[int], None],
    ) -> None:
        self._family, self._problem, self._report = family, problem, report
        self.best = family.initial(rng)
        self._least = self._misfit(self.best)
        self._learner = Learner(family, self.best, problem.objective)
        self._best_state = self._learner.state()
        dtype = self._learner.dtype
        self._rows = {name: v.astype(dtype, copy=False) for name, v in problem.rows.items()}
        self._size, shape = len(self._rows["points"]), (CHUNK, problem.batch)
        if problem.chances is None:
            self._picks = _in_turn(self._size, shape, rng)
        else:
            self._picks = _by_chance(problem.chances, shape, rng)
        self.count, self.taken = self._learner.count, 0
        # The shear has many variables and makes marginals inexact.
        self._sheared = problem.information > self.count * problem.noise**0.5

    def loosen(self) -> float:
        """Try each damping in turn, and return to the least one that helped."""
        chosen = DAMPINGS[0]
        for damping in DAMPINGS:
            if self.train(self._problem.trial_steps, damping, reviews=1):
                chosen = damping
        self._learner.restore(self._best_state)
        return chosen

    def train(self, steps: int, damping: float, reviews: int) -> bool:
        """Say whether a better model was found."""
        schedule, before, setbacks = Schedule(0, steps, steps // 2), self._least, 0
        for step in range(0, steps, CHUNK):
            self._advance(schedule.rates(step, step), damping)
            if _is_due(step, steps, reviews):
                variables = self._learner.variables
                misfit = self._misfit(variables)
                setbacks = setbacks + 1 if misfit > self._least + OVERFITTED else 0
                if setbacks == 2:
                    break
                if misfit < self._least:
                    self.best, self._least = variables, misfit
                    self._best_state = self._learner.state()
        return self._least < before

    def settle(self, steps: int, damping: float, reviews: int) -> None:
        """Go on slowly from the best model, and take the mean of the models on the way.

        Any one model leans towards its last few batches. Their mean weighs all the rows alike,
        which matters where a moment of the density has to be right to four digits.
        """
        self._learner.restore(self._best_state)
        if passes := steps * self._problem.batch // self._size:
            steps = passes * self._size // self._problem.batch
        mean, misfit = self.best, math.inf
        for done, step in enumerate(range(0, steps, CHUNK), start=1):
            self._advance(np.full(CHUNK, SETTLING * PEAK_RATE), damping)
            mean = {k: mean[k] + (v - mean[k]) / done for k, v in self._learner.variables.items()}
            if _is_due(step, steps, reviews):
                misfit = self._misfit(mean)
        if misfit < self._least + UNSEEN:
            self.best, self._least = mean, misfit

    def _advance(self, rates: Floats, damping: float) -> None:
        decay = PRIOR * self._problem.noise / self._problem.information
        picked = next(self._picks)
        batches = {name: values[picked] for name, values in self._rows.items()}
        self._learner.advance(batches, rates, decay, self._sheared, damping * decay)
        self.taken += CHUNK
        self._report(self.taken)

    def _misfit(self, variables: Variables) -> float:
        with np.errstate(all="ignore"):
            misfit = self._problem.misfit(self._family.density(variables))
        return misfit if math.isfinite(misfit) else math.inf


def _is_due(step: int, steps: int, reviews: int) -> bool:
    return (step + CHUNK) * reviews // steps > step * reviews // steps


def _by_chance(chances: Floats, shape: Shape, rng: np.random.Generator) -> Iterator[Array]:
    reached = np.cumsum(chances)
    while True:
        yield np.searchsorted(reached, reached[-1] * rng.random(shape))


def _in_turn(size: int, shape: Shape, rng: np.random.Generator) -> Iterator[Array]:
    """The rows in one random order, again and again. Any `size` picks in a row hold each once."""
    order, count = rng.permutation(size), math.prod(shape)
    for start in itertools.count(step=count):
        yield order[np.arange(start, start + count) % size].reshape(shape)
