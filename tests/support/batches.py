"""Draws from a proposal with their likelihood, made without workers."""

from nfconstraint.training.proposals import draw


def evaluated_draws(target, proposal, count, seed):
    batch = draw(proposal, count, seed)
    return batch._replace(log_likelihood=target.likelihood(batch.points).log_likelihood)
