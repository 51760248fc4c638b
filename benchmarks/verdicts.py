"""How often `validate` passes, fails and cannot tell, for right and for wrong models.

    python benchmarks/verdicts.py PARAMETERS TRIALS [FAULT...]

The truth is a correlated Gaussian. A chain is an autoregressive series with that distribution, and
so has a known effective sample size.
"""

import sys
from collections import Counter

import numpy as np
from scipy import signal

from nfconstraint import Flow
from nfconstraint.report import validate
from nfconstraint.training import Target
from nfconstraint.training.chain import Chain

STEPS_PER_SAMPLE = 8


def case(fault, size, rng):
    """A model, the likelihood, and a function that makes a chain of some effective size."""
    names, spot = [f"p{i}" for i in range(size)], rng.integers(size - 1)
    truth = 0.3 + 0.7 * np.eye(size)
    mean, covariance, one = np.zeros(size), truth.copy(), np.eye(size)[spot]
    scale = 1 + {"harmless": 0.03, "narrow": -0.2, "wide": 0.25}.get(fault, 0) * one
    mean += {"harmless": 0.05, "shifted": 0.4}.get(fault, 0) * one
    if fault == "uncorrelated":  # one parameter, from all the others
        covariance[spot] = covariance[:, spot] = one
    model = Flow.from_gaussian(mean, covariance * np.outer(scale, scale), names)
    first = Flow.from_gaussian(np.zeros(size), truth, names)
    apart, share = rng.choice([-1, 1]) * rng.uniform(7, 20) * one, 0.2 * (fault == "mode missing")

    def log_likelihood(x):
        own = first.log_prob(x)
        return np.logaddexp(own, first.log_prob(x - apart) + np.log(0.25)) if share else own

    def chain(effective):
        rho = (STEPS_PER_SAMPLE - 1) / (STEPS_PER_SAMPLE + 1)
        draws = first.sample(STEPS_PER_SAMPLE * effective + 100, rng)
        points = signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], draws, axis=0)[100:]
        hops = np.repeat(rng.random(effective) < share, STEPS_PER_SAMPLE)
        return Chain.from_arrays(points + np.outer(hops, apart), names)

    start = np.zeros(size)
    return (
        model,
        Target(log_likelihood=log_likelihood, names=names, start=start, vectorized=True),
        chain,
    )


def main(size, trials, faults):
    rng = np.random.default_rng(2027)
    print("Passed / inconclusive / failed, against the likelihood and chains of 100, 400 and 2,000")
    for fault in faults:
        counts = [Counter() for _ in range(4)]
        for _ in range(trials):
            model, target, chain = case(fault, size, rng)
            evidence = [(target, None), *((None, chain(n)) for n in (100, 400, 2000))]
            for count, given in zip(counts, evidence, strict=True):
                report = validate(
                    model, *given, parameters=["p0"], workers=0, seed=rng, progress=False
                )
                count[report.verdict.outcome] += 1
        cells = [f"{c['pass']} / {c['inconclusive']} / {c['fail']}" for c in counts]
        print(f"{fault:14}", *(f"{cell:14}" for cell in cells), flush=True)


if __name__ == "__main__":
    every = "right", "harmless", "shifted", "narrow", "wide", "uncorrelated", "mode missing"
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or every)
