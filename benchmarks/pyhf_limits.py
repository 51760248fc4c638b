"""CLs with a flow in place of a control region, beside the joint workspace and the Gaussian.

    python benchmarks/pyhf_limits.py [toys]

A counting experiment: 5 events in a control region with the same background as the signal region,
a signal of 12, and 10 events seen. So few events make the constraint clearly skewed.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyhf

from nfconstraint.adapters.pyhf import Workspace
from nfconstraint.training import Target, train


def workspace(**channels):
    """Each channel is given as its observed count and its samples."""
    bounds = [{"name": "b", "bounds": [[1e-3, 10]]}]
    return {
        "channels": [{"name": name, "samples": s} for name, (_, s) in channels.items()],
        "observations": [{"name": name, "data": [n]} for name, (n, _) in channels.items()],
        "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": bounds}}],
        "version": "1.0.0",
    }


def sample(name, events, factor, *more):
    modifiers = [{"name": factor, "type": "normfactor", "data": None}, *more]
    return {"name": name, "data": [events], "modifiers": modifiers}


def signal_region(*more):
    return 10, [sample("signal", 12, "mu"), sample("background", 5, "b", *more)]


def carried(flow, file):
    flow.save(file)
    modifier = {"name": "control", "type": "nfconstraint", "data": {"file": str(file)}}
    return Workspace(workspace(SR=signal_region(modifier)))


def row(label, space, **options):
    model = space.model()
    np.random.seed(1)  # noqa: NPY002 - pyhf draws from the global generator
    observed, band = pyhf.infer.hypotest(
        1, space.data(model), model, return_expected_set=True, **options
    )
    print(
        f"| {label} |",
        " | ".join(f"{float(p):.4f}" for p in (observed, *band[1:4])),
        "|",
        flush=True,
    )


def observed_statistic(space):
    """It involves no pseudo-data, so it tests the flow's density alone."""
    model = space.model()
    return float(pyhf.infer.calculators.ToyCalculator(space.data(model), model).teststatistic(1))


def main(toys=2000):
    control = 5, [sample("background", 5, "b")]
    target = Target.from_pyhf(Workspace(workspace(CR=control)))
    flow = train(target, workers=0, seed=1, progress=False)
    print(flow)
    pyhf.set_backend("numpy", pyhf.optimize.scipy_optimizer(tolerance=1e-9))
    with tempfile.TemporaryDirectory() as folder:
        spaces = {
            "joint workspace": Workspace(workspace(CR=control, SR=signal_region())),
            "flow": carried(flow, Path(folder, "flow.nfm")),
            "post-fit Gaussian": carried(flow.gaussian(), Path(folder, "gaussian.nfm")),
        }
        for name, space in spaces.items():
            print(f"Observed test statistic, {name}: {observed_statistic(space):.3f}")
        print("| CLs at μ = 1 | Observed | Expected -1σ | Expected | Expected +1σ |")
        for name, space in spaces.items():
            row(f"Asymptotic, {name}", space)
        for name, space in spaces.items():
            row(f"Toys, {name}", space, calctype="toybased", ntoys=int(toys), track_progress=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
