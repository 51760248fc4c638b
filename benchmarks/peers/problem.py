"""What every peer is given: a likelihood whitened by its post-fit Gaussian, and one chain of it."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scoring import relative_ess
from yardsticks import Yardstick

ACCEPTANCE = 0.234
BURN_IN = 2000
THINNING = 20  # far below the autocorrelation time, so next to nothing is lost
PATIENCE = 5
DRAWS, CHUNK = 100_000, 5000


@dataclass
class Problem:
    case: Yardstick
    best_fit: np.ndarray
    factor: np.ndarray
    """The post-fit covariance's Cholesky factor. Whitened points z are best_fit + factor z."""
    folder: Path

    @property
    def size(self):
        return len(self.best_fit)

    def whitening(self):
        """best_fit, factor, its inverse and its log-determinant, in the peers' float32."""
        log_det = np.log(np.diag(self.factor)).sum()
        parts = self.best_fit, self.factor, np.linalg.inv(self.factor), log_det
        return [np.array(part, np.float32) for part in parts]

    def log_likelihood(self, z):
        """Of whitened rows; -inf outside the bounds."""
        return self.case.target.likelihood(self.best_fit + z @ self.factor.T).log_likelihood

    def chain(self, calls):
        """The whitened points of a Metropolis chain of `calls` steps: to fit, and to hold out."""
        path = self.folder / f"chain-{calls}.npy"
        if not path.exists():
            np.save(path, self._metropolis(calls))
        points = np.load(path)
        return np.split(points, [int(0.85 * len(points))])

    def _metropolis(self, steps):
        rng, scale = np.random.default_rng(1), 2.38 / np.sqrt(self.size)
        point, kept = np.zeros((1, self.size)), []
        value = self.log_likelihood(point)[0]
        for step in range(1, steps):
            proposed = point + scale * rng.standard_normal(self.size)
            found = self.log_likelihood(proposed)[0]
            if accepted := np.log(rng.random()) < found - value:
                point, value = proposed, found
            if step < BURN_IN:
                scale *= np.exp(0.01 * (accepted - ACCEPTANCE))
            elif step % THINNING == 0:
                kept.append(point[0])
        return np.array(kept)

    def score(self, density):
        """rESS, and ln of the mean of L/q, which shows whether q is normalised."""
        log_weights = []
        for seed in range(DRAWS // CHUNK):
            x = np.array(density.draws(seed), float)
            log_l = self.case.target.likelihood(x).log_likelihood
            log_weights.append(np.where(log_l > -np.inf, log_l - density.batch(x), -np.inf))
        log_weights = np.concatenate(log_weights)
        log_integral = np.logaddexp.reduce(log_weights) - np.log(DRAWS)
        return {"ress": relative_ess(log_weights), "log_integral": log_integral}


def best_checkpoint(checkpoints, seconds):
    """The best of (held-out log-density, weights) pairs, and whether the time ran out.

    The libraries hold out random rows, whose neighbours in a chain are fitted. Their own early
    stopping would therefore never see them overfit, as a held-out stretch of the chain does.
    """
    deadline, best, since = time.process_time() + seconds, None, 0
    for found in checkpoints:
        best, since = (found, 0) if best is None or found[0] > best[0] else (best, since + 1)
        if since == PATIENCE or time.process_time() > deadline:
            break
    return best[1], since < PATIENCE
