import tracemalloc

import numpy as np
import pytest
from sampled import autoregressive, names

from nfconstraint.errors import InputError
from nfconstraint.training.chain import Chain, Piece, Run
from nfconstraint.training.samples import rows, survey
from nfconstraint.training.samples.autocorrelation import effective_size


def surveyed(points, burn_in=None, **options):
    return survey(Chain.from_arrays(points, names(np.shape(points)[-1]), **options), burn_in)


def normal(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("memory", [0.0, 0.8, 0.98])
@pytest.mark.parametrize("unit", [1.0, 1e-20])
def test_effective_size_is_the_closed_form(memory, unit):
    found = effective_size(unit * autoregressive(40_000, 16, memory, 1), np.ones(40_000))
    assert np.median(found) == pytest.approx(40_000 * (1 - memory) / (1 + memory), rel=0.15)


def test_uneven_weights_lower_the_effective_size():
    weights = np.exp(normal(20_000, seed=2))
    found = effective_size(normal(20_000, 16), weights)
    assert np.median(found) == pytest.approx(20_000 / np.e, rel=0.2)


def test_repeats_are_the_same_as_weights_wherever_they_stand():
    points, counts = normal(600, 3), np.random.default_rng(2).geometric(0.25, 600)
    repeated = np.repeat(points, counts, axis=0)
    weighted, adjacent = surveyed(points, 0, weights=counts), surveyed(repeated, 0)
    np.testing.assert_array_equal(adjacent.samples.points, points)
    np.testing.assert_allclose(adjacent.effective, weighted.effective)
    shuffled = surveyed(np.random.default_rng(3).permutation(repeated), 0)
    assert len(shuffled.samples) == 600
    assert shuffled.typical_effective < 500
    np.testing.assert_allclose(shuffled.samples.mean(shuffled.samples.points), repeated.mean(0))


@pytest.mark.parametrize("seed", range(6))
def test_a_healthy_chain_loses_nothing(seed):
    memory = [0.0, 0.9, 0.97][seed % 3]
    points = autoregressive(12_000, 12, memory, seed)
    points[:, 0] = np.sinh(points[:, 0])
    points[:, 1] = 1e6 + points[:, 2] + 1e-3 * points[:, 1]
    points[:, 3] = points[:, 4] ** 2 + 0.1 * points[:, 3]
    found = surveyed(points)
    assert found.complaint is None
    assert len(found.parameters) == 12
    assert np.isinf(np.delete(found.parameters.limits, 3, axis=1)).all()
    assert len(found.samples) > 11_500


def test_a_transient_is_dropped_from_the_run_that_has_it():
    points = autoregressive(8000, 3, 0.5, 1).reshape(2, 4000, 3)
    points[1, :, 2] += 40 * np.exp(-np.arange(4000) / 60)
    found = surveyed(points)
    first, second = (run.row[0] for run in found.samples.runs())
    assert first <= second
    assert 300 < second < 1200
    assert found.complaint is None
    assert "burn-in" in found.notes[0]


def test_walkers_that_start_in_a_small_ball_lose_their_spreading():
    points = autoregressive(32 * 1000, 3, 0.8, 1).reshape(32, 1000, 3)
    points *= (1 - np.exp(-np.arange(1, 1001) / 20))[:, None]
    assert 60 < surveyed(points).samples.row.min() < 400


@pytest.mark.parametrize(("burn_in", "first"), [(0.25, 100), (30, 30), (0, 0)])
def test_a_stated_burn_in_is_obeyed(burn_in, first):
    assert surveyed(normal(400, 2), burn_in).samples.row[0] == first


@pytest.mark.parametrize("burn_in", [-1, 1.5, "half", 400])
def test_a_senseless_burn_in_is_refused(burn_in):
    with pytest.raises(InputError, match=r"burn.in"):
        surveyed(normal(400, 2), burn_in)


def test_a_burn_in_longer_than_one_of_the_runs_is_refused():
    short, long = (Chain.from_arrays(normal(rows, 2), names(2)) for rows in (100, 400))
    with pytest.raises(InputError, match="leaves none of the 100 rows"):
        survey(Chain(long.parameters, long.runs + short.runs), 150)


def test_steps_along_the_first_axis_are_told_from_many_short_chains():
    walkers = autoregressive(300, 8 * 3, 0.8, 1).reshape(300, 8, 3)
    with pytest.raises(InputError, match=r"use swapaxes\(0, 1\)"):
        Chain.from_arrays(walkers, names(3))
    for correlation in (0.8, 0, -0.8):  # Hamiltonian samplers can have the last
        points = autoregressive(8, 300 * 3, correlation, 1).reshape(8, 300, 3).swapaxes(0, 1)
        assert len(Chain.from_arrays(points, names(3)).runs) == 300


@pytest.mark.parametrize("fault", ["drift", "offset", "width", "slow", "stuck"])
def test_an_unconverged_parameter_is_named(fault):
    points = autoregressive(8000, 3, 0.5, 1).reshape(4, 2000, 3)
    column = points[:, :, 1]
    if fault == "drift":
        column += np.linspace(0, 4, 2000)
    elif fault == "offset":
        column[0] += 2
    elif fault == "width":
        column[0] *= 0.1
    elif fault == "slow":
        column[:] = autoregressive(8000, 1, 0.998, 2).reshape(4, 2000)
    else:
        column[:] = [[0.1], [0.2], [0.4], [0.8]]
    assert "has not converged in 'x1':" in surveyed(points, 0).complaint


def test_few_independent_draws_are_not_unconverged():
    assert [surveyed(normal(30, 4, seed=seed)).complaint for seed in range(10)] == [None] * 10


def test_too_few_draws_are_refused():
    assert "too few" in surveyed(normal(12, 2)).complaint
    assert "too few" in surveyed(normal(50, 40)).complaint
    assert "uneven" in surveyed(normal(500, 2), weights=np.r_[[1.0] * 499, 1e3]).complaint


def test_rows_sorted_by_likelihood_are_independent_unless_they_are_a_path():
    points = normal(2000, 3)
    values = -0.5 * (points**2).sum(axis=1)
    order = np.argsort(values)
    found = surveyed(points[order], log_likelihood=values[order])
    assert found.complaint is None
    assert len(found.samples) == 2000
    path = np.exp(-np.linspace(0, 5, 500)[:, None] * [1, 2]) + 0.05 * autoregressive(
        500, 2, 0.99, 1
    )
    assert surveyed(path, log_likelihood=np.arange(500.0)).complaint


FORMULAS = {
    "copy": lambda a, b, c: a,
    "sum": lambda a, b, c: 3 - a + 0.01 * b,
    "product": lambda a, b, c: a + b * c,
    "square": lambda a, b, c: a**2,
    "exponential": lambda a, b, c: np.exp(2 * a),
    "power law": lambda a, b, c: b**0.5 / c**2,
    "sine squared": lambda a, b, c: np.sin(0.5 * a + 0.7) ** 2,
    "constant": lambda a, b, c: 0 * a + 2.6,
    "label": lambda a, b, c: np.sign(normal(len(a), seed=9)),
    "counter": lambda a, b, c: np.arange(len(a)),
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_column_without_a_density_is_dropped_even_when_rounded(formula):
    points = normal(1500, 4) * [1, 0.2, 0.3, 1] + [0, 5, 2, 100]
    points = np.c_[points, FORMULAS[formula](*points.T[:3])]
    found = surveyed(np.vectorize(lambda x: float(f"{x:.6g}"))(points))
    assert found.parameters.names == tuple(names(4))
    assert any("'x4'" in note for note in found.notes)


def test_a_sum_is_found_beneath_coarse_rounding():
    points = normal(1500, 2) * 0.3 + 4000
    found = surveyed(np.c_[points, points[:, 0] - points[:, 1]].round(2))
    assert found.parameters.names == ("x0", "x1")


def test_hard_edges_become_bounds():
    rng, points = np.random.default_rng(1), normal(4000, 5)
    points[:, 0] = abs(points[:, 0])
    points[:, 1] = rng.uniform(0.87, 1.07, 4000)
    points[:, 2] = 5 - rng.exponential(size=4000)
    points[:, 3] = rng.gamma(2.0, size=4000)
    found = surveyed(points)
    assert found.parameters.lower.tolist() == [0, 0.87, -np.inf, 0, -np.inf]
    assert found.parameters.upper.tolist() == [np.inf, 1.07, 5, np.inf, np.inf]
    assert "x1 ≥ 0.87" in found.notes[-1]


def test_an_edge_that_no_bound_can_express_is_reported():
    assert "x1 ≥ x0" in surveyed(np.sort(normal(3000, 2), axis=1)).notes[-1]
    square = surveyed(np.random.default_rng(1).random((3000, 2)))
    assert "smooths" not in " ".join(square.notes)


def test_samples_beyond_a_bound_are_refused_unless_printing_put_them_there():
    points = np.random.default_rng(1).uniform(0, np.pi, (500, 1))
    points[7] = 3.14160
    assert surveyed(points, upper=np.pi).samples.points.max() == np.pi
    with pytest.raises(InputError, match="outside the bounds of 'x0'"):
        surveyed(points, upper=3.0)


def test_memory_does_not_grow_with_the_length(monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROWS", 2000)
    parameters = Chain.from_arrays(normal(2, 10), names(10)).parameters

    def gathered(pieces):
        def read():
            return (Piece(normal(777, 10, seed=i), np.ones(777), None) for i in range(pieces))

        tracemalloc.start()
        found = rows.gather(Chain(parameters, (Run("run", 777 * pieces, read),)), [0])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return *found, peak

    *_, short = gathered(20)
    samples, share, long = gathered(320)
    assert long < 1.3 * short
    assert 1750 < len(samples) <= 2000
    assert len(samples) == pytest.approx(share * 777 * 320, rel=0.01)
    assert np.diff(samples.row, prepend=0, append=777 * 320).max() < 3 / share
