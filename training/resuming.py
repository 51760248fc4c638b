"""Make sure that a run folder's evaluations are of the likelihood at hand."""

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.training.dispatch import Dispatcher
from nfconstraint.training.likelihood import same_value
from nfconstraint.training.manifest import Manifest
from nfconstraint.training.rows import Rows
from nfconstraint.training.run_folder import NoFolder

PROBES = 5
# Far below the peak, rounding differs between machines by more than the tolerance.
MAX_DEPTH = 1e4


def check_same_likelihood(folder: NoFolder, stored: Manifest, dispatcher: Dispatcher) -> None:
    """No hash of code can see the data that it reads, so a few stored calls are made again."""
    now = Manifest.first(dispatcher.likelihood, stored.settings)
    if [p.name for p in now.parameters] != [p.name for p in stored.parameters]:
        raise _different(folder, "its parameters have other names, or another order")
    for old, new in zip(stored.parameters, now.parameters, strict=True):
        if old != new:
            raise _different(folder, f"{old.name!r} had other bounds")
    if now.gradients != stored.gradients:
        raise _different(folder, f"it had {'a' if stored.gradients else 'no'} gradient")
    if (probes := _probes(folder)) is None:
        return
    probes["has_gradient"] = False
    found = np.full(len(probes), np.nan)
    dispatcher.submit(probes)
    while dispatcher.outstanding:
        for rows, places, *_ in dispatcher.receive(block=True):
            found[places] = rows["log_likelihood"]
    few_failed = np.isnan(found).mean() < 0.5
    for row, value in zip(probes, found, strict=True):
        if not (same_value(row["log_likelihood"], value) or (np.isnan(value) and few_failed)):
            raise _different(
                folder,
                f"ln L was {row['log_likelihood']:.10g} and is now {value:.10g} at "
                f"{dispatcher.likelihood.describe(row['point'])}",
            )


def _probes(folder: NoFolder) -> Rows | None:
    """Rows from the first to the last."""
    candidates = []
    for rows in folder.rows():
        if len(rows := rows[np.isfinite(rows["log_likelihood"])]):
            values = rows["log_likelihood"]
            candidates.append(_spread(rows[values > values.max() - MAX_DEPTH]))
    return _spread(np.concatenate(candidates)) if candidates else None


def _spread(rows: Rows) -> Rows:
    return rows[np.unique(np.linspace(0, len(rows) - 1, PROBES).astype(int))]


def _different(folder: NoFolder, how: str) -> InputError:
    return InputError(
        f"{folder.path} holds a run of a different likelihood: {how}. Choose another run_dir"
    )
