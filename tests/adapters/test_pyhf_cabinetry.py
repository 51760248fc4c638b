"""cabinetry on a model with a flow, against the same likelihood in plain pyhf."""

import subprocess
import sys

import cabinetry
import numpy as np
import pyhf
import pytest
from workspaces import (
    JES,
    STAT,
    constraint,
    restore_backend,  # noqa: F401
    save_gaussian,
    spec,
)

from nfconstraint import InputError
from nfconstraint.adapters.pyhf import Workspace


def test_fit_and_ranking_are_those_of_plain_pyhf(tmp_path):
    save_gaussian(tmp_path / "nd.nfm", {"JES": (0, 1), "stat[1]": (1, 0.1)})
    results = []
    for workspace in (
        Workspace(spec(JES, STAT, constraint()), tmp_path),
        pyhf.Workspace(spec(JES, STAT)),
    ):
        model = workspace.model()
        data, bounds = workspace.data(model), model.config.suggested_bounds()
        bounds[model.config.poi_index] = (-5, 5)
        options = {"par_bounds": bounds, "tolerance": 1e-4}  # the two start from different points
        fit = cabinetry.fit.fit(model, data, goodness_of_fit=True, **options)
        ranking = cabinetry.fit.ranking(model, data, fit_results=fit, **options)
        impacts = ranking.prefit_up, ranking.postfit_down
        results.append(np.hstack([fit.bestfit, fit.uncertainty, fit.goodness_of_fit, *impacts]))
    assert results[0] == pytest.approx(results[1], abs=2e-3)


@pytest.fixture
def correlated(tmp_path):
    save_gaussian(tmp_path / "nd.nfm", {"a": (1.1, 0.1), "b": (0.9, 0.1), "c": (7, 2)}, 0.8)
    return Workspace(spec(constraint(bins=["a", "b", None])), tmp_path)


def test_flow_only_parameters_are_ranked(correlated):
    model = correlated.model()
    data = cabinetry.model_utils.asimov_data(model, poi_value=2)
    fit = cabinetry.fit.fit(model, data, goodness_of_fit=True)
    assert fit.bestfit == pytest.approx([2, 1.1, 0.9, 7], abs=0.02)
    assert fit.goodness_of_fit == pytest.approx(1, abs=1e-3)
    ranking = cabinetry.fit.ranking(model, data, fit_results=fit)
    # In a nearly Gaussian fit, an impact is the correlation times the error.
    assert ranking.postfit_up == pytest.approx(fit.corr_mat[0, 1:] * fit.uncertainty[0], rel=0.1)
    assert (ranking.prefit_up < ranking.postfit_up).all()


def test_the_prefit_band_has_the_correlations(correlated):
    model = correlated.model()
    found = cabinetry.model_utils.prediction(model)
    assert found.model_yields[0][0] == pytest.approx([55, 54, 20])
    assert found.total_stdev_model_channels[0][-1] == pytest.approx((25 + 36 + 2 * 0.8 * 30) ** 0.5)


def test_the_workspaces_own_parameters_start_from_the_flows_best_fit(tmp_path):
    save_gaussian(tmp_path / "nd.nfm", {"JES": (1, 0.5), "stat[0]": (1.2, 0.1)}, -0.9)
    model = Workspace(spec(JES, STAT, constraint()), tmp_path).model()
    asimov = cabinetry.model_utils.asimov_data(model, include_auxdata=False)
    assert asimov == pytest.approx([6 + 50 * 1.1 * 1.2, 10 + 60 * 1.1, 5 + 20 * 1.1])
    jes, stat = 60 * (1.1**1.5 - 1.1**0.5) / 2, 5.5
    band = cabinetry.model_utils.prediction(model).total_stdev_model_bins[0][-1][0]
    assert band == pytest.approx((jes**2 + stat**2 - 2 * 0.9 * jes * stat) ** 0.5, rel=0.01)
    plain = pyhf.Workspace(spec(JES, STAT)).model()
    assert cabinetry.model_utils.asimov_parameters(plain).tolist() == [1, 0, 1, 1, 1]


def test_results_without_the_flows_parameters_are_not_filled_in_uncorrelated(correlated):
    model, match = correlated.model(), cabinetry.model_utils.match_fit_results
    whole = cabinetry.fit.FitResults(*model.prefit(), best_twice_nll=0.0)
    assert match(model, whole).corr_mat == pytest.approx(whole.corr_mat)
    with pytest.raises(InputError, match="lack 'c'"):
        match(model, whole._replace(labels=["mu", "a", "b", "other"]))


def test_cabinetry_may_be_imported_after_the_model_is_built(correlated):
    code = f"""
import sys
from nfconstraint.adapters.pyhf import Workspace
model = Workspace({dict(correlated)!r}, sys.argv[1]).model()
assert "cabinetry" not in sys.modules
from cabinetry.model_utils import asimov_parameters
assert asimov_parameters(model).tolist() == [1, 1.1, 0.9, 7]
"""
    subprocess.run([sys.executable, "-c", code, correlated.base_dir], check=True)
