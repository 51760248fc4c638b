"""The page, the numbers, the figures and the notebook's view."""

import json
import math
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from validating import COVARIANCE, chain, checked, failed, fewer_throws, model, target  # noqa: F401

from nfconstraint import Flow, InputError, NFConstraint
from nfconstraint.display import rounded
from nfconstraint.document import About, Validation
from nfconstraint.report import Observable, page
from nfconstraint.training.proposals import Batch
from nfconstraint.training.validation import History

NAMES = ['<script>alert("x")</script>', r"$\notacommand{$ & {{ 7*7 }}", "中性微子 " + "long_" * 40]
MATRIX = np.array([[1.0, 2, 0, 0], [1, 0, 0, 1], [0, -1, 0, 1]])


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_has_every_figure_needs_no_other_file_and_keeps_names_as_text(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(page, "DPI", 30)
    stored = Validation(draws=100, ress=0.9, history=((100, 0.2), (900, 0.9)))
    flow = Flow(replace(model(0.5, names=NAMES).model, about=About(validation=stored)))
    labels = dict(zip(["title", "x_label", "y_label"], [NAMES[1], NAMES[1], NAMES[0]], strict=True))
    observable = Observable(lambda x: x @ MATRIX, edges=[0, 1, 2, 4, 8], **labels)
    report = checked(flow, target(names=NAMES), chain(names=NAMES), observable, throws=1000)
    report.save(tmp_path / "report.html", title=NAMES[0])

    parsed = Parsed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert [found["id"] for tag, found in parsed.tags if tag == "figure"] == [
        *("overview", "marginals", "corner", "weights", "training", "scans", "profiles"),
        *("bands", "violins", "correlations"),
    ]
    links = [found[key] for _, found in parsed.tags for key in ("src", "href") if key in found]
    assert all(link.startswith(("data:image/png", "#")) for link in links)
    assert "script" not in dict(parsed.tags)
    assert {*NAMES, "The model fails."} <= set(parsed.texts)
    numbers = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert numbers == report.numbers
    assert [parameter["name"] for parameter in numbers["parameters"]] == NAMES
    assert numbers["parameters"][1]["flow"]["mean"] == pytest.approx(0.5, abs=0.05)
    assert numbers["parameters"][1]["reference"]["mean"] == pytest.approx(0, abs=0.08)


def test_a_linear_predictions_bands_have_a_closed_form():
    observable = Observable(lambda x: x[:, ::-1] @ MATRIX, ["c", "b", "a"], vectorized=True)
    report = checked(model(scale=1.5), reference=chain(20_000), prediction=[observable, np.sum])
    (bands, total), scales = report.predictions, np.array([1, 1.5, 1])
    own = np.sqrt(np.diag(MATRIX.T @ (COVARIANCE * np.outer(scales, scales)) @ MATRIX))
    true = np.sqrt(np.diag(MATRIX.T @ COVARIANCE @ MATRIX))
    np.testing.assert_allclose(bands.flow.std, own, rtol=0.03)
    np.testing.assert_allclose(bands.reference.std, true, rtol=0.03)
    expected = 2 * (own - true) / np.maximum(own + true, 1e-9)
    np.testing.assert_allclose(bands.width_difference("flow"), expected, atol=0.03)
    assert total.reference.std == pytest.approx(np.sqrt(COVARIANCE.sum()), rel=0.03)
    assert "Prediction: widths" in failed(report)
    assert {"bands_2", "violins_2"} <= set(report.figures)
    with pytest.raises(InputError, match="no figure 'violin'; did you mean 'violins'"):
        report.figure("violin")


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        (lambda x: x[7], "raised IndexError"),
        (lambda x: x[1] if x[1] < 2 else np.nan, "NaN in the prediction 'Prediction' for the flow"),
        (lambda x: np.zeros(5000), "1 to 2,000 bins"),
        (Observable(np.sum, edges=[0, 1, 2]), "needs 2 rising edges"),
        (Observable(lambda x: x[:2], edges=[0, 1, np.inf]), "all finite"),
        ("rates", "must be a function or an Observable"),
    ],
)
def test_a_bad_prediction_costs_no_likelihood_calls(prediction, message):
    calls = []
    with pytest.raises(InputError, match=message):
        checked(model(), target(lambda x: calls.append(x) or 0.0), prediction=prediction)
    assert len(calls) <= 1


def test_a_prediction_that_fails_only_at_the_reference_does_not_cost_the_report():
    def rate(x):  # the likelihood's draws go lower than the model's, which end at its bound
        return math.sqrt(x[1] + 4)

    report = checked(model(lower={"b": -4}), target(), prediction=rate, throws=2000)
    assert report.verdict.outcome == "inconclusive"
    assert "for the reference raised ValueError" in str(report.verdict)
    assert report.numbers["predictions"][0]["flow"]["mean"] == pytest.approx([2], abs=0.05)
    assert report.figure("bands").axes


def test_another_programs_json_is_not_overwritten(tmp_path):
    (workspace := tmp_path / "fit.json").write_text('{"channels": []}')
    report = checked(model(), reference=chain(100), parameters=["a"])
    with pytest.raises(InputError, match="not a report's numbers"):
        report.save(tmp_path / "fit.html")
    assert workspace.read_text() == '{"channels": []}'


def test_the_history_follows_the_checkpoints_and_undoes_narrowed_draws():
    rng, history = np.random.default_rng(0), History()
    for shift in 1.0, 0.0:
        x = shift + 0.85 * rng.standard_normal(40_000)
        densities = -(((x - shift) / 0.85) ** 2) / 2, -((x - shift) ** 2) / 2
        history.add(Batch(x[:, None], 77 - x**2 / 2, None, *densities, np.zeros(len(x), int)))
    calls, ress = np.transpose(history.points())
    assert (np.diff(calls) > 0).all()
    assert np.median(ress[calls < 35_000]) == pytest.approx(np.exp(-1), abs=0.08)
    assert ress[-1] == 1


def test_a_value_near_the_largest_float_is_rounded_without_overflow():
    assert rounded(np.float64(1.5e308), np.float64(0.1)) == ("1.5e+308", "0.1")


def test_a_notebook_shows_the_parameters_as_text():
    flow = model(shift=0.25, scale=0.01234, names=NAMES, lower=-5)
    for shown in flow, NFConstraint(flow):
        parsed = Parsed(shown._repr_html_())
        assert {type(shown).__name__, *NAMES, "0.25", "0.0123", "≥ -5"} <= set(parsed.texts)
        assert "script" not in dict(parsed.tags)
