"""Figures of merit, as ../shared/yardstick/README.md defines them."""

import jax
import numpy as np
from scipy import optimize, special, stats

from nfconstraint.assembly import minimise


def relative_ess(log_weights):
    weights = np.exp(log_weights - log_weights.max())
    return weights.sum() ** 2 / (len(weights) * np.sum(weights**2))


def score_draws(flow, nll, draws):
    """rESS, and ln of the mean of L/q."""
    chunks = flow.sample_chunks(draws, seed=2027, chunk_size=5000)
    with np.errstate(all="ignore"):
        log_weights = np.concatenate([-nll(x) - flow.log_prob(x) for x in chunks])
    return relative_ess(log_weights), special.logsumexp(log_weights) - np.log(draws)


def gaussian_ress(mean, covariance, lower, upper, nll, draws):
    sigma = np.sqrt(np.diag(covariance))
    factor = sigma[:, None] * np.linalg.cholesky(covariance / np.outer(sigma, sigma))
    rng, log_weights = np.random.default_rng(2027), []
    for _ in range(draws // 5000):
        base = rng.standard_normal((5000, len(mean)))
        points = mean + base @ factor.T
        inside = ((points >= lower) & (points <= upper)).all(axis=1)
        values = np.full(len(points), -np.inf)
        with np.errstate(all="ignore"):
            values[inside] = -nll(points[inside])
        log_weights.append(values - stats.norm.logpdf(base).sum(axis=1))
    return relative_ess(np.concatenate(log_weights))


def flow_cost(flow):
    """-ln q with its gradient."""
    with jax.enable_x64():
        density = flow.model.density.converted(jax.numpy.asarray)
    compiled = jax.jit(jax.value_and_grad(lambda x: -density.log_prob(x[None])[0]))

    def cost(x):
        with jax.enable_x64():
            value, gradient = compiled(x)
        return float(value), np.asarray(gradient)

    return cost


def profile(cost, detector, i, value, start):
    """The minimum of `cost` with parameter `i` at `value`, and where it lies."""
    lower, upper, start = detector.lower.copy(), detector.upper.copy(), start.copy()
    lower[i] = upper[i] = start[i] = value
    if np.isfinite(detector.lower).any():
        scale = np.diag(np.linalg.inv(detector.covariance)) ** -0.5
        point = minimise(cost, np.clip(start, lower, upper), scale, lower, upper)
        return cost(point)[0], point
    # Without bounds the free parameters can be whitened, which takes far fewer calls.
    free = np.arange(len(start)) != i
    factor = np.zeros((len(start), len(start) - 1))
    precision = np.linalg.inv(detector.covariance)[np.ix_(free, free)]
    factor[free] = np.linalg.cholesky(np.linalg.inv(precision))

    def whitened(z):
        found, gradient = cost(start + factor @ z)
        return min(found, 1e6), gradient @ factor

    fit = optimize.minimize(whitened, np.zeros(free.sum()), jac=True, method="L-BFGS-B", tol=1e-9)
    return fit.fun, start + factor @ fit.x


def true_crossings(detector, sigmas):
    """(n, parameter, point) wherever a true profile reaches Δχ² = n² inside the bounds."""
    floor, sigma = detector.nll(detector.best_fit), np.sqrt(np.diag(detector.covariance))

    def cost(x):
        return detector.nll(x), detector.gradient(x)

    for i in range(len(sigma)):
        for side in (-1, 1):
            point = detector.best_fit
            value = point[i] + side * sigma[i]
            for n in sigmas:
                for _ in range(40):  # Newton's method on sqrt(Δχ²), in steps of at most 1σ
                    value = max(value, detector.lower[i])
                    guess = point + (value - point[i]) * detector.covariance[i] / sigma[i] ** 2
                    level, point = profile(cost, detector, i, value, guess)
                    height = np.sqrt(2 * max(level - floor, 1e-12))
                    if abs(height - n) < 2e-3 or (value == detector.lower[i] and height < n):
                        break
                    slope = max(side * detector.gradient(point)[i] / height, 0.05 / sigma[i])
                    value += side * np.clip((n - height) / slope, -sigma[i], sigma[i])
                if abs(height - n) < 2e-3:
                    yield n, i, point


def profile_errors(flow, detector, crossings):
    """The worst error at each n."""
    cost, worst = flow_cost(flow), {}
    floor = cost(flow.mode)[0]
    for n, i, point in crossings:
        level, _ = profile(cost, detector, i, point[i], point)
        worst[n] = max(worst.get(n, 0.0), abs(np.sqrt(2 * max(level - floor, 0.0)) - n))
    return worst


def distant_start_error(flow, starts=10):
    """How far from the mode, in σ, minimisers end that began 10σ out."""
    cost, sigma = flow_cost(flow), np.sqrt(np.diag(flow.covariance))
    signs = np.random.default_rng(2027).choice([-1.0, 1.0], (starts, len(sigma)))
    begins = np.clip(flow.mode + 10 * signs * sigma, flow.lower, flow.upper)
    ends = [minimise(cost, begin, sigma, flow.lower, flow.upper) for begin in begins]
    return np.max(abs(ends - flow.mode) / sigma)
