"""Reference chains on demand: Metropolis-Hastings with a random walk, or with a flow's draws."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint import sampling
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.files import PathLike, atomic_path, check_destination
from nfconstraint.flow import Flow, as_flow
from nfconstraint.parameters import Parameters
from nfconstraint.report.calls import Calls, open_calls
from nfconstraint.report.reference import Reference
from nfconstraint.report.widened import Widened
from nfconstraint.training.chain import Chain
from nfconstraint.training.samples.rows import MAX_NUMBERS
from nfconstraint.training.target import Source

ACCEPTANCE = 0.234
MIN_STEPS, FLOW_STEPS = 1000, 20_000
FEWEST_CHAINS, MOST_CHAINS = 4, 64
WALK_BURN_IN, FLOW_BURN_IN = 0.15, 0.02
WIDE_SHARE = 0.05
STEPS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class MarkovChain:
    """Several chains, past their burn-in and thinned if they are long."""

    parameters: Parameters = field(repr=False)
    points: Floats = field(repr=False)
    """With shape (chains, draws, parameters)."""
    log_likelihood: Floats = field(repr=False)
    method: str
    acceptance: float
    calls: int
    failures: int
    """The calls that gave NaN or failed. Those proposals were rejected."""
    log_weights: Floats | None = field(default=None, repr=False)
    """ln(L/q) at the proposals that were the flow's own draws."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.parameters.names

    @property
    def effective(self) -> Floats:
        """Each parameter's effective sample size."""
        return self._diagnosed.effective

    @property
    def r_hat(self) -> Floats:
        """Each parameter's rank-normalised split R-hat."""
        return self._diagnosed.r_hat

    @property
    def complaint(self) -> str | None:
        """Why the chains have not converged, if they have not."""
        return self._diagnosed.complaint

    @cached_property
    def _diagnosed(self) -> Reference:
        return Reference.of(self.as_chain(), self.parameters)

    def as_chain(self) -> Chain:
        """As `read_chain` would give it, for `fit_samples`."""
        own = self.parameters
        chain = Chain.from_arrays(
            self.points, own.names, None, self.log_likelihood, own.lower, own.upper, own.periodic
        )
        source = f"{self.method}, {self.calls:,} calls, {self.acceptance:.1%} accepted"
        note = f"The likelihood gave NaN or failed at {self.failures:,} proposals of the chain."
        return replace(chain, source=source, notes=(note,) if self.failures else ())

    def save(self, path: PathLike) -> None:
        """Write a `.npz` file that `read_chain` opens."""
        with atomic_path(check_chain_path(path)) as scratch, scratch.open("wb") as file:
            np.savez(
                file,
                samples=self.points,
                names=np.array(self.names),
                log_likelihood=self.log_likelihood,
                lower=self.parameters.lower,
                upper=self.parameters.upper,
            )


def check_chain_path(path: PathLike) -> Path:
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"cannot write {path}: a chain's name must end in .npz")
    return check_destination(path)


def walk_steps(size: int) -> int:
    """What gives a Gaussian of `size` parameters about 1,000 effective samples."""
    return 4000 * max(size, 5)


