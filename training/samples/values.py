"""The log-likelihood column: its sign and factor, and how well a model follows it."""

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.flow import Flow
from nfconstraint.training.likelihood import CONVENTIONS
from nfconstraint.training.samples.autocorrelation import mean_and_error
from nfconstraint.training.samples.rows import Samples

LEAST_CORRELATION = 0.25
# One missing Gaussian parameter adds a variance of 0.5 to the values.
MAX_SCATTER = 0.3


def likely_factor(flow: Flow, samples: Samples) -> float | None:
    """The convention that a rough model of the points suggests, if any."""
    # A rough model is far off in the tails, which must not decide.
    both = np.array([flow.log_prob(samples.points), samples.values])
    both = np.clip(both, *np.quantile(both, [0.02, 0.98], axis=1)[:, :, None])
    (own, shared), (_, given) = np.cov(both, aweights=samples.weights)
    if not shared**2 > LEAST_CORRELATION**2 * own * given:
        return None
    misses = {f: abs(np.log(shared / given / f)) for f in CONVENTIONS if f * shared > 0}
    # A factor of two is ln 2 = 0.7 away, and is the more surprising.
    misses = {f: miss + (0.3 if abs(f) == 2 else 0.0) for f, miss in misses.items()}
    return min((f for f in misses if misses[f] < 0.8), key=lambda f: misses[f], default=None)


def log_ratios(flow: Flow, samples: Samples, factor: float) -> Floats:
    """ln(L/q), about a median of zero."""
    ratios = factor * samples.values - flow.log_prob(samples.points)
    return ratios - np.quantile(ratios, 0.5, weights=samples.weights, method="inverted_cdf")


def scatter(flow: Flow, samples: Samples, factor: float) -> float:
    """The variance of ln(L/q)."""
    ratios = np.clip(log_ratios(flow, samples, factor), -5.0, 5.0)
    return float(samples.mean((ratios - samples.mean(ratios)) ** 2))


def relative_ess(flow: Flow, samples: Samples, factor: float) -> tuple[float, float]:
    """With its error. For draws from L rather than from q it is 1 / (mean(L/q) mean(q/L))."""
    ratios = np.exp(np.clip(log_ratios(flow, samples, factor), -200.0, 200.0))
    forward, backward = samples.mean(ratios), samples.mean(1 / ratios)
    ress = min(1.0, float(1 / (forward * backward)))
    return ress, ress * mean_and_error(ratios / forward + 1 / ratios / backward, samples.weights)[1]
