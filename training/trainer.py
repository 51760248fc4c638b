"""The asynchronous loop: workers draw from a lagged checkpoint while the model goes on learning."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.density import Density
from nfconstraint.errors import TrainingError
from nfconstraint.training.buffer import Buffer, Columns
from nfconstraint.training.family import Family
from nfconstraint.training.learner import Learner
from nfconstraint.training.loss import regression_loss
from nfconstraint.training.proposals import Batch, Kind, Proposal, draw_batch
from nfconstraint.training.schedule import CHUNK, Schedule
from nfconstraint.training.validation import check_peak, relative_ess
from nfconstraint.training.workers import Workers

SHARES = (0.6, 0.15, 0.2, 0.05)
WEIGHTS = np.array([1.0, 0.5, 0.5, 1.0])
"""How much a draw of each `Kind` counts in the loss."""
HELD_OUT_EVERY, HELD_OUT_ROWS = 20, 2000
MAX_BUFFER_NUMBERS = 3e8
MAX_SIGMAS = 1e7
CHECKPOINTS = 60
LAG = 0.6
"""The share of the calls due that must be back before the next step."""
DECAY, MAX_NOISE = 35.0, 0.05
# A held-out variance of ln(L/q) at which more calls would change no result.
GOOD_ENOUGH = 1.2e-3


@dataclass(frozen=True)
class Checkpoint:
    variables: dict[str, Floats]
    density: Density


class Trainer:
    def __init__(
        self,
        family: Family,
        workers: Workers,
        calls: int,
        rng: np.random.Generator,
        report: Callable[[float, float | None], None],
    ) -> None:
        """`report` hears the fraction of the work that is done, and the running rESS."""
        self._family, self._workers, self._rng, self._report = family, workers, rng, report
        self._gradients = workers.likelihood.has_gradient
        variables = family.initial(rng)
        self._learner = Learner(family, variables)
        self._count = sum(value.size for value in variables.values())
        self._schedule = Schedule.for_budget(calls, self._gradients, self._count)
        width = len(family.parameters) * (2 if self._gradients else 1)
        self._buffer = Buffer(int(min(calls, MAX_BUFFER_NUMBERS / width)) + 1)
        self._held_out = Buffer(HELD_OUT_ROWS)
        self._latest = self._best = Checkpoint(variables, family.density(variables))
        self._step = self._restarted_at = self._asked = self._received = 0
        self._pending: dict[Future[Batch], int] = {}
        self._recent_log_weights: deque[float] = deque(maxlen=1000)
        self._variance, self._sheared = 1.0, False
        self._history: list[tuple[int, float]] = []

    @property
    def steps(self) -> int:
        return self._step

    def run(self) -> Checkpoint:
        schedule = self._schedule
        interval = CHUNK * max(2, schedule.steps // CHECKPOINTS // CHUNK)
        while self._step < schedule.steps:
            self._exchange()
            shape = (CHUNK, 128 if self._gradients else 256)
            rates = schedule.rates(self._step, self._step - self._restarted_at)
            batches = self._buffer.draw(shape, self._rng)
            self._learner.advance(batches, rates, self._decay(), self._sheared)
            self._step += CHUNK
            early = self._step <= 4 * interval and self._step % (2 * CHUNK) == 0
            if early or self._step % interval == 0 or self._step >= schedule.steps:
                self._review()
            weights = np.array(self._recent_log_weights)
            self._report(
                self._step / schedule.steps, relative_ess(weights) if len(weights) else None
            )
        while self._pending:
            self._receive(block=True)
        return self._best

    def proposal(self, density: Density, shares: tuple[float, ...]) -> Proposal:
        family, size = self._family, len(self._family.parameters)
        order = list(density.architecture.components[0].order)
        factor = np.linalg.cholesky(family.peaks[0].correlation[np.ix_(order, order)])
        nonlinear = family.blueprints[0].nonlinear
        interest = np.where(np.arange(size) < nonlinear, 0.7 / nonlinear, 0.0) + 0.3 / size
        # A peak on a wall lies infinitely far out in base space.
        peaks = np.clip(density.to_base(np.array([peak.point for peak in family.peaks])), -2, 2)
        return Proposal(density, nonlinear, peaks, factor, interest, shares)

    def _exchange(self) -> None:
        """Keep the workers supplied, and wait only if the steps have run far ahead of the calls."""
        gathering = self._workers.count and self._step < self._schedule.cooling_from
        needed = self._schedule.calls_due(self._step) * (LAG if gathering else 1.0)
        self._receive(block=False)
        self._dispatch()
        while self._received < needed:
            self._receive(block=True)
            self._dispatch()
        if not len(self._buffer):
            raise TrainingError("no draw near the best fit had a finite likelihood")

    def _dispatch(self) -> None:
        due, count = self._schedule.calls_due(self._step), max(1, self._workers.count)
        proposal = None
        # Each worker has one batch in hand and one waiting.
        while self._asked < due and len(self._pending) < 2 * count:
            size = max(8, min(1000, max(due // 10, 100) // count))
            size = min(size, self._schedule.calls - self._asked)
            proposal = proposal or self._training_proposal()
            seed = int(self._rng.integers(2**63))
            future = self._workers.submit(draw_batch, proposal, size, seed, self._gradients)
            self._pending[future] = size
            self._asked += size

    def _training_proposal(self) -> Proposal:
        density = self._latest.density
        # Every peak needs draws of its own, however small its share.
        log_shares = density.weights["log_shares"]
        shares = np.exp(log_shares - log_shares.max())
        flattened = {**density.weights, "log_shares": np.log(shares / shares.sum() + 0.2)}
        density = Density(density.parameters, density.architecture, flattened)
        # The Gaussian at full width lands mostly where ln L is hundreds below its peak.
        narrowing = min(1.0, 0.3 + 4 * self._step / self._schedule.cooling_from)
        return replace(self.proposal(density, SHARES), narrowing=narrowing)

    def _receive(self, block: bool) -> None:
        if block:
            wait(self._pending, return_when=FIRST_COMPLETED)
        for future in [future for future in self._pending if future.done()]:
            self._received += self._pending.pop(future)
            self._absorb(self._workers.collect(future))

    def _absorb(self, batch: Batch) -> None:
        family = self._family
        check_peak(self._workers.likelihood, batch, family.peaks[0])
        log_likelihood = np.nan_to_num(batch.log_likelihood, nan=-np.inf, neginf=-np.inf)
        log_likelihood = log_likelihood + family.peaks[0].cost
        plain = batch.kind == Kind.PLAIN
        log_q = (
            self._latest.density.log_prob(batch.points[plain]) if len(family.peaks) > 1 else None
        )
        log_q = batch.log_checkpoint[plain] if log_q is None else log_q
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
            usable = (abs(gradient) < 1e7).all(axis=1)
            rows |= {"gradient": np.where(usable[:, None], gradient, 0.0), "has_gradient": usable}
        # Single precision cannot follow a runaway draw.
        near = (abs(rows["points"]) < MAX_SIGMAS).all(axis=1)
        rows = {name: values[near] for name, values in rows.items()}
        held = self._rng.random(near.sum()) < 1 / HELD_OUT_EVERY
        self._held_out.push({k: v[held] for k, v in rows.items() if "gradient" not in k})
        self._buffer.push({k: v[~held].astype(self._learner.dtype) for k, v in rows.items()})

    def _information(self) -> float:
        """How many numbers about the likelihood the run will have gathered by its end."""
        return self._schedule.calls * (len(self._family.parameters) if self._gradients else 1)

    def _decay(self) -> float:
        """A Gaussian prior on the variables, against noise as large as the held-out misfit.

        It is capped, because a strong pull early on switches hidden units off for good.
        """
        return DECAY * min(self._variance, MAX_NOISE) / self._information()

    def _held_out_variance(self, checkpoint: Checkpoint, rows: Columns) -> float:
        family = self._family
        with np.errstate(all="ignore"):
            log_q = checkpoint.density.log_prob(family.origin + family.unit * rows["points"])
            variance = 2 * float(regression_loss(log_q + np.log(family.unit).sum(), rows))
        return variance if math.isfinite(variance) else math.inf

    def _review(self) -> None:
        """Make a checkpoint, and steer by how it does on the held-out points."""
        variables = self._learner.variables
        checkpoint = Checkpoint(variables, self._family.density(variables))
        rows = self._held_out.all()
        if np.isfinite(rows["log_likelihood"]).sum() < 20:
            self._latest = self._best = checkpoint
            return
        variance, best = (self._held_out_variance(c, rows) for c in (checkpoint, self._best))
        if variance > 3 * best + 0.5:
            self._learner.restart(self._best.variables)
            self._schedule.rate /= 2
            self._latest, self._restarted_at = self._best, self._step
            return
        self._latest, self._variance = checkpoint, min(variance, best)
        if variance <= best:
            self._best = checkpoint
        self._history.append((self._step, self._variance))

        # The shear has many variables and makes marginals inexact, so it must be needed.
        settled = self._step >= 0.2 * self._schedule.cooling_from
        affordable = self._information() > 0.7 * self._count
        self._sheared |= settled and affordable and self._variance > 2 * GOOD_ENOUGH
        earlier = [v for step, v in self._history if step <= self._step / 2]
        stalled = self._step >= 4000 and earlier and self._variance > 0.97 * earlier[-1]
        done = self._variance < GOOD_ENOUGH and len(self._held_out) >= 60 and settled
        if done or (stalled and self._step > 0.6 * self._schedule.cooling_from):
            self._schedule.wind_down(self._step, self._asked)
