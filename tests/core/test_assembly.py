"""Weights whose throws run away give an error, and no model."""

import numpy as np
import pytest

from nfconstraint import Flow, TrainingError
from nfconstraint.assembly import assemble
from nfconstraint.density import Density


def assembled_with(monkeypatch, spoil):
    def from_base(self, base):
        return spoil(np.array(base))

    model = Flow.from_gaussian([0.0, 0.0], np.eye(2), ["a", "b"]).model
    monkeypatch.setattr(Density, "from_base", from_base)
    return assemble(model.parameters, model.architecture, model.weights)


@pytest.mark.parametrize("far", [1e12, 1e300, np.inf, np.nan])
def test_one_throw_far_out(monkeypatch, far):
    def spoil(draws):
        draws[7] = far
        return draws

    with pytest.raises(TrainingError, match="throws run away in 'a', 'b'"):
        assembled_with(monkeypatch, spoil)


def test_throws_that_all_lie_on_a_line(monkeypatch):
    with pytest.raises(TrainingError, match="throws run away along a line"):
        assembled_with(monkeypatch, lambda draws: np.resize([1.0, 1, -1, -1], draws.shape))


def test_a_heavy_tail_is_no_fault(monkeypatch):
    model = assembled_with(monkeypatch, lambda draws: np.sinh(2 * draws))
    np.testing.assert_allclose(model.covariance, np.eye(2), atol=1e-6)
