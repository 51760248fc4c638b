"""cabinetry on a model with a flow, against the same likelihood in plain pyhf."""

import cabinetry
import numpy as np
import pyhf
import pytest
from workspaces import (
    JES,
    PYHF_WARNINGS,
    STAT,
    constraint,
    restore_backend,  # noqa: F401
    save_gaussian,
    spec,
)

from nfconstraint.adapters.pyhf import Workspace

pytestmark = PYHF_WARNINGS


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
        fit = cabinetry.fit.fit(model, data, par_bounds=bounds, goodness_of_fit=True)
        ranking = cabinetry.fit.ranking(model, data, fit_results=fit, par_bounds=bounds)
        impacts = ranking.prefit_up, ranking.postfit_down
        results.append(np.hstack([fit.bestfit, fit.uncertainty, fit.goodness_of_fit, *impacts]))
    assert results[0] == pytest.approx(results[1], abs=2e-3)


@pytest.fixture
def correlated(tmp_path):
    save_gaussian(tmp_path / "nd.nfm", {"a": (1.1, 0.1), "b": (0.9, 0.1), "c": (7, 2)}, 0.8)
    return Workspace(spec(constraint(bins=["a", "b", None])), tmp_path)


def test_flow_only_parameters_are_ranked(correlated):
    model = correlated.model()
    data = cabinetry.model_utils.asimov_data(model, fit_results=model.prefit(), poi_value=2)
    fit = cabinetry.fit.fit(model, data, goodness_of_fit=True)
    assert fit.bestfit == pytest.approx([2, 1.1, 0.9, 7], abs=0.02)
    assert fit.goodness_of_fit == pytest.approx(1, abs=1e-3)
    ranking = cabinetry.fit.ranking(model, data, fit_results=fit)
    # In a nearly Gaussian fit, an impact is the correlation times the error.
    assert ranking.postfit_up == pytest.approx(fit.corr_mat[0, 1:] * fit.uncertainty[0], rel=0.1)
    assert (ranking.prefit_up < ranking.postfit_up).all()


def test_the_prefit_band_has_the_correlations(correlated):
    model = correlated.model()
    with pytest.raises(KeyError):  # rather than guess where a flow-only parameter belongs
        cabinetry.model_utils.prediction(model)
    found = cabinetry.model_utils.prediction(model, fit_results=model.prefit(), label="pre-fit")
    assert found.model_yields[0][0] == pytest.approx([55, 54, 20])
    assert found.total_stdev_model_channels[0][-1] == pytest.approx((25 + 36 + 2 * 0.8 * 30) ** 0.5)
