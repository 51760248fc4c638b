import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from nfconstraint import load
from nfconstraint.neutrino.simulation import generate_interactions, write_events
from nfconstraint.neutrino.studies.near_detector import checks

COLUMNS = ["pdg_nu", "pdg_lepton", "E_nu", "p_mu", "cos_theta_mu", "q3", "W"]
PION = ["p_pion_1", "cos_pion_1"]


def test_the_study_of_a_users_events_meets_its_goals_and_fails_on_one_that_it_cannot(
    command, monkeypatch
):
    write_events(generate_interactions(60_000, 4).only(COLUMNS + PION), "events.npz")
    monkeypatch.setattr(checks, "MIN_WIDENING", 1000)
    Path("out").mkdir()
    Path("out/figure_4_bands_2.png").write_text("of an earlier study, with two beam modes")
    twice = ["--events", "events.npz", "--events", "./events.npz"]
    result = command("demo", "near-detector", "--quick", *twice, "-o", "out")
    assert result.returncode == 3
    assert "Half of the 60,000 interactions" in result.stdout
    assert "Left out, since the events lack their columns: PP (E_pions)" in result.stdout

    numbers = json.loads(Path("out/study.json").read_text())
    (failed,) = (check["name"] for check in numbers["checks"] if not check["passed"])
    assert failed.startswith("Widening")
    assert (numbers["passed"], numbers["verdict"]) == (False, "pass")
    assert load("out/nd_flow.nfm").names[50:] == tuple(numbers["dials"])
    weights = json.loads(Path("out/report.json").read_text())["weights"]
    assert weights["flow"]["draws"] > 5000
    assert weights["flow"]["mass_reached"] == pytest.approx(1, abs=0.05)
    assert weights["gaussian"]["mass_reached"] == pytest.approx(1, abs=0.2)
    figures = sorted(Path("out").glob("figure_*.png"))
    assert [int(path.name.split("_")[1]) for path in figures] == list(range(2, 10))
    assert all(imread(path).std() > 0.05 for path in figures)
    assert np.loadtxt("out/table_1.csv", delimiter=",", skiprows=1)[:, 0].tolist() == [10, 20, 30]


def test_bad_input_is_refused_before_the_work(refusal):
    study = "demo", "near-detector"
    assert "put --seed after near-detector" in refusal("demo", "--seed", "2", "near-detector")
    assert "absent.root" in refusal(*study, "--events", "absent.root")
    assert "absent" in refusal(*study, "--t2k-flux", "absent")
    write_events(generate_interactions(1000, 4).only(COLUMNS), "leptons.npz")
    assert "count charged pions" in refusal(*study, "--events", "leptons.npz")
    Path("out/study.json").mkdir(parents=True)
    assert "it is a folder" in refusal(*study, "-o", "out")


def test_a_release_without_a_needed_flux_is_refused_before_the_training(command, shared):
    folder = shared / "data/t2k_flux"
    files = "t2kflux_2020_covariance.root", "t2kflux_2020_plus250kA_nominal_nd280.txt"
    given = [word for file in files for word in ("--t2k-flux", folder / file)]
    events = shared / "data/events/NuWro_numu_x_numu_FlatTree_Beam.root"
    result = command("demo", "near-detector", "--quick", "--events", events, *given)
    assert result.returncode == 1
    assert "no sk_numode_numu flux" in result.stderr
    assert not Path("near_detector_output/nd_flow.nfm").exists()
