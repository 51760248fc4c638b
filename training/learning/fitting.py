"""The learning half of training: evaluations go in, checkpoints and proposals come out."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, special

from nfconstraint.architecture import with_prefix
from nfconstraint.arrays import Floats
from nfconstraint.density import Density
from nfconstraint.errors import TrainingError
from nfconstraint.training.learning.buffer import Buffer, Columns
from nfconstraint.training.learning.family import Family
from nfconstraint.training.learning.learner import Learner, Objective
from nfconstraint.training.learning.loss import Regression, regression_loss
from nfconstraint.training.proposals import Batch, Kind, Proposal, alone
from nfconstraint.training.schedule import CHUNK, Schedule
from nfconstraint.training.validation import History, relative_ess

SHARES = (0.6, 0.15, 0.2, 0.05)
"""The chance of each `Kind` of draw in training."""
WEIGHTS = np.array([1.0, 0.5, 0.5, 1.0])
"""How much a draw of each `Kind` counts in the loss."""
HELD_OUT_EVERY, HELD_OUT_ROWS = 20, 2000
MAX_BUFFER_NUMBERS = 3e8
MAX_SIGMAS = 1e7
CHECKPOINTS = 60
DECAY, MAX_NOISE = 35.0, 0.05
# A held-out variance of ln(L/q) at which more calls would change no result.
GOOD_ENOUGH = 1.2e-3


@dataclass(frozen=True)
class Checkpoint:
    variables: dict[str, Floats]
    density: Density


class Fitting:
    """Fits `family` to the batches that it is given, which will hold `calls` evaluations in all."""

    def __init__(
        self,
        family: Family,
        calls: int,
        gradients: bool,
        rng: np.random.Generator,
        objective: Objective | None = None,
        device: Any = None,
    ) -> None:
        self.family, self.gradients, self._rng = family, gradients, rng
        variables = family.initial(rng)
        objective = objective or Regression(family.peaks[0].correlation)
        self._learner = Learner(family, variables, objective, device)
        self.schedule = Schedule.for_budget(calls, gradients, self._learner.count)
        width = len(family.parameters) * (2 if gradients else 1)
        self._buffer = Buffer(int(min(calls, MAX_BUFFER_NUMBERS / width)) + 1)
        self._held_out = Buffer(HELD_OUT_ROWS)
        self.latest = self.best = self._checkpoint(variables)
        self.step = self._restarted_at = self._improved_at = self._absorbed = 0
        self._recent_log_weights: deque[float] = deque(maxlen=1000)
        self.ress_history = History()
        self._variance, self._sheared = 1.0, False

    @property
    def done(self) -> bool:
        return self.step >= self.schedule.steps

    @property
    def running_ress(self) -> float | None:
        weights = np.array(self._recent_log_weights)
        return relative_ess(weights) if len(weights) else None

    def advance(self, asked: int) -> None:
        """Take `CHUNK` steps. `asked` calls have been asked for, which an early stop keeps."""
        if not len(self._buffer):
            raise TrainingError("no draw near the best fit had a finite likelihood")
        schedule = self.schedule
        batches = self._buffer.draw((CHUNK, 128 if self.gradients else 256), self._rng)
        rates = schedule.rates(self.step, self.step - self._restarted_at)
        self._learner.advance(batches, rates, self._decay(), self._sheared, self._damping())
        self.step += CHUNK
        interval = CHUNK * max(2, schedule.steps // CHECKPOINTS // CHUNK)
        early = self.step <= 4 * interval and self.step % (2 * CHUNK) == 0
        if early or self.step % interval == 0 or self.done:
            self._review(asked)

    def proposal(self, density: Density, shares: tuple[float, ...]) -> Proposal:
        family, size = self.family, len(self.family.parameters)
        order = list(density.architecture.components[0].order)
        factor = linalg.cholesky(family.peaks[0].correlation[np.ix_(order, order)], lower=True)
        nonlinear = len(family.nonlinear)
        interest = np.where(np.arange(size) < nonlinear, 0.7 / nonlinear, 0.0) + 0.3 / size
        peaks = [alone(density, c).to_base(peak.point[None]) for c, peak in enumerate(family.peaks)]
        # A peak on a wall lies infinitely far out in base space.
        return Proposal(density, nonlinear, np.vstack(peaks).clip(-2, 2), factor, interest, shares)

    def training_proposal(self) -> Proposal:
        density = self.latest.density
        # Every peak needs draws of its own, however small its share.
        shares = special.softmax(density.weights["log_shares"]) + 0.2
        flattened = {**density.weights, "log_shares": np.log(shares)}
        density = Density(density.parameters, density.architecture, flattened)
        # The Gaussian at full width lands mostly where ln L is hundreds below its peak.
        narrowing = min(1.0, 0.3 + 4 * self.step / self.schedule.cooling_from)
        return replace(self.proposal(density, SHARES), narrowing=narrowing)

    def absorb(self, batch: Batch) -> None:
        """The same batches in the same order are always split alike into held-out and fitted."""
        family = self.family
        log_likelihood = np.fmax(batch.log_likelihood, -np.inf) + family.peaks[0].cost
        self.ress_history.add(batch)
        plain = batch.kind == Kind.PLAIN
        if len(family.peaks) > 1:  # the batch was drawn with flattened shares
            log_q = self.latest.density.log_prob(batch.points[plain])
        else:
            log_q = batch.log_checkpoint[plain]
        self._recent_log_weights.extend(log_likelihood[plain] - log_q)
        rows = {
            "points": family.to_working(batch.points),
            # A stand-in such as -1e30 means that the likelihood is zero.
            "log_likelihood": np.where(log_likelihood > -1e7, log_likelihood, -np.inf),
            "log_proposal": batch.log_proposal + np.log(family.unit).sum(),
            "weight": WEIGHTS[batch.kind],
            "kind": batch.kind,
        }
        if batch.gradient is not None:
            gradient = batch.gradient * family.unit
            usable = abs(gradient).max(axis=1) < 1e7
            rows |= {"gradient": np.where(usable[:, None], gradient, 0.0), "has_gradient": usable}
        # Single precision cannot follow a runaway draw.
        near = (abs(rows["points"]) < MAX_SIGMAS).all(axis=1)
        rows = {name: values[near] for name, values in rows.items()}
        held = (self._absorbed + 1 + np.arange(near.sum())) % HELD_OUT_EVERY == 0
        self._absorbed += len(held)
        self._held_out.push({k: v[held] for k, v in rows.items() if "gradient" not in k})
        self._buffer.push({k: v[~held].astype(self._learner.dtype) for k, v in rows.items()})

    def state(self) -> Columns:
        """Everything but the evaluations, as plain arrays."""
        schedule = self.schedule
        marks = self.step, self._restarted_at, self._improved_at
        return {
            **{f"learner.{name}": value for name, value in self._learner.state().items()},
            **{f"best.{name}": value for name, value in self.best.variables.items()},
            **{f"latest.{name}": value for name, value in self.latest.variables.items()},
            "marks": np.array(marks),
            "plan": np.array(
                [schedule.calls, schedule.steps, schedule.cooling_from, self._sheared]
            ),
            "levels": np.array([schedule.rate, self._variance]),
        }

    def restore(self, state: Columns) -> None:
        self._learner.restore(with_prefix(state, "learner."))
        self.best = self._checkpoint(dict(with_prefix(state, "best.")))
        self.latest = self._checkpoint(dict(with_prefix(state, "latest.")))
        self.step, self._restarted_at, self._improved_at = state["marks"].tolist()
        calls, steps, cooling_from, sheared = state["plan"].tolist()
        rate, self._variance = state["levels"].tolist()
        self.schedule, self._sheared = Schedule(calls, steps, cooling_from, rate), bool(sheared)

    def _checkpoint(self, variables: dict[str, Floats]) -> Checkpoint:
        return Checkpoint(variables, self.family.density(variables))

    def _information(self) -> float:
        """How many numbers about the likelihood the run will have gathered by its end."""
        return self.schedule.calls * (len(self.family.parameters) if self.gradients else 1)

    def _gathered(self) -> float:
        return self._information() * min(1.0, self._absorbed / self.schedule.calls)

    def _decay(self) -> float:
        """A Gaussian prior on the variables, against noise as large as the held-out misfit.

        It is capped, because a strong pull early on switches hidden units off for good.
        """
        return DECAY * min(self._variance, MAX_NOISE) / self._information()

    def _damping(self) -> float:
        """The same prior against the data so far, which keeps the first steps from overfitting."""
        return max(0.0, DECAY * min(self._variance, 1.0) / self._gathered() - self._decay())

    def _held_out_variance(self, checkpoint: Checkpoint, rows: Columns) -> float:
        family = self.family
        with np.errstate(all="ignore"):
            log_q = checkpoint.density.log_prob(family.origin + family.unit * rows["points"])
            variance = 2 * float(regression_loss(log_q + np.log(family.unit).sum(), rows))
        return variance if math.isfinite(variance) else math.inf

    def _review(self, asked: int) -> None:
        """Make a checkpoint, and steer by how it does on the held-out points."""
        checkpoint, rows = self._checkpoint(self._learner.variables), self._held_out.all()
        if np.isfinite(rows["log_likelihood"]).sum() < 20:
            self.latest = self.best = checkpoint
            self._improved_at = self.step
            return
        variance, best = (self._held_out_variance(c, rows) for c in (checkpoint, self.best))
        if variance > 3 * best + 0.5:  # diverged, so go back and take smaller steps
            self._learner.restart(self.best.variables)
            self.schedule.rate /= 2
            self.latest, self._restarted_at = self.best, self.step
            return
        self.latest, self._variance = checkpoint, min(variance, best)
        if variance <= best:
            self.best, self._improved_at = checkpoint, self.step

        # The shear has many variables and makes marginals inexact, so it must be needed.
        settled = self.step >= 0.2 * self.schedule.cooling_from
        affordable = self._information() > 0.7 * self._learner.count
        self._sheared |= settled and affordable and self._variance > 2 * GOOD_ENOUGH
        good = self._variance < GOOD_ENOUGH and len(self._held_out) >= 60
        if (good and settled) or self._has_stalled():
            self.schedule.wind_down(self.step, asked)

    def _has_stalled(self) -> bool:
        """Whether the second half of the steps so far has brought no better checkpoint.

        Misfits of different times cannot be compared, since the held-out points change.
        """
        late = self.step >= 4000 and self.step > 0.6 * self.schedule.cooling_from
        # A level misfit says nothing while the variables are still short of data.
        informed = self._gathered() > 10 * self._learner.count
        return late and informed and self._improved_at <= self.step / 2
