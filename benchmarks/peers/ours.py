"""nfconstraint's model, through each interface, and the post-fit Gaussian that it replaces."""

import jax
import numpy as np

import nfconstraint
from nfconstraint.adapters import jax as jax_adapter
from nfconstraint.training import Target, train
from peers.density import Density, compiled, unwhitened
from peers.problem import CHUNK


def trained(path, target, calls):
    if not path.exists():
        train(target, max_calls=calls, seed=1, workers=0, progress=False).save(path)
    return nfconstraint.load(path)


def without_gradients(problem):
    """The same start as the peers have."""
    target = problem.case.target
    return Target(
        log_likelihood=lambda x: target.likelihood(np.atleast_2d(x)).log_likelihood,
        names=target.names,
        lower=target.parameters.lower,
        upper=target.parameters.upper,
        best_fit=problem.best_fit,
        covariance=problem.factor @ problem.factor.T,
        vectorized=True,
    )


def directly(flow):
    constraint = nfconstraint.NFConstraint(flow)
    return Density(
        constraint,
        lambda x: (constraint(x), constraint.grad(x)),
        flow.log_prob,
        lambda seed: flow.sample(CHUNK, seed=seed),
    )


def through_jax(flow, dtype):
    single = dtype == np.float32
    sample = jax_adapter.sampler(flow, float32=single)
    density = compiled(jax_adapter.log_prob(flow, float32=single), len(flow.names), dtype)
    return density._replace(draws=lambda seed: np.asarray(sample(jax.random.key(seed), CHUNK)))


def gaussian(problem):
    return unwhitened(
        problem,
        lambda z: jax.scipy.stats.norm.logpdf(z).sum(axis=1),
        lambda key, count: jax.random.normal(key, (count, problem.size)),
    )
