"""The files that the study leaves."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.files import atomic_path, check_destination
from nfconstraint.neutrino.near import SAMPLES
from nfconstraint.neutrino.plotting import save_figures
from nfconstraint.neutrino.studies.near_detector import figures
from nfconstraint.neutrino.studies.near_detector.study import Study
from nfconstraint.neutrino.studies.near_detector.throughput import PAPER_THROWS_PER_CPU_HOUR
from nfconstraint.report import result

REPORT, NUMBERS, TABLE = "report.html", "study.json", "table_1.csv"
# The report's figures that the paper has. The second beam mode's names end in _2.
PAPER_NUMBERS = {
    "marginals": 2,
    "corner": 3,
    "bands": 4,
    "bands_2": 4,
    "violins": 5,
    "violins_2": 5,
    "training": 6,
    "weights": 7,
}


def destinations(folder: Path) -> None:
    """Fail before the long work if the results cannot be written."""
    result.destinations(folder / REPORT)
    check_destination(folder / NUMBERS)
    check_destination(folder / TABLE)


def write(study: Study, folder: Path) -> None:
    with atomic_path(folder / NUMBERS) as scratch:
        scratch.write_text(json.dumps(_numbers(study), indent=1) + "\n", encoding="utf-8")
    with atomic_path(folder / TABLE) as scratch:
        rows = [(n, own, PAPER_THROWS_PER_CPU_HOUR[n]) for n, own in study.throughput.items()]
        header = "nonlinear_parameters,throws_per_cpu_hour,in_the_paper"
        np.savetxt(scratch, rows, "%.3g", ",", header=header, comments="")
    study.report.save(folder / REPORT, "The near detector's flow")
    drawn = study.far.figures()
    for name, number in PAPER_NUMBERS.items():
        stem = f"figure_{number}_{name}"
        if name in study.report.figures:
            drawn[stem] = study.report.figure(name)
        else:  # an earlier study's would pass for this one's
            (folder / f"{stem}.png").unlink(missing_ok=True)
    drawn["figure_8_resolution"] = figures.resolution(study.near)
    drawn["figure_9_dial"] = figures.dial_response(study.near)
    save_figures(drawn, folder)


def _numbers(study: Study) -> dict[str, Any]:
    near = study.near
    selected = np.bincount(near.simulation["sample"].astype(int), minlength=len(SAMPLES))
    return {
        "passed": study.passed,
        "verdict": study.report.verdict.outcome,
        "checks": [
            {key: value for key, value in vars(check).items() if key != "form"}
            | {"passed": check.passed}
            for check in study.checks
        ],
        "selected": dict(zip(SAMPLES, selected.tolist(), strict=True)),
        "bins": len(near.data),
        "dials": [dial.name for dial in near.systematics.dials],
        "chi2": 2 * near.nll(near.fit()[0]),
        "chains": [
            {
                "method": chain.method,
                "calls": chain.calls,
                "acceptance": chain.acceptance,
                "least_effective": float(chain.effective.min()),
                "complaint": chain.complaint,
            }
            for chain in (study.chain, study.walk)
        ],
        "far_detector": study.far.numbers,
    }
