"""flowjax's coupling flow, which unlike its autoregressive one is fast in both directions."""

import equinox as eqx
import jax
import jax.numpy as jnp
from flowjax.distributions import StandardNormal
from flowjax.flows import coupling_flow

from peers.density import unwhitened


def untrained(size, **settings):
    """With its networks' outputs at zero, so that training starts from the post-fit Gaussian."""

    def outputs(flow):
        is_network = lambda node: isinstance(node, eqx.nn.MLP)  # noqa: E731
        networks = filter(is_network, jax.tree.leaves(flow, is_leaf=is_network))
        return [network.layers[-1] for network in networks]

    flow = coupling_flow(jax.random.key(1), base_dist=StandardNormal((size,)), **settings)
    return eqx.tree_at(outputs, flow, jax.tree.map(jnp.zeros_like, outputs(flow)))


def weights_of(flow):
    return jax.tree.leaves(eqx.filter(flow, eqx.is_inexact_array))


def restored(problem, weights, **settings):
    blank, rest = eqx.partition(untrained(problem.size, **settings), eqx.is_inexact_array)
    weights = [jnp.asarray(weight, jnp.float32) for weight in weights]
    flow = eqx.combine(jax.tree.unflatten(jax.tree.structure(blank), weights), rest)
    return unwhitened(problem, flow.log_prob, lambda key, count: flow.sample(key, (count,)))
