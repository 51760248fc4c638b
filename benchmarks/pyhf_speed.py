"""The CPU time of a pyhf fit with a flow, beside the same workspace with Gaussian terms.

    python benchmarks/pyhf_speed.py

A signal region of 20 bins and 5 samples has 110 `normsys` and `histosys` parameters. The flow is
trained on a control region that shares them all, and replaces their unit Gaussian terms.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyhf

from nfconstraint.adapters.pyhf import Workspace
from nfconstraint.training import Target, train

PARAMETERS, BINS, SAMPLES, REPEATS = 110, 20, 5, 2


def region(rng, *more):
    """`more` are further modifiers for a signal sample, which only then exists."""
    rates = rng.uniform(5, 40, (SAMPLES, BINS))
    samples = [{"name": f"s{i}", "data": [*row], "modifiers": []} for i, row in enumerate(rates)]
    for i in range(PARAMETERS):
        if i % 2:
            kind, data = "normsys", {"hi": rng.uniform(1, 1.05), "lo": rng.uniform(0.95, 1)}
        else:
            row = rates[i % SAMPLES]
            shift = row * rng.normal(0, 0.04, BINS)
            kind, data = "histosys", {"hi_data": [*row + shift], "lo_data": [*row - 0.7 * shift]}
        samples[i % SAMPLES]["modifiers"].append({"name": f"np_{i}", "type": kind, "data": data})
    counts = rates.sum(axis=0)
    if more:
        signal = np.linspace(0, 20, BINS)
        samples.append({"name": "signal", "data": [*signal], "modifiers": list(more)})
        counts += signal
    return Workspace(
        {
            "channels": [{"name": "region", "samples": samples}],
            "observations": [{"name": "region", "data": rng.poisson(counts).tolist()}],
            "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": []}}],
            "version": "1.0.0",
        }
    )


def seconds(workspace):
    """The first fit, which compiles, and the best after it."""
    model = workspace.model()
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        pyhf.infer.mle.fit(workspace.data(model), model)
        times.append(time.process_time() - start)
    return times[0], min(times[1:])


def main():
    rng = np.random.default_rng(0)
    flow = train(Target.from_pyhf(region(rng)), max_calls=10_000, workers=0, seed=1, progress=False)
    print(flow)
    with tempfile.TemporaryDirectory() as folder:
        flow.save(file := Path(folder, "control.nfm"))
        carried = region(
            rng,
            {"name": "mu", "type": "normfactor", "data": None},
            {"name": "control", "type": "nfconstraint", "data": {"file": str(file)}},
        )
        plain = carried.prune(modifiers=["control"])
        print("| Backend | Optimiser | Gaussian terms | Flow | Ratio | First fit of each |")
        for backend in ("numpy", "jax"):
            for optimiser in ("scipy", "minuit"):
                pyhf.set_backend(backend, optimiser)
                (first_plain, base), (first, ours) = seconds(plain), seconds(carried)
                print(
                    f"| {backend} | {optimiser} | {base:.3f} s | {ours:.3f} s | {ours / base:.2f} "
                    f"| {first_plain:.1f} s, {first:.1f} s |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
