"""Refuse a result that would rest on a trained flow's tails, where it only extrapolates."""

from collections.abc import Sequence

import numpy as np
from scipy import special, stats

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.model import Model
from nfconstraint.reshape import gaussian
from nfconstraint.reshape.estimate import throws

# In σ. A flow is validated to 5σ, and a point that HESSE puts there may truly be further out.
TRUSTED = 6.0
THROWS, TAIL = 8192, 0.005
# Judging each parameter's distance from its throws is rough when their tail is long.
LENIENCE = 1.3


def require_trusted(model: Model, point: Floats, moved: Sequence[str], cause: str) -> None:
    """`point` is a result's best fit, after `cause` has acted on the parameters in `moved`."""
    if gaussian.recognise(model) or not moved:
        return
    parameters = model.parameters
    at_mode, at_point = model.density.log_prob(np.array([model.mode, point]))
    # A typical throw of many parameters has a large Δχ² too, which is no reason to refuse it.
    delta_chi2 = 2 * (at_mode - at_point)
    allowed = stats.chi2.isf(2 * special.ndtr(-TRUSTED), len(moved))
    # But among many, that alone would let one parameter go very far.
    drawn = throws(model, THROWS, np.random.default_rng(0))
    low, middle, high = np.quantile(drawn, [TAIL, 0.5, 1 - TAIL], axis=0)
    pulls = np.maximum((point - high) / (high - middle), (low - point) / (middle - low))
    pulls = np.where(parameters.is_periodic, 0, -special.ndtri(TAIL) * (1 + pulls))
    # The lower of two modes can have too few throws to count, but it was trained on.
    alone = (pulls > LENIENCE * TRUSTED) & (delta_chi2 > TRUSTED**2)
    if alone.any() or not delta_chi2 <= allowed:
        furthest = parameters.names[max(parameters.positions(moved), key=lambda i: pulls[i])]
        raise InputError(
            f"{cause} moves the best fit to Δχ² = {delta_chi2:.3g} of a trained flow, most of all "
            f"in {furthest!r}. Beyond {TRUSTED:g}σ a flow only extrapolates: train again on the "
            "likelihood that you want"
        )
