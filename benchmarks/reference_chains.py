"""Effective samples for each likelihood call, from both samplers on the standard yardstick.

python benchmarks/reference_chains.py model.nfm
"""

import sys

import numpy as np
from yardsticks import yardstick

from nfconstraint.report import flow_metropolis, metropolis

if __name__ == "__main__":
    target = yardstick("standard").target
    for sampler, steps in (flow_metropolis, 20_000), (metropolis, 200_000):
        chain = sampler(sys.argv[1], target, steps, workers=0, seed=1, progress=False)
        print(
            f"{chain.method}: {chain.calls:,} calls, {chain.acceptance:.3f} accepted, effective "
            f"samples {np.median(chain.effective):,.0f} (median) and {chain.effective.min():,.0f} "
            f"(least), R-hat {chain.r_hat.max():.3f}",
            flush=True,
        )
