"""Run folders: a job that is stopped in every way, and what can be done with a finished one."""

import json
import resource
import shutil
import signal
import subprocess
import sys
from dataclasses import asdict, fields
from pathlib import Path

import logged_job
import numpy as np
import psutil
import pytest
import safetensors.numpy
from logged_job import OPTIONS, calls_made, gumbel, logged_target, ress

from nfconstraint import FormatError, InputError, TrainingError
from nfconstraint.training import Hybrid, Target, refit, train
from nfconstraint.training.records.journal import Journal
from nfconstraint.training.records.resuming import PROBES
from nfconstraint.training.records.run_folder import SURVEY, open_folder
from nfconstraint.training.rows import Stage, Status, row_type
from nfconstraint.training.search.curvature import Peak
from nfconstraint.training.search.survey import Survey

VERSION_1 = Path(__file__).parent / "files" / "run_version_1"
# As docs/long-runs.md gives it, for one parameter without a gradient.
DOCUMENTED_ROW = np.dtype(
    [
        ("point", "<f8"),
        ("log_likelihood", "<f8"),
        ("log_proposal", "<f8"),
        ("log_checkpoint", "<f8"),
    ]
    + [("fit", "<u4")]
    + [(name, "u1") for name in ("stage", "kind", "status", "has_gradient", "calls")]
    + [("checksum", "<u4")]
)
STOPS = [(30, signal.SIGKILL), (60, signal.SIGINT), (90, signal.SIGTERM), (650, signal.SIGKILL)]


def stored(folder):
    return np.fromfile(folder / "run" / "evaluations.bin", DOCUMENTED_ROW)


def go_on(folder, target=None, **options):
    target = target or logged_target(folder)
    return train(target, workers=0, run_dir=folder / "run", **OPTIONS | options)


@pytest.fixture(scope="module")
def battered(tmp_path_factory):
    """A run that was stopped four times and then finished, with what was seen on the way."""
    folder, ends = tmp_path_factory.mktemp("battered"), []
    for call, number in STOPS:
        command = [sys.executable, logged_job.__file__, folder, str(call), str(number.value)]
        job = subprocess.run(command, capture_output=True, text=True, timeout=600)
        # The pipes close only when the worker, which sleeps in the likelihood, is gone too.
        ends.append((job.returncode, int((folder / "worker").read_text()), stored(folder)))
    state = safetensors.numpy.load_file(folder / "run" / "state.safetensors")
    return folder, ends, state, go_on(folder)


@pytest.fixture
def finished(battered, tmp_path):
    shutil.copytree(battered[0] / "run", tmp_path / "run")
    return tmp_path


def test_signals_end_the_trainer_and_its_worker(battered):
    codes, workers, _ = zip(*battered[1], strict=True)
    assert codes == (-signal.SIGKILL, -signal.SIGINT, 128 + signal.SIGTERM, -signal.SIGKILL)
    living = [pid for pid in workers if psutil.pid_exists(pid)]
    assert all(psutil.Process(pid).status() == "zombie" for pid in living)


def test_nothing_is_lost_and_only_what_was_in_flight_is_repeated(battered):
    folder, ends, state, flow = battered
    rows, made = stored(folder), calls_made(folder)
    assert [before["stage"][-1] for *_, before in ends] == [0, 0, 0, Stage.TRAINING]
    for *_, before in ends:
        np.testing.assert_array_equal(rows[: len(before)], before)
    assert len(rows) == flow.provenance["calls"] <= 1000
    assert len(made) - len(rows) <= len(STOPS) * (PROBES + 7)
    drawn = rows["point"][rows["stage"] != Stage.SURVEY]
    assert len(np.unique(drawn)) == len(drawn)
    np.testing.assert_allclose(-rows["log_likelihood"], gumbel(rows["point"][:, None]))
    assert state["marks"][0] > 0
    assert ress(flow) > 0.99


def test_a_finished_run_gives_its_model_again_at_no_more_than_the_probes(battered, finished):
    flow = go_on(finished, max_calls=None, seed=None)
    np.testing.assert_array_equal(flow.sample(5, seed=1), battered[3].sample(5, seed=1))
    assert len(calls_made(finished)) == PROBES


