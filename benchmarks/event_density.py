"""Event densities: the bias that they leave, how they do on real events, and the χ² test's size.

python benchmarks/event_density.py bias [--seeds 1 2] [--files DENSITY.nfm ...]
python benchmarks/event_density.py nuwro
python benchmarks/event_density.py calibration
"""

import argparse
import time
from types import SimpleNamespace

import numpy as np
from yardsticks import SHARED

from nfconstraint.neutrino.density import fit_density, goodness_of_fit, load_density
from nfconstraint.neutrino.oscillation import Asimov, two_flavour
from nfconstraint.neutrino.simulation import CCQE_NUMU, Events, QuasiElastic, read_events

TRUTHS = ({"theta": 0.7594, "dm2": 2.463e-3}, {"theta": 0.7353, "dm2": 2.363e-3})
NUWRO = ("NuWro_numu_x_numu_FlatTree_Beam.root", "NuWro_FlatTree_2024.root")
EVENTS, STEPS = 2**21, 32_000
TRIALS = 400


def timed_fit(events, **options):
    began = time.process_time()
    density = fit_density(events, progress=False, **options)
    print(f"{len(events):,} events, {time.process_time() - began:.0f} s of CPU", flush=True)
    return density


def bias(seeds, files):
    generator = QuasiElastic()
    densities = {path: load_density(path) for path in files}
    for seed in seeds:
        events = generator.weighted(EVENTS, seed)
        densities[f"seed {seed}"] = timed_fit(events, steps=STEPS, seed=seed)
    for truth in TRUTHS:
        batches = (generator.weighted(2**19, 1000 + i) for i in range(12))
        asimov = Asimov(batches, two_flavour(), truth, rows=20_000)
        for name, density in densities.items():
            found = asimov.bias(density)
            print(name, truth, found.values, "±", found.errors, flush=True)
    for name, density in densities.items():
        for count in (200_000, 1_000_000):
            print(name, count, goodness_of_fit(density, generator.generate(count, 999)), flush=True)


def nuwro():
    for name in NUWRO:
        events = read_events(SHARED / "data/events" / name, select=CCQE_NUMU)
        fitted, unseen = events.split(0.8, seed=1)
        density = timed_fit(fitted)
        density.check(unseen)
        print(
            "mean ln q, fitted and unseen:", *(density.log_prob(e).mean() for e in (fitted, unseen))
        )
        print(len(unseen), goodness_of_fit(density, unseen), flush=True)


def calibration():
    """How often the true density fails, with weights of several spreads."""
    rng, names = np.random.default_rng(1), ("a", "b", "c")
    truth = SimpleNamespace(observables=names[:2], energy="c", latent=lambda e: e.array(names))
    truth.flow = SimpleNamespace(provenance={})
    for spread in (0, 0.5, 1, 1.5):
        tests = []
        for _ in range(TRIALS):
            columns = dict(zip(names, rng.normal(size=(3, 5000)), strict=True))
            tests.append(goodness_of_fit(truth, Events(columns, rng.lognormal(0, spread, 5000))))
        low, failed = np.mean([(test.p_value < 0.05, not test.passed) for test in tests], axis=0)
        print(f"σ(ln weight) = {spread}: p < 0.05 in {low:.1%}, failed in {failed:.1%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["bias", "nuwro", "calibration"])
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2])
    parser.add_argument("--files", nargs="*", default=[], help="trained densities to score as well")
    given = parser.parse_args()
    if given.study == "bias":
        bias(given.seeds, given.files)
    else:
        {"nuwro": nuwro, "calibration": calibration}[given.study]()
