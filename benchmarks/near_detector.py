"""The near detector's likelihood at the paper's size: python near_detector.py

It is timed beside a plain NumPy sum over the same events, whose slopes and indices are found in
advance, and which leaves out the statistical term. Times are CPU times, each the best of several
rounds in which all take turns.
"""

import time
import timeit

import numpy as np

from nfconstraint.neutrino.near import NearDetector
from nfconstraint.neutrino.studies.near_detector.spectra import spectra

ROUNDS = 7
PAPER_CALLS_PER_CPU_HOUR = 10_000
PLAIN = "Rates in plain NumPy"


def plain_rates(near):
    events, dials = near.simulation, near.systematics.dials
    flux, bins = near.systematics.flux.index(events), near.binning.index(events)
    slopes = [dial.slope(events[dial.column]) for dial in dials]

    def rates(x):
        weights = x[flux]
        for dial, slope, value in zip(dials, slopes, x[-len(dials) :], strict=True):
            weights *= np.maximum(1 + slope * (value**dial.power - 1), 0)
        return np.bincount(bins, weights)

    return rates


def main():
    near = NearDetector.simulated()
    points = np.random.default_rng(0).multivariate_normal(*near.fit(), 4096)
    plain, beams = plain_rates(near), spectra(near)
    error = abs(near.histogram.rates(points[0]) / plain(points[0]) - 1).max()
    print(f"{len(near.simulation):,} selected events; the rates agree to {error:.0e}\n")
    contenders = {  # name: (function, points in one call, calls in one round)
        PLAIN: (lambda: plain(points[0]), 1, 3),
        "`nll`, one point": (lambda: near.nll(points[0]), 1, 30),
        "`nll`, in a batch": (lambda: near.nll(points[:256]), 256, 1),
        "With the gradient, one point": (lambda: near.nll_and_gradient(points[0]), 1, 20),
        "With the gradient, in a batch": (lambda: near.nll_and_gradient(points[:32]), 32, 1),
        "Both flux spectra, in a batch": (lambda: [b.function(points) for b in beams], 4096, 1),
    }
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(ROUNDS):
        for name, (function, count, calls) in contenders.items():
            seconds = timeit.timeit(function, timer=time.process_time, number=calls)
            best[name] = min(best[name], seconds / calls / count)
    print("| | ms a point | Times faster than NumPy | Times the paper's rate |")
    print("| --- | --- | --- | --- |")
    for name, each in best.items():
        paper = 3600 / each / PAPER_CALLS_PER_CPU_HOUR
        print(f"| {name} | {1e3 * each:.3g} | {best[PLAIN] / each:,.1f} | {paper:,.0f} |")


if __name__ == "__main__":
    main()