def test_a_model_below_min_ress_keeps_the_run_and_a_larger_budget_extends_it(finished):
    before = stored(finished)
    with pytest.raises(TrainingError, match=r"not good enough.*calls are kept in") as caught:
        go_on(finished, min_ress=1 - 1e-12)
    flow = go_on(finished, max_calls=1600)
    new = stored(finished)[len(before) :]
    assert flow.provenance["calls"] == caught.value.flow.provenance["calls"] + len(new) <= 1600
    assert len(calls_made(finished)) == len(new) + 2 * PROBES
    assert set(new["stage"]) <= {Stage.TRAINING, Stage.VALIDATION}
    assert ress(flow) > 0.99


def test_a_folder_of_version_1_is_refitted_with_another_architecture_at_no_calls(tmp_path):
    shutil.copytree(VERSION_1, tmp_path / "run")
    before = stored(tmp_path)
    small = Hybrid(couplings=0, splines=1, spline_layers=0, spline_units=2, bins=4)
    flow = refit(tmp_path / "run", architecture=small, progress=False)
    assert flow.provenance["architecture"] == "paper"
    assert flow.provenance["calls"] == len(before) == len(stored(tmp_path))
    assert flow.validation.ress == pytest.approx(ress(flow), abs=0.03)
    assert ress(flow) > 0.95


def test_a_folder_of_version_1_still_knows_its_likelihood(tmp_path):
    shutil.copytree(VERSION_1, tmp_path / "run")
    assert ress(go_on(tmp_path)) > 0.99
    assert len(calls_made(tmp_path)) == PROBES


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nll": lambda x: 1.01 * gumbel(x)}, "ln L was .* and is now"),
        ({"nll": lambda x: gumbel(x) + (x[0] != 1)}, "ln L was .* and is now"),
        ({"nll": lambda x: 1 / 0}, "is now nan"),
        ({"names": ["y"]}, "other names"),
        ({"upper": 50}, "'x' had other bounds"),
        ({"gradient": lambda x: x}, "had no gradient"),
    ],
)
def test_a_different_likelihood_is_refused_and_changes_nothing(finished, change, message):
    def contents():
        return {path.name: path.read_bytes() for path in (finished / "run").glob("*.[bjns]*")}

    before = contents()
    target = Target(**{"nll": gumbel, "names": ["x"], "start": [1]} | change)
    with pytest.raises(InputError, match=f"different likelihood.*{message}"):
        go_on(finished, target, max_calls=2000)
    assert contents() == before


def test_nan_that_stopped_a_run_does_not_count_as_zero_once_it_is_mended(tmp_path):
    def broken(x):
        return np.nan if (tmp_path / "run" / "survey.safetensors").exists() else gumbel(x)

    with pytest.raises(TrainingError, match=r"failed at .* points.*ln L is NaN at x="):
        go_on(tmp_path, Target(nll=broken, names=["x"], start=[1]))
    assert (stored(tmp_path)["status"] == Status.NAN_REGION).sum() > 30
    flow = go_on(tmp_path)
    assert flow.provenance["failures"]["nan_region"] == 0
    assert ress(flow) > 0.99


def test_a_peak_that_a_new_start_finds_gets_draws_of_its_own(tmp_path):
    def nll(x):
        return -np.logaddexp(-gumbel(x), np.log(0.5) - gumbel(x - 300))

    shutil.copytree(VERSION_1, tmp_path / "run")
    target = Target(nll=nll, names=["x"], start=[[1], [301]])
    with pytest.raises(InputError, match=r"knew nothing of the peak at x=(299|300).*max_calls"):
        go_on(tmp_path, target, max_calls=1400)
    flow = go_on(tmp_path, target, max_calls=2200)
    assert flow.validation.log_evidence == pytest.approx(np.log(1.5), abs=0.02)
    assert flow.validation.ress > 0.98
    assert np.mean(flow.sample(20_000, seed=1) > 150) == pytest.approx(1 / 3, abs=0.02)


def test_a_finished_run_whose_nan_was_mended_needs_fresh_validation_draws(tmp_path):
    shutil.copytree(VERSION_1, tmp_path / "run")
    journal = Journal(tmp_path / "run" / "evaluations.bin", layout := row_type(1, False))
    holes = np.zeros(3, layout)
    holes["point"], holes["log_likelihood"], holes["status"] = 2.0, np.nan, Status.NAN_REGION
    journal.append(holes)
    journal.close()
    with pytest.raises(InputError, match=r"NaN was mended.*max_calls"):
        go_on(tmp_path)


