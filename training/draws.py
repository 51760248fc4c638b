"""Between a proposal's batches and the rows that workers fill in."""

from typing import Any

import numpy as np

from nfconstraint.training.proposals import Batch, Proposal, draw
from nfconstraint.training.rows import Rows, Stage, unknown


def drawn_rows(
    proposal: Proposal, count: int, seed: int, layout: np.dtype[Any], stage: Stage, fit: int
) -> Rows:
    return as_rows(draw(proposal, count, seed), layout, stage, fit)


def as_rows(batch: Batch, layout: np.dtype[Any], stage: Stage, fit: int) -> Rows:
    """They stand for no calls until a worker has answered them."""
    rows = np.zeros(len(batch.points), layout)
    rows["point"], rows["log_likelihood"] = batch.points, batch.log_likelihood
    rows["log_proposal"], rows["log_checkpoint"] = batch.log_proposal, batch.log_checkpoint
    rows["kind"], rows["stage"], rows["fit"] = batch.kind, stage, fit
    rows["has_gradient"] = stage == Stage.TRAINING and layout["gradient"].itemsize > 0
    if batch.gradient is not None:
        rows["gradient"] = batch.gradient
    return rows


def as_batch(rows: Rows) -> Batch:
    """Without the points where the likelihood is unknown."""
    rows = rows[~unknown(rows)]
    return Batch(
        points=rows["point"].copy(),
        log_likelihood=rows["log_likelihood"].copy(),
        gradient=rows["gradient"].copy() if rows["has_gradient"].any() else None,
        log_proposal=rows["log_proposal"].copy(),
        log_checkpoint=rows["log_checkpoint"].copy(),
        kind=rows["kind"].astype(np.int64),
    )
