import tracemalloc

import numpy as np
import pytest
import uproot
from models import KINDS, gaussian_flow, random_flow
from scipy.special import ndtr

from nfconstraint import InputError
from nfconstraint.adapters.prediction import predict, predict_flux

MEAN = np.array([1.0, 0.9, 1.2])
COVARIANCE = 0.01 * np.array([[1, 0.6, -0.3], [0.6, 2, 0], [-0.3, 0, 0.5]])


@pytest.fixture(scope="module")
def flow():
    return gaussian_flow(MEAN, COVARIANCE)


def rates(x):
    return np.stack([x[..., 0] * x[..., 1], x[..., -1] * x[..., -1], x[..., -2]], axis=-1)


@pytest.mark.parametrize("kind", KINDS)
def test_the_summary_is_that_of_all_throws_held_at_once(kind):
    flow = random_flow(kind)
    found, stored = predict(flow, rates, 2500, seed=4), rates(flow.sample(2500, seed=4))
    assert found.count == 2500
    np.testing.assert_array_equal(found.best_fit, rates(flow.mode))
    np.testing.assert_allclose(found.mean, stored.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(found.std, stored.std(axis=0, ddof=1), rtol=1e-12)
    np.testing.assert_allclose(found.covariance, np.cov(stored.T), rtol=1e-10)
    np.testing.assert_allclose(found.correlation, np.corrcoef(stored.T), rtol=1e-10)
    np.testing.assert_allclose(found.median, np.median(stored, axis=0))
    np.testing.assert_allclose(found.band(2), np.quantile(stored, ndtr([-2, 2]), axis=0))


def test_a_log_normal_band_has_its_closed_form(flow):
    found = predict(flow, lambda x: np.exp(5 * x), 200_000, seed=1, vectorized=True)
    sigma = 5 * np.sqrt(np.diag(COVARIANCE))
    np.testing.assert_allclose(found.mean, np.exp(5 * MEAN + sigma**2 / 2), rtol=0.006)
    for n, tolerance in [(1, 0.008), (3, 0.05)]:
        expected = np.exp([5 * MEAN - n * sigma, 5 * MEAN + n * sigma])
        np.testing.assert_allclose(found.band(n), expected, rtol=tolerance)


@pytest.mark.parametrize("chunk_size", [1, 7, 1024, 10**6])
def test_chunks_change_no_digit(flow, chunk_size):
    sizes = []

    def counted(x):
        sizes.append(len(x))
        return rates(x)

    one_by_one = predict(flow, rates, 5000, seed=2)
    chunked = predict(flow, counted, 5000, seed=2, vectorized=True, chunk_size=chunk_size)
    assert max(sizes) == min(chunk_size, 1024)
    np.testing.assert_array_equal(chunked.mean, one_by_one.mean)
    np.testing.assert_array_equal(chunked.covariance, one_by_one.covariance)
    np.testing.assert_array_equal(chunked.band(), one_by_one.band())


def test_a_large_offset_costs_no_precision(flow):
    found = predict(flow, lambda x: 1e9 + x, 3000, seed=1, vectorized=True)
    np.testing.assert_allclose(found.covariance, np.cov(flow.sample(3000, seed=1).T), atol=1e-8)


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
def test_results_keep_the_predictions_shape(flow, shape):
    found = predict(flow, lambda x: np.full(shape, x[0]), 50, parameters=["p2"])
    assert found.mean.shape == found.std.shape == found.band()[0].shape == shape
    assert found.quantile([0.1, 0.9]).shape == (2, *shape)
    assert found.covariance.shape == found.correlation.shape == (found.mean.size,) * 2
    np.testing.assert_allclose(found.best_fit, 1.2)


def test_a_function_may_reuse_its_buffer_and_change_its_argument(flow):
    buffer = np.empty(3)

    def thrifty(x):
        x *= 2
        buffer[:] = x
        return buffer

    found = predict(flow, thrifty, 100, seed=1)
    np.testing.assert_allclose(found.best_fit, 2 * MEAN)
    np.testing.assert_allclose(found.mean, 2 * flow.sample(100, seed=1).mean(axis=0))


def test_a_flux_has_the_covariance_of_its_weights(flow):
    nominal = np.array([10.0, 20, 30, 0.1, 0])
    found = predict_flux(flow, nominal, ["p2", "p0", "p0", None, "p1"], 100_000, seed=1)
    slope = np.zeros((5, 3))
    slope[[0, 1, 2], [2, 0, 0]] = nominal[:3]
    np.testing.assert_allclose(found.best_fit, [12, 20, 30, 0.1, 0])
    np.testing.assert_allclose(found.mean, found.best_fit, rtol=1e-3)
    np.testing.assert_allclose(found.covariance, slope @ COVARIANCE @ slope.T, rtol=0.03, atol=0)
    np.testing.assert_array_equal(found.correlation[3], [0, 0, 0, 1, 0])
    assert found.band()[0][3] == found.band()[1][3] == found.mean[3] == 0.1


def test_a_flux_from_files(flow, tmp_path):
    flow.save(tmp_path / "flow.nfm")
    contents, edges = np.array([[1.0, 2], [3, 4]]), np.arange(3.0)
    with uproot.recreate(tmp_path / "flux.root") as file:
        file["flux"] = contents, edges, edges
    with uproot.open(tmp_path / "flux.root") as file:
        found = predict_flux(tmp_path / "flow.nfm", file["flux"], [["p0", "p1"], ["p2", None]], 9)
    np.testing.assert_allclose(found.best_fit, [[1, 1.8], [3.6, 4]])


def test_memory_does_not_grow_with_the_count(flow):
    peaks = []
    for count in (20_000, 400_000):
        tracemalloc.start()
        predict(flow, rates, count, vectorized=True).band()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: [1, np.nan if x[0] > 1.1 else 1], {}, r"NaN in .* throw \d+ at index \[1\]"),
        (lambda x: np.inf if x[0] > 1.1 else 1, {}, r"infinity in the prediction for throw \d+"),
        (lambda x: x if x[0] < 1.1 else x[:1], {}, r"shape \(1,\), but \(3,\) at the best fit"),
        (lambda x: np.ma.masked_greater(x, 1.3), {}, "masked"),
        (lambda x: None, {}, "is None"),
        (lambda x: "many", {}, "real numbers"),
        (lambda x: [], {}, "1 to 10,000 bins"),
        (lambda x: np.ones(10_001), {}, "1 to 10,000 bins"),
        (lambda x: x.T, {"vectorized": True, "count": 3}, "one row for each throw"),
        (lambda x: x[:1], {"vectorized": True}, "one row for each throw"),
        (rates, {"count": 1}, "at least 2"),
        (rates, {"chunk_size": 0}, "chunk_size"),
        (rates, {"parameters": ["P0"]}, "did you mean 'p0'"),
        (rates, {"parameters": {"p0", "p1", "p2"}}, "in any order"),
    ],
)
def test_a_bad_prediction_is_named(flow, function, options, message):
    with pytest.raises(InputError, match=message):
        predict(flow, function, **{"count": 100, "seed": 1} | options)


@pytest.mark.parametrize(
    ("nominal", "weights", "message"),
    [
        ([1, 2, 3], ["p0", "p1"], r"shape \(3,\) but .* \(2,\)"),
        ([1, 2], ["p0", "P1"], "did you mean 'p1'"),
        ([1, np.nan], ["p0", "p1"], "NaN in the nominal histogram"),
        (np.ma.masked_equal([1, 2], 2), ["p0", "p1"], "the nominal histogram has masked"),
    ],
)
def test_a_bad_flux_is_named(flow, nominal, weights, message):
    with pytest.raises(InputError, match=message):
        predict_flux(flow, nominal, weights)


def test_a_quantile_beyond_the_throws_is_refused(flow):
    found = predict(flow, rates, 10, seed=1)
    assert (found.quantile(0.9) > found.quantile(0.1)).all()
    for sigma in (2, 50):
        with pytest.raises(InputError, match="10 throws do not reach"):
            found.band(sigma)
    with pytest.raises(InputError, match="between 0 and 1"):
        found.quantile(68)
    with pytest.raises(InputError, match="positive"):
        found.band(-1)