def test_a_refit_does_not_end_an_extension_that_was_stopped(tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    shutil.copytree(VERSION_1, tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr("nfconstraint.training.run.Run._trained", stop)
        with pytest.raises(KeyboardInterrupt):
            go_on(tmp_path, max_calls=1500)
    calls = refit(tmp_path / "run", progress=False).provenance["calls"]
    assert go_on(tmp_path, max_calls=1500).provenance["calls"] > calls


def test_a_gradient_that_was_mended_is_not_mixed_with_the_stored_one(tmp_path):
    def attempt(factor):
        target = Target(
            nll=gumbel, gradient=lambda x: factor * (1 - np.exp(-x)), names=["x"], start=[1]
        )
        with pytest.raises(InputError) as caught:
            go_on(tmp_path, target)
        return str(caught.value)

    assert "gradient does not match" in attempt(2.0)
    assert "gradient does not match" in attempt(2.0)
    assert "another gradient for 'x'. Choose another run_dir" in attempt(1.0)


@pytest.mark.parametrize(("variance", "same"), [(1.001, True), (2.0, False), (None, False)])
def test_a_survey_knows_the_covariance_that_it_was_given(variance, same):
    given = {"given_start": np.ones((1, 1)), "given_covariance": np.eye(1)}
    survey = Survey([Peak(np.zeros(1), 1.0, np.eye(1))], [0], given)
    target = Target(nll=gumbel, names=["x"], start=[1], covariance=variance and [[variance]])
    assert survey.is_of(target) is same


def test_a_second_trainer_is_refused(finished):
    with open_folder(finished / "run"), pytest.raises(InputError, match="another trainer"):
        go_on(finished)


def test_a_full_disk_stops_the_run_and_leaves_whole_rows(tmp_path):
    target = Target(nll=gumbel, names=["x"], start=[1])
    usual, sizes = resource.getrlimit(resource.RLIMIT_FSIZE), []
    for limit in (1000, 3000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
        try:
            with pytest.raises(TrainingError, match=r"cannot write in .*same command goes on"):
                go_on(tmp_path, target)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        sizes.append((tmp_path / "run" / "evaluations.bin").stat().st_size)
    assert sizes == [limit - limit % DOCUMENTED_ROW.itemsize for limit in (1000, 3000)]
    with pytest.raises(InputError, match="not finished"):
        refit(tmp_path / "run")


@pytest.mark.parametrize("seed", range(5))
def test_a_journal_cut_or_damaged_anywhere_gives_only_rows_that_were_written(tmp_path, seed):
    rng, path, layout = np.random.default_rng(seed), tmp_path / "rows", row_type(3, True)
    rows = np.zeros(30, layout)
    rows["point"] = rng.normal(size=(30, 3))
    journal = Journal(path, layout)
    journal.append(rows[:20])
    journal.close()
    data = bytearray(path.read_bytes()[: rng.integers(5 * layout.itemsize, 20 * layout.itemsize)])
    data[flipped := rng.integers(5 * layout.itemsize)] ^= 1 << rng.integers(8)
    path.write_bytes(data)
    journal = Journal(path, layout)
    journal.append(rows[20:])
    kept = np.delete(rows[: len(data) // layout.itemsize], flipped // layout.itemsize)
    np.testing.assert_array_equal(np.concatenate(list(journal)), np.concatenate([kept, rows[20:]]))
    journal.close()


def test_every_field_of_a_peak_survives_the_folder(tmp_path):
    peak = Peak(np.arange(3.0), 4.0, np.diag([1.0, 2, 3]), 0.5, (0, 2))
    with open_folder(tmp_path) as folder:
        folder.save(SURVEY, Survey([peak], [2, 1], {}).arrays())
        found = Survey.from_arrays(folder.load(SURVEY))
    assert found.nonlinear == [2, 1]
    assert len(fields(Peak)) == 5, "a new field must be stored, and documented"
    np.testing.assert_equal(asdict(found.peaks[0]), asdict(peak))


def test_folders_that_are_not_ours_or_are_newer(finished):
    manifest = finished / "run" / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": [2, 0]}))
    with pytest.raises(FormatError, match="upgrade nfconstraint"):
        go_on(finished)
    manifest.write_text('{"seeds": [1, 2]}')
    with pytest.raises(FormatError, match="does not describe a run"):
        go_on(finished)
    manifest.unlink()
    with pytest.raises(InputError, match=r"holds evaluations\.bin but no run\.json"):
        go_on(finished)
    with pytest.raises(InputError, match="not a run folder"):
        refit(finished / "absent")
