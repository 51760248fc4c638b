"""The Barlow-Beeston lite likelihood of binned counts (Conway, arXiv:1103.0354)."""

import numpy as np
from scipy.special import kl_div

from nfconstraint.arrays import Floats


def barlow_beeston(
    rates: Floats, counts: Floats, relative_variance: Floats
) -> tuple[Floats, Floats]:
    """Each bin's -ln L, which is 0 where the rate equals the count, and its derivative by the rate.

    The rate is scaled by a factor with the prior 1 ± √relative_variance, which is profiled.
    """
    half = (1 - rates * relative_variance) / 2
    scale = half + np.sqrt(half**2 + counts * relative_variance)
    nll = kl_div(counts, scale * rates) + (scale - 1) ** 2 / (2 * relative_variance)
    with np.errstate(divide="ignore"):
        return nll, scale - counts / np.where(counts > 0, rates, 1)
