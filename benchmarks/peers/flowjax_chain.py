"""flowjax, fitted to a Metropolis chain by maximum likelihood."""

import itertools

import equinox as eqx
import jax
import optax
from flowjax.train import fit_to_data
from flowjax.train.losses import MaximumLikelihoodLoss

from peers import coupling
from peers.density import Fitted
from peers.problem import best_checkpoint

FLOW = {"flow_layers": 2}  # the default 8 overfit the short chain more, and are slower
RATE, BATCH = 5e-4, 100


def fit(problem, calls, seconds):
    points, held_out = problem.chain(calls)

    # Made once, since a new one is compiled anew.
    settings = {"optimizer": optax.adam(RATE), "loss_fn": MaximumLikelihoodLoss()}
    settings |= {"batch_size": BATCH, "max_epochs": 1, "show_progress": False}
    mean_log_prob = eqx.filter_jit(lambda flow: flow.log_prob(held_out).mean())

    def checkpoints(flow):
        for epoch in itertools.count():
            flow, _ = fit_to_data(jax.random.key(epoch), flow, points, **settings)
            yield mean_log_prob(flow), coupling.weights_of(flow)

    start = coupling.untrained(problem.size, **FLOW)
    weights, out_of_time = best_checkpoint(checkpoints(start), seconds)
    return Fitted(weights, calls, out_of_time)


def density(problem, weights):
    return coupling.restored(problem, weights, **FLOW)