def metropolis(
    flow: Flow | PathLike,
    likelihood: Source,
    steps: int | None = None,
    *,
    workers: Any = None,
    seed: sampling.Seed = None,
    progress: bool = True,
) -> MarkovChain:
    """Random walks, with their step tuned during the burn-in until 23.4% are accepted.

    The flow gives only the starting points and the covariance of a step. `steps` are those of all
    the walks together, burn-in included, and each takes at most one call. The default is 4,000 for
    each parameter. `likelihood` and `workers` are as for `train`.
    """
    flow, rng = as_flow(flow), _stream(seed)
    size = len(flow.names)
    steps = _checked(walk_steps(size) if steps is None else steps)
    # More walks make larger batches, but each must be long enough to forget its start.
    walks = int(np.clip(steps // (500 * size + 1000), FEWEST_CHAINS, MOST_CHAINS))
    draws = flow.sample(max(2000, 20 * size), rng)
    spread = np.atleast_2d(np.cov(flow.model.parameters.unwrapped(flow.mode, draws).T))
    factor, log_scale = np.linalg.cholesky(spread).T, math.log(2.38 / math.sqrt(size))
    with open_calls(flow, likelihood, steps, workers, progress) as calls:
        calls.display.stage("Random-walk Metropolis")
        points, values = _starts(calls, draws[:walks])
        length = calls.workers.calls_left // walks
        burn_in, accepted = round(WALK_BURN_IN * length), 0
        # Steps that are fewer than a third of the parameters apart are nearly the same.
        trace = _Trace(length - burn_in, points, min(size // 3, length // 200))
        for step in range(length):
            moves = math.exp(log_scale) * rng.standard_normal(points.shape) @ factor
            trial = calls.parameters.wrap(points + moves)
            # Any share of the steps may land where the likelihood fails, as beside a wall.
            found = calls.log_likelihood(trial)
            chance = np.exp(np.minimum(found - values, 0.0))
            taken = rng.random(walks) < chance
            points[taken], values[taken] = trial[taken], found[taken]
            if step < burn_in:  # a step that went on adapting would bias the chain
                log_scale += 2 * (chance.mean() - ACCEPTANCE) / (step + 1) ** 0.7
            else:
                trace.record(step - burn_in, points, values)
                accepted += int(taken.sum())
        acceptance = accepted / (walks * (length - burn_in))
        return trace.chain(calls, "Random-walk Metropolis", acceptance)


def flow_metropolis(
    flow: Flow | PathLike,
    likelihood: Source,
    steps: int | None = None,
    *,
    workers: Any = None,
    seed: sampling.Seed = None,
    progress: bool = True,
) -> MarkovChain:
    """Metropolis-Hastings whose proposals are the flow's draws, 5% of them widened.

    The likelihood decides on each, so the flow's errors lower the acceptance and do not bias the
    chain. It cannot reach what is never proposed: another mode, or a region far beyond a bound
    that only the flow has. `steps` is 20,000 by default; the arguments are those of `metropolis`.
    """
    flow, rng = as_flow(flow), _stream(seed)
    steps = _checked(FLOW_STEPS if steps is None else steps)
    proposal, count = Widened(flow, WIDE_SHARE, rng), FEWEST_CHAINS
    with open_calls(flow, likelihood, steps, workers, progress) as calls:
        calls.display.stage("Metropolis with the flow as proposal")
        points, values = _starts(calls, flow.sample(count, rng))
        held = np.full(count, -np.inf)  # so that each chain leaves its start at the first chance
        length = calls.workers.calls_left // count
        burn_in, accepted, log_weights = max(50, round(FLOW_BURN_IN * length)), 0, []
        trace = _Trace(length - burn_in, points, 1)
        for first in range(0, length, STEPS_AT_ONCE):
            # No proposal depends on where a chain is, so they are evaluated in bulk.
            trials, own = proposal.sample(count * min(STEPS_AT_ONCE, length - first))
            found, (log_q, log_proposal) = calls.at_draws(trials), proposal.log_probs(trials)
            log_weights.append(found[own] - log_q[own])
            ratios = (found - log_proposal).reshape(-1, count)
            hurdles = ratios + rng.exponential(size=ratios.shape)
            trials, found = trials.reshape(len(ratios), count, -1), found.reshape(ratios.shape)
            for i, step in enumerate(range(first, first + len(ratios))):
                taken = hurdles[i] > held
                points[taken], values[taken] = trials[i, taken], found[i, taken]
                held[taken] = ratios[i, taken]
                if step >= burn_in:
                    trace.record(step - burn_in, points, values)
                    accepted += int(taken.sum())
        acceptance = accepted / (count * (length - burn_in))
        chain = trace.chain(calls, "Metropolis with the flow as proposal", acceptance)
    return replace(chain, log_weights=np.concatenate(log_weights))


def _stream(seed: sampling.Seed) -> np.random.Generator:
    """A child of the seed's stream, so that proposals differ from throws made with that seed."""
    return sampling.generator(seed).spawn(1)[0]


def _checked(steps: int) -> int:
    return sampling.checked_count(steps, "steps", least=MIN_STEPS)


def _starts(calls: Calls, draws: Floats) -> tuple[Floats, Floats]:
    """The draws with their ln L. The likelihood's own start replaces any where it is zero."""
    points = np.vstack([draws, calls.starts[0] if calls.best_fit is None else calls.best_fit])
    values = calls.at_draws(points)
    chosen = np.where(np.isfinite(values[:-1]), np.arange(len(draws)), -1)
    return points[chosen], values[chosen]


class _Trace:
    """Every so many steps of chains that move together."""

    def __init__(self, length: int, starts: Floats, least_stride: int) -> None:
        self._stride = max(least_stride, math.ceil(length * starts.size / MAX_NUMBERS))
        kept = math.ceil(length / self._stride)
        self._points = np.empty((len(starts), kept, starts.shape[1]))
        self._values = np.empty((len(starts), kept))

    def record(self, step: int, points: Floats, values: Floats) -> None:
        place, rest = divmod(step, self._stride)
        if not rest:
            self._points[:, place], self._values[:, place] = points, values

    def chain(self, calls: Calls, method: str, acceptance: float) -> MarkovChain:
        points = calls.parameters.wrap(self._points)
        counts = calls.workers.calls, calls.failures
        return MarkovChain(calls.parameters, points, self._values, method, acceptance, *counts)
