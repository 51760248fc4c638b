import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from nfconstraint import load
from nfconstraint.neutrino.oscillation import pseudo_experiment, two_flavour
from nfconstraint.neutrino.simulation import QuasiElastic, write_events
from nfconstraint.neutrino.studies import oscillation as paper

TRUTH, MUON = {"theta": 0.6847, "dm2": 2.463e-3}, ["p_mu", "theta_mu"]
DATA, COUNT = pseudo_experiment(QuasiElastic(), two_flavour(), TRUTH, observed=400, seed=1)


def results(folder="oscillation_output"):
    return json.loads(Path(folder, "intervals.json").read_text())


def test_from_a_simulation_to_intervals_and_then_from_its_saved_density(
    command, refusal, monkeypatch
):
    simulation = QuasiElastic().generate(40_000, seed=2)
    write_events(simulation.only(MUON).with_columns(true=1000 * simulation["E_nu"]), "mc.root")
    write_events(DATA.only(MUON), "data.csv")
    options = ["--count", str(COUNT), "--octant", "first"]
    training = ["--column", "E_nu=true/1000", "--steps", "400", "--histogram", "30"]
    training += ["--upper", "p_mu=30"]
    run = command("oscillation", "mc.root", "data.csv", *options, *training)
    assert run.returncode == 0, run.stderr
    found = results()
    for name, true in TRUTH.items():
        flow, histogram = found["flow"][name], found["histogram"][name]
        sigma = np.ptp(flow["intervals"]["0.68"]) / 2
        assert abs(flow["best_fit"] - true) < 3 * sigma < 0.06 * true
        assert flow["intervals"]["0.95"] == pytest.approx(histogram["intervals"]["0.95"], abs=sigma)
    assert f"{1e3 * found['flow']['dm2']['best_fit']:.4f}" in run.stdout
    assert imread("oscillation_output/posterior.png").std() > 0.05

    density = "oscillation_output/density.nfm"
    assert load(density).upper[0] == 30
    assert load(density).model.architecture.components[0].order == (1, 0, 2)  # the angle first
    assert command("oscillation", density, "data.csv", *options, "-o", "again").returncode == 0
    assert results("again")["flow"] == found["flow"]

    # Half of the signal, given as a background that oscillates, changes nothing.
    halves = ["--count", str(COUNT / 2), "--oscillated-background", f"{density}={COUNT / 2}"]
    command("oscillation", density, "data.csv", *halves, "-o", "halves")
    halved = results("halves")["flow"]
    assert halved["dm2"]["best_fit"] == pytest.approx(found["flow"]["dm2"]["best_fit"], rel=2e-4)
    assert len(halved["theta"]["regions"]["0.95"]) == 2

    run = command("oscillation", density, "data.csv", "--octant", "first", "-o", "shape")
    assert "The number of events was not used" in run.stdout
    wide, narrow = (r["flow"]["theta"]["intervals"]["0.95"] for r in (results("shape"), found))
    assert np.ptp(wide) > np.ptp(narrow)

    many = ["--count", str(4 * COUNT), "--data-weight", "4 + 0 * p_mu", "-o", "many"]
    run = command("oscillation", density, "data.csv", *many)
    assert "Warning: the intervals leave out the statistical error" in run.stdout
    assert results("many")["warnings"][-1] in run.stdout

    def message(*arguments):
        run = command("oscillation", density, *arguments)
        assert run.returncode == 1
        return run.stderr.splitlines()[-1]

    assert "runs off the grid at dm2 = 0.002," in message("data.csv", "--dm2", "1e-3", "2e-3")
    assert "expected without oscillation" in message("data.csv", "--count", "300")
    assert "do not follow the best fit" in message("data.csv", "--data-select", "theta_mu < 0.6")
    assert "--steps does not apply to a saved density" in message("data.csv", "--steps", "5")
    Path("far.csv").write_text("p_mu,theta_mu\n0.5,0.4\n0.6,0.3\n25,0.1\n")
    assert "1 of 3 events is outside the density's support" in message("far.csv")

    # The demo, on that density, with a goal that so rough a density must miss.
    tiny = replace(paper.QUICK, many_events=600, histogram_events=2**16, binnings=((20, 30),))
    tiny = replace(tiny, asimov_events=2**12, asimov_rows=500, coverage_experiments=5, looseness=1)
    monkeypatch.setattr(paper, "QUICK", tiny)
    parts = [f"--only={part}" for part in ("density", "experiments", "bias", "coverage")]
    run = command("demo", "oscillation", "--quick", "--density", density, *parts)
    assert run.returncode == 3, run.stderr
    with Path("oscillation_demo/checks.csv").open(encoding="utf-8") as file:
        checks = {row["Check"]: row["Result"] for row in csv.DictReader(file)}
    assert (checks["Worst miss in table 1"], checks["Asimov error in θ (rad)"]) == (
        "passed",
        "FAILED",
    )
    assert len(Path("oscillation_demo/table_1.csv").read_text(encoding="utf-8").splitlines()) == 21
    for number in (1, 2, 3):
        assert imread(f"oscillation_demo/figure_{number}.png").std() > 0.05


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("p_mu,theta_mu\n", [], "data.csv"),
        ("p_mu\n0.5\n", [], "no column 'theta_mu'"),
        ("p_mu,theta_mu\n512,0.4\n730,0.2\n", [], "MeV"),
        ("p_mu,theta_mu\n0.5,0.4\n0.6,\n", [], "theta_mu"),
        ("p_mu,theta_mu\n0.5,0.4\n", ["--dm2", "1", "4"], "eV²"),
        ("p_mu,theta_mu\n0.5,0.4\n", ["--count", "-1"], "--count must be above 0"),
        ("p_mu,theta_mu\n0.5,0.4\n", ["--data-column", "p_mu"], "NAME=FORMULA"),
        ("p_mu,theta_mu\n0.5,0.4\n", ["--background", "b.nfm=many"], "no number"),
        ("p_mu,theta_mu\n0.5,0.4\n", ["--lower", "p_mu=0.4"], "'p_mu' must lie from 0.4"),
    ],
)
def test_bad_input_is_refused_before_training(command, text, options, message):
    write_events(DATA, "mc.csv")
    Path("data.csv").write_text(text)
    run = command("oscillation", "mc.csv", "data.csv", *options)
    assert (run.returncode, run.stdout) == (1, "")
    assert message in run.stderr.splitlines()[-1]
    assert not Path("oscillation_output/density.nfm").exists()


def test_the_demo_recovers_what_it_injects_into_nuwro_events(command, shared, monkeypatch):
    monkeypatch.setattr(paper, "QUICK", replace(paper.QUICK, recovery_steps=600))
    file = shared / "data/events/NuWro_FlatTree_2024.root"
    run = command("demo", "oscillation", "--quick", "--only", "recovery", "--events", file)
    assert run.returncode == 0, run.stdout + run.stderr
    with Path("oscillation_demo/recovery.csv").open(encoding="utf-8") as table:
        for row in csv.DictReader(table):
            assert float(row["Best fit"]) == pytest.approx(float(row["True"]), rel=0.08)
