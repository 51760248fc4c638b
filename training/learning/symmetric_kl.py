"""The surrogate paper's loss, its equations 21 to 27: the mean of both KL divergences."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp

from nfconstraint.arrays import Array
from nfconstraint.density import Density
from nfconstraint.training.learning.buffer import Columns
from nfconstraint.training.learning.fitting import Checkpoint, Fitting
from nfconstraint.training.proposals import Kind, Proposal

# Where the likelihood is zero the reverse divergence is infinite, so ln(q/p) counts as this.
FORBIDDEN = 10.0
# A model's weight q/q_j grows linearly in its logarithm from here on, and so cannot overflow.
MAX_LOG_WEIGHT = 10.0


def symmetric_kl(density: Density, rows: Mapping[str, Array]) -> Array:
    """The importance-sampling estimate from rows that each carry their own proposal's density.

    Rows are drawn evenly from all batches, which gives each batch the weight of equation 26.
    """
    log_q, log_proposal = density.log_prob(rows["points"]), rows["log_proposal"]
    possible = jnp.isfinite(rows["log_likelihood"])
    log_target = jnp.where(possible, rows["log_likelihood"], -1e30)
    log_p = log_target - jax.nn.logsumexp(log_target - log_proposal, b=1 / len(log_q))

    # A bound that is not a wall cuts the model off, and what is left is normalised again.
    lower, upper = density.parameters.limits
    inside = ((rows["points"] >= lower) & (rows["points"] <= upper)).all(axis=1)
    masses = jax.nn.softmax(log_q - log_proposal)
    log_q = log_q - jnp.log(jnp.sum(masses * inside) + 1e-30)

    excess = jnp.maximum(log_q - log_proposal - MAX_LOG_WEIGHT, 0.0)
    model_weight = inside * jnp.exp(log_q - log_proposal - excess) * (1 + excess)
    target_weight = jnp.where(possible, jnp.exp(log_p - log_proposal), 0.0)
    log_ratio = jnp.where(possible, log_q - log_p, FORBIDDEN)
    return jnp.mean((model_weight - target_weight) * log_ratio) / 2


class ImportanceFitting(Fitting):
    """Draws from the checkpoint itself, since a draw aimed at a tail or a peak has no weight."""

    def training_proposal(self) -> Proposal:
        shares = tuple(float(kind == Kind.PLAIN) for kind in Kind)
        return replace(super().training_proposal(), shares=shares, narrowing=1.0)

    def _held_out_variance(self, checkpoint: Checkpoint, rows: Columns) -> float:
        """Mass beyond a bound is cut off, and this loss lets it be."""
        family = self.family
        inside = family.parameters.contains(family.origin + family.unit * rows["points"])
        return super()._held_out_variance(checkpoint, {k: v[inside] for k, v in rows.items()})
