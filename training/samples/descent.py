"""Train a family on a fixed set of rows, as flexibly as rows that are kept apart will allow."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from nfconstraint.arrays import Array, Floats
from nfconstraint.density import Density
from nfconstraint.training.learning.buffer import Columns
from nfconstraint.training.learning.family import Family
from nfconstraint.training.learning.learner import Learner, Objective
from nfconstraint.training.schedule import CHUNK, Schedule
from nfconstraint.training.search.blocks import SMALL

Variables = dict[str, Floats]
Report = Callable[[float], None]
"""Hears the fraction of the work that is done."""

PRIOR = 10.0
"""The pull on the variables towards zero, against one row with unit noise."""
DAMPINGS = (256.0, 64.0, 16.0, 4.0, 0.0)
"""Further pulls, as multiples of that one, which are tried in turn."""
STIFF = 16.0
MIN_STEPS, MAX_STEPS, REVIEWS = 5000, 12_000, 10
# A run ends when two reviews in a row are this much worse than the best.
OVERFITTED = 0.1
# A throw this many times the points' range from their middle has run away.
RUNAWAY, RUNAWAY_PENALTY = 3.0, 200.0


@dataclass(frozen=True)
class Problem:
    objective: Objective
    rows: Columns
    """In the family's working units."""
    chances: Floats
    """How often each row is drawn, relative to the others."""
    information: float
    """How many independent rows they are worth."""
    noise: float
    """The variance of one such row's evidence about ln q."""
    misfit: Callable[[Density], float]
    """The loss of a model in the user's units, on other rows."""
    batch: int = 256
    trial_steps: int = 400


def maximum_likelihood(
    family: Family,
    fitted: tuple[Floats, Floats],
    tuning: tuple[Floats, Floats],
    effective: float,
) -> Problem:
    """`fitted` and `tuning` are points with their weights. The first are worth `effective` ones."""

    def misfit(density: Density) -> float:
        surprise = -float(np.average(density.log_prob(tuning[0]), weights=tuning[1]))
        return surprise + RUNAWAY_PENALTY * _runaway_share(density, fitted[0])

    rows = {"points": family.to_working(fitted[0])}
    problem = Problem(_mean_surprise, rows, fitted[1], effective, 1.0, misfit)
    # This gradient is noisy even at the optimum. A small model can afford to average it down.
    small = len(family.parameters) <= SMALL
    return replace(problem, batch=1024, trial_steps=600) if small else problem


def _runaway_share(density: Density, points: Floats) -> float:
    """Of widened throws, those that land far beyond every point.

    Scales that feed one another can throw one draw in a million so far that it spoils a width,
    at no cost in the likelihood of any point.
    """
    size, low, high = points.shape[1], points.min(axis=0), points.max(axis=0)
    base = np.random.default_rng(0).standard_normal((min(20_000, 1_000_000 // size), size))
    throws = density.from_base(base * (1 + min(0.4, 1.3 / math.sqrt(size))))
    distances = abs(density.parameters.separation((low + high) / 2, throws))
    return float(np.mean(~(distances < RUNAWAY * (high - low)).all(axis=1)))


def _mean_surprise(density: Density, rows: Mapping[str, Array]) -> Array:
    return -density.log_prob(rows["points"]).mean()


def descend(
    family: Family, problem: Problem, rng: np.random.Generator, report: Report
) -> Variables:
    """Loosen the model step by step, then train to the end as loosely as was seen to help."""
    run = _Run(family, problem, rng, report)
    chosen = DAMPINGS[0]
    for damping in DAMPINGS:
        if run.train(problem.trial_steps, damping, reviews=1):
            chosen = damping
    run.return_to_best()
    # If only a stiff model helped, it is rows that are lacking and not steps.
    run.train(2 * problem.trial_steps if chosen > STIFF else run.final_steps, chosen, REVIEWS)
    return run.best


class _Run:
    def __init__(
        self, family: Family, problem: Problem, rng: np.random.Generator, report: Report
    ) -> None:
        self._family, self._problem, self._rng, self._report = family, problem, rng, report
        self.best = family.initial(rng)
        self._least = self._misfit(self.best)
        self._learner = Learner(family, self.best, problem.objective)
        self._best_state = self._learner.state()
        self._rows = {name: v.astype(self._learner.dtype) for name, v in problem.rows.items()}
        self._reached = np.cumsum(problem.chances)
        count = self._learner.count
        budget = Schedule.for_budget(round(problem.information), False, count)
        self._rate, self.final_steps = budget.rate, min(max(budget.steps, MIN_STEPS), MAX_STEPS)
        # The shear has many variables and makes marginals inexact.
        self._sheared = problem.information > count * problem.noise**0.5
        self._taken, self._most_steps = 0, len(DAMPINGS) * problem.trial_steps + self.final_steps

    def train(self, steps: int, damping: float, reviews: int) -> bool:
        """Say whether a better model was found."""
        schedule, before = Schedule(0, steps, steps // 2, self._rate), self._least
        decay = PRIOR * self._problem.noise / self._problem.information
        setbacks = 0
        for step in range(0, steps, CHUNK):
            draws = self._reached[-1] * self._rng.random((CHUNK, self._problem.batch))
            picked = np.searchsorted(self._reached, draws)
            batches = {name: values[picked] for name, values in self._rows.items()}
            rates = schedule.rates(step, step)
            self._learner.advance(batches, rates, decay, self._sheared, damping * decay)
            self._taken += CHUNK
            self._report(self._taken / self._most_steps)
            if (step + CHUNK) * reviews // steps > step * reviews // steps:
                variables = self._learner.variables
                misfit = self._misfit(variables)
                setbacks = setbacks + 1 if misfit > self._least + OVERFITTED else 0
                if setbacks == 2:
                    break
                if misfit < self._least:
                    self.best, self._least = variables, misfit
                    self._best_state = self._learner.state()
        return self._least < before

    def return_to_best(self) -> None:
        self._learner.restore(self._best_state)

    def _misfit(self, variables: Variables) -> float:
        with np.errstate(all="ignore"):
            misfit = self._problem.misfit(self._family.density(variables))
        return misfit if math.isfinite(misfit) else math.inf
