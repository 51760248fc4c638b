"""margarine's RealNVP, fitted to a Metropolis chain by maximum likelihood.

margarine sends each parameter's range to the real line by the normal quantile function. It gets
Φ(z) and the range (0, 1), so that its flow sees the whitened points z, and it is used in z.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from margarine.estimators.realnvp import RealNVP
from scipy import special

from peers.density import Fitted, unwhitened
from peers.problem import best_checkpoint

FLOW = {"hidden_size": 50, "num_layers": 6, "num_coupling_layers": 6}
RATE, BATCH, STEPS = 1e-3, 1000, 30


def estimator(points):
    size = points.shape[1]
    ranges = jnp.array([np.zeros(size), np.ones(size)])
    unit = jnp.array(special.ndtr(points).clip(1e-7, 1 - 1e-7))
    return RealNVP(unit, theta_ranges=ranges, in_size=size, **FLOW)


def fit(problem, calls, seconds):
    points, held_out = problem.chain(calls)

    def checkpoints(flow):
        epochs = max(1, STEPS * BATCH // len(points))
        for turn in itertools.count():
            flow.train(jax.random.key(turn), RATE, epochs, batch_size=BATCH)
            weights = jax.tree.leaves(nnx.state(flow, nnx.Param))
            yield flow.log_prob_under_RealNVP(held_out).mean(), weights

    weights, out_of_time = best_checkpoint(checkpoints(estimator(points)), seconds)
    return Fitted(weights, calls, out_of_time)


def density(problem, weights):
    flow = estimator(np.eye(problem.size))
    layout = jax.tree.structure(nnx.state(flow, nnx.Param))
    nnx.update(flow, jax.tree.unflatten(layout, map(jnp.asarray, weights)))
    return unwhitened(
        problem,
        flow.log_prob_under_RealNVP,
        lambda key, count: flow.inverse(jax.random.normal(key, (count, problem.size))),
    )
