"""Make sure that a run folder's evaluations are of the likelihood at hand.

No hash of code can see the data that it reads, so a few stored calls are made again.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from nfconstraint.errors import InputError
from nfconstraint.training.calling.dispatch import Dispatcher
from nfconstraint.training.likelihood import same_value
from nfconstraint.training.records.manifest import Manifest
from nfconstraint.training.records.run_folder import NoFolder
from nfconstraint.training.rows import Rows, Status, row_type

PROBES, ZERO_PROBES = 5, 3
# Far below the peak, rounding differs between machines by more than the tolerance.
MAX_DEPTH = 1e4


def check_same_likelihood(folder: NoFolder, stored: Manifest, dispatcher: Dispatcher) -> None:
    now = Manifest.first(dispatcher.likelihood, stored.settings)
    if [p.name for p in now.parameters] != [p.name for p in stored.parameters]:
        raise _different(folder, "its parameters have other names, or another order")
    for old, new in zip(stored.parameters, now.parameters, strict=True):
        if old != new:
            raise _different(folder, f"{old.name!r} had other bounds")
    if now.gradients != stored.gradients:
        raise _different(folder, f"it had {'a' if stored.gradients else 'no'} gradient")
    for chosen, count in (_near_the_peak, PROBES), (_zero, ZERO_PROBES):
        probes = _probes(folder, chosen, count)
        found = _again(probes, dispatcher)["log_likelihood"]
        may_fail = chosen is _zero or 2 * np.isnan(found).sum() < len(found)
        for row, value in zip(probes, found, strict=True):
            if not (same_value(row["log_likelihood"], value) or (np.isnan(value) and may_fail)):
                raise _different(
                    folder,
                    f"ln L was {row['log_likelihood']:.10g} and is now {value:.10g} at "
                    f"{dispatcher.likelihood.describe(row['point'])}",
                )
    if stored.gradients:
        _check_same_gradient(folder, dispatcher)


def _check_same_gradient(folder: NoFolder, dispatcher: Dispatcher) -> None:
    """Stored gradients are trained on, so one that was mended since must not go unseen."""
    probes = _probes(folder, lambda rows: _near_the_peak(rows) & (rows["has_gradient"] > 0), PROBES)
    if len(probes):
        old, new = probes["gradient"], _again(probes, dispatcher, gradients=True)["gradient"]
        old = np.where(np.isfinite(old), old, 0.0)
        change = np.where(np.isfinite(new), new - old, 0.0)
        # As changes of ln L across the probes, which have no units.
        before, change = abs(np.array([old, change])).max(axis=1) * np.ptp(probes["point"], axis=0)
        if (changed := change > 0.01 + 0.02 * before).any():
            names = dispatcher.likelihood.parameters.quote(changed)
            raise _different(folder, f"it had another gradient for {names}")


def nan_was_mended(folder: NoFolder, dispatcher: Dispatcher) -> bool:
    """Whether the likelihood now has values where its NaN had been taken for zero."""
    probes = _probes(folder, lambda rows: rows["status"] == Status.NAN_REGION, ZERO_PROBES)
    return int(np.isfinite(_again(probes, dispatcher)["log_likelihood"]).sum()) > ZERO_PROBES / 2


def _near_the_peak(rows: Rows) -> NDArray[np.bool_]:
    values = np.fmax(rows["log_likelihood"], -np.inf)
    return values > values.max(initial=-np.inf) - MAX_DEPTH


def _zero(rows: Rows) -> NDArray[np.bool_]:
    return (rows["status"] == Status.VALUE) & np.isinf(rows["log_likelihood"])


def _probes(folder: NoFolder, chosen: Callable[[Rows], NDArray[np.bool_]], count: int) -> Rows:
    """At most `count` of the chosen rows, from the first to the last."""

    def spread(rows: Rows) -> Rows:
        return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]

    parts = [spread(rows[chosen(rows)]) for rows in folder.rows()]
    return spread(np.concatenate(parts)) if parts else np.empty(0, row_type(1, False))


def _again(probes: Rows, dispatcher: Dispatcher, gradients: bool = False) -> Rows:
    found = probes.copy()
    if len(probes):
        asked = probes.copy()
        asked["has_gradient"], asked["gradient"] = gradients, np.nan
        dispatcher.submit(asked)
    while dispatcher.outstanding:
        for delivery in dispatcher.receive(block=True):
            found[delivery.places] = delivery.rows
    return found


def _different(folder: NoFolder, how: str) -> InputError:
    return InputError(
        f"{folder.path} holds a run of a different likelihood: {how}. Choose another run_dir"
    )
