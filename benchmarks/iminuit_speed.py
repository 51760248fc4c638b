"""CPU time of NFConstraint beside iminuit's NormalConstraint: python iminuit_speed.py MODEL.nfm"""

import sys
import time
import timeit

import numpy as np
from iminuit import Minuit
from iminuit.cost import LeastSquares, NormalConstraint

import nfconstraint

BINS = 20


def seconds(function, number=1, repeat=1):
    return (
        min(timeit.repeat(function, timer=time.process_time, number=number, repeat=repeat)) / number
    )


def far_detector(flow):
    """An oscillated spectrum without a gradient, with one flow parameter in each bin."""
    sigma, energy = np.sqrt(np.diag(flow.covariance))[:BINS], np.linspace(0.3, 2, BINS)

    def rate(energy, *values):
        theta, *shared = values
        weights = 1 + 0.05 * (np.array(shared) - flow.mode[:BINS]) / sigma
        return 100 * weights * (1 - np.sin(2 * theta) ** 2 * np.sin(1 / energy) ** 2)

    data = np.random.default_rng(0).normal(rate(energy, 0.5, *flow.mode[:BINS]), 5)
    return LeastSquares(energy, data, 5, rate, name=["theta", *flow.names[:BINS]])


def main(path):
    flow = nfconstraint.load(path)
    constraint, far = nfconstraint.NFConstraint(flow), far_detector(flow)
    normal = NormalConstraint(flow.names, flow.mode, (flow.covariance + flow.covariance.T) / 2)

    def flow_fit():
        assert constraint.minuit(far, theta=0.4).migrad().hesse().valid

    def normal_fit():
        fit = Minuit(far + normal, theta=0.4, **constraint.start)
        fit.errors[list(flow.names)] = np.sqrt(np.diag(flow.covariance))
        fit.migrad().hesse()

    print(f"first fit, with compiling: {seconds(flow_fit):.2f} s", flush=True)
    point = flow.sample(1, seed=0)[0].tolist()
    for cost in (constraint, normal):
        one = seconds(lambda cost=cost: cost(*point), number=200, repeat=5)
        print(f"one value, {type(cost).__name__}: {one * 1e6:.0f} µs", flush=True)
    print(f"MIGRAD and HESSE, NFConstraint: {seconds(flow_fit):.2f} s", flush=True)
    print(f"MIGRAD and HESSE, NormalConstraint: {seconds(normal_fit):.2f} s")


if __name__ == "__main__":
    main(sys.argv[1])
