"""What `nfconstraint oscillation` prints and writes. Slow to import."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.cli.terminal import print_columns
from nfconstraint.files import atomic_path
from nfconstraint.neutrino.oscillation import Posterior
from nfconstraint.neutrino.oscillation.plots import plot_posterior
from nfconstraint.neutrino.oscillation.probability import UNITS

LEVELS = (0.68, 0.95)


def print_intervals(posteriors: dict[str, Posterior]) -> None:
    rows = [["", "", "Best fit", *(f"{level:.0%} interval" for level in LEVELS), "95% densest"]]
    for label, found in posteriors.items():
        for name, (title, scale) in UNITS.items():
            spans = [[found.interval(name, level)] for level in LEVELS] + [found.regions(name)]
            cells = [", ".join(f"{a * scale:.4f} to {b * scale:.4f}" for a, b in s) for s in spans]
            rows.append([label, title, f"{found.best_fit[name] * scale:.4f}", *cells])
    print()
    print_columns(rows)


def write_results(posteriors: dict[str, Posterior], output: Path, settings: Any) -> None:
    with atomic_path(output / "posterior.png") as scratch:
        plot_posterior(posteriors).savefig(scratch)
    results = {
        label.lower(): {
            name: {
                "best_fit": found.best_fit[name],
                "intervals": {level: found.interval(name, level) for level in LEVELS},
                "regions": {level: found.regions(name, level) for level in LEVELS},
            }
            for name in found.names
        }
        for label, found in posteriors.items()
    }
    with atomic_path(output / "intervals.json") as scratch:
        scratch.write_text(json.dumps(results | settings, indent=2) + "\n", encoding="utf-8")
    flow = posteriors["Flow"]
    with atomic_path(output / "posterior.npz") as scratch:
        np.savez(scratch, theta=flow.axes["theta"], dm2=flow.axes["dm2"], density=flow.density)
