"""The cost of a 200 × 200 posterior, and the error of its energy integrals.

    python benchmarks/oscillation.py DENSITY.nfm [EVENTS ...]

The density is that of `nfconstraint demo oscillation`. Times are CPU seconds.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from nfconstraint.neutrino.density import load_density
from nfconstraint.neutrino.oscillation import (
    Component,
    Likelihood,
    posterior,
    pseudo_experiment,
    quadrature,
    two_flavour,
)
from nfconstraint.neutrino.simulation import QuasiElastic, survival_probability

TRUTH, OSCILLATION = {"theta": 0.7353, "dm2": 2.463e-3}, two_flavour()


def experiment(events):
    return pseudo_experiment(QuasiElastic(), OSCILLATION, TRUTH, observed=events, seed=1)


def cost(path, events):
    data, count = experiment(events)
    density, start = load_density(path), time.process_time()
    likelihood = Likelihood(data, Component(density, count, OSCILLATION))
    built = time.process_time()
    found = posterior(likelihood)
    done = time.process_time()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

    # The plain way, at a few grid points: the same nodes, and the probability at each of them.
    scores, weights = quadrature.rule(quadrature.COUNTS[0])
    energies = density.given(data.array(density.observables)[:4000]).energies(scores)
    began = time.process_time()
    for theta in found.axes["theta"][:20]:
        np.log(survival_probability(energies, theta, TRUTH["dm2"]) @ weights).sum()
    plain = (time.process_time() - began) / 20 * found.density.size * len(data) / len(energies)
    return (
        f"{len(data):>7,} events, grid {found.density.shape}: likelihood {built - start:.1f} s, "
        f"posterior {done - built:.1f} s, {memory:.2f} GB; point by point {plain:,.0f} s"
    )


def accuracy(path):
    """Against the flow's own joint density on 20,000 energies, for the 60 softest muons."""
    density, (data, _) = load_density(path), experiment(50_000)
    data = data.select(np.argsort(data["p_mu"])[:60])
    likelihood = Likelihood(data, Component(density, 1, OSCILLATION))
    lowest, highest = density.description.support[-1]
    energies = np.geomspace(lowest / 5, highest * 5, 20_000)
    held = np.clip(energies, lowest, highest)  # as the density holds its farthest tails
    joint = np.exp(
        [
            density.flow.log_prob(np.column_stack([np.tile(row, (len(energies), 1)), energies]))
            for row in data.array(density.observables)
        ]
    )
    for dm2 in (2.5e-3, 6e-3):
        exact = np.trapezoid(joint * survival_probability(held, np.pi / 4, dm2), energies)
        errors = abs(likelihood.intensity({"theta": np.pi / 4, "dm2": dm2}) / exact - 1)
        print(f"p_mu < {data['p_mu'].max():.3f} GeV, dm2 = {dm2}: worst error {errors.max():.1e}")


if __name__ == "__main__":
    for size in map(int, sys.argv[2:] or (12_500, 50_000, 200_000)):
        with ProcessPoolExecutor(1) as fresh:  # so that each has its own peak of memory
            print(fresh.submit(cost, sys.argv[1], size).result(), flush=True)
    accuracy(sys.argv[1])
