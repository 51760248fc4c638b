"""The optimiser and the loss, on problems whose answers are known."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from nfconstraint.parameters import Parameters
from nfconstraint.training.learning.family import Family
from nfconstraint.training.learning.fitting import Fitting
from nfconstraint.training.learning.learner import Learner
from nfconstraint.training.learning.loss import regression_loss
from nfconstraint.training.proposals import Batch
from nfconstraint.training.search.curvature import Peak

RATES = np.full(400, 0.02)


def learner():
    """It draws every variable towards the rows' `goal`."""
    family = SimpleNamespace(amplification=1.0, working_density=lambda variables: variables)
    start = {"0.output": np.zeros((2, 3)), "0.bend": np.zeros(2), "0.shear.bias": np.zeros(1)}
    return Learner(
        family, start, lambda own, rows: sum(((v - rows["goal"]) ** 2).sum() for v in own.values())
    )


def test_decay_pulls_only_on_matrices_and_the_shear_waits_until_it_is_wanted():
    fit = learner()
    fit.advance({"goal": np.ones(400)}, RATES, decay=1.0, sheared=False, damping=2.0)
    np.testing.assert_allclose(fit.variables["0.output"], np.full((2, 3), 1 / 4), atol=0.01)
    np.testing.assert_allclose(fit.variables["0.bend"], 1, atol=0.01)
    assert fit.variables["0.shear.bias"] == 0


def test_a_restored_learner_takes_the_same_steps():
    first, second, rows = learner(), learner(), {"goal": np.ones(10)}
    first.advance(rows, RATES[:10], 0.0, True)
    second.restore(first.state())
    for fit in (first, second):
        fit.advance(rows, RATES[:10], 0.0, True)
    np.testing.assert_equal(first.variables, second.variables)


def test_a_few_steps_without_a_gradient_are_skipped_and_many_get_a_warning():
    fit, goals = learner(), np.where(np.arange(400) % 10, 1.0, np.nan)
    fit.advance({"goal": goals}, RATES, 0.0, True)
    np.testing.assert_allclose(fit.variables["0.bend"], 1, atol=0.01)
    fit.advance({"goal": goals * np.nan}, RATES, 0.0, True)
    with pytest.warns(UserWarning, match="most training steps were skipped"):
        fit.advance({"goal": goals * np.nan}, RATES, 0.0, True)


def test_a_runaway_draw_does_not_spoil_its_batch():
    rows = {"points": np.zeros((4, 1)), "log_likelihood": [0, -1, -2, -np.inf]}
    rows |= {"log_proposal": np.zeros(4), "weight": np.ones(4), "kind": np.zeros(4)}
    rows = {name: np.float32(values) for name, values in rows.items()}
    slope = jax.jit(jax.grad(lambda q: regression_loss(q, rows, fixed=jax.lax.stop_gradient)))
    near, far = (slope(np.float32([0, -1.2, -2, last])) for last in (-1e3, -1e25))
    assert np.isfinite(far).all()
    np.testing.assert_allclose(far, near)


@pytest.mark.parametrize(("gain", "stops_early"), [(1e-3, False), (-1e-3, True)])
def test_calls_are_saved_only_once_checkpoints_stop_improving(monkeypatch, gain, stops_early):
    """Each checkpoint beats the one before by `gain`, on held-out points that grow harder."""
    rng, peak, ages = np.random.default_rng(0), Peak(np.zeros(1), 0.0, np.eye(1)), {}
    fitting = Fitting(Family(Parameters(["a"]), [peak], [0]), 50_000, False, rng)

    def variance(_, checkpoint, rows):
        _, age = ages.setdefault(id(checkpoint), (checkpoint, len(ages)))
        return (1 - gain * age) * (0.01 + 1e-6 * fitting.step)

    monkeypatch.setattr(Learner, "advance", lambda *_: None)
    monkeypatch.setattr(Fitting, "_held_out_variance", variance)
    points, zeros = rng.normal(size=(50_000, 1)), np.zeros(50_000)
    fitting.absorb(Batch(points, zeros, None, zeros, zeros, zeros.astype(int)))
    variance(None, fitting.best, None)
    while not fitting.done:
        fitting.advance(asked=30_000)
    assert fitting.schedule.calls == (30_000 if stops_early else 50_000)
