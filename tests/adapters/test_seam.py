"""In every adapter an angle is continuous across its seam, and the same on each turn."""

import jax
import numpy as np
import onnxruntime
import pytest
from scipy import special, stats
from workspaces import JES, constraint, restore_backend, spec  # noqa: F401

from nfconstraint import Flow, NFConstraint
from nfconstraint.adapters.jax import log_prob
from nfconstraint.adapters.onnx import export
from nfconstraint.adapters.pyhf import Workspace

MEAN, COVARIANCE = [0.2, 2.6], [[1, 0.6], [0.6, 1.5]]
FLOW = Flow.from_gaussian(
    MEAN, COVARIANCE, ["JES", "phase"], {"phase": -np.pi}, {"phase": np.pi}, ["phase"]
)
# Each side of the seam, of the peak and of the point opposite it, where the images change places.
PHASES = np.add.outer(
    np.add.outer([np.pi, 2.6, 2.6 - np.pi], [-1e-9, 1e-9]), [0, -2 * np.pi, 6 * np.pi]
)
POINTS = np.column_stack([np.full(PHASES.size, 0.7), PHASES.ravel()])


def through_iminuit(_):
    cost = NFConstraint(FLOW)
    return [FLOW.log_prob(FLOW.mode) - cost(*point) / 2 for point in POINTS]


def through_jax(_):
    with jax.enable_x64():
        return np.asarray(log_prob(FLOW)(POINTS))


def through_pyhf(folder):
    FLOW.save(folder / "nd.nfm")
    model = Workspace(spec(JES, constraint()), folder).model()
    return [model.constraint_logpdf(np.array(model.config.auxdata), np.r_[1, p]) for p in POINTS]


def through_onnx(folder):
    session = onnxruntime.InferenceSession(
        export(FLOW, folder / "nd.onnx", sampler=False)["density"]
    )
    return session.run(None, {session.get_inputs()[0].name: POINTS})[0]


@pytest.mark.parametrize("adapter", [through_iminuit, through_jax, through_pyhf, through_onnx])
def test_the_density_is_the_wrapped_gaussian(adapter, tmp_path):
    images = POINTS + np.outer(np.arange(-8, 9), [0, 2 * np.pi])[:, None]
    expected = special.logsumexp(stats.multivariate_normal(MEAN, COVARIANCE).logpdf(images), axis=0)
    assert adapter(tmp_path) == pytest.approx(expected, abs=1e-9)


def test_a_toy_is_continuous_too():
    toy = NFConstraint(FLOW, auxiliary=[1.5, -1.0])
    values = np.reshape([toy(*point) for point in POINTS], (3, -1))
    assert np.ptp(values, axis=1).max() < 1e-6 < np.ptp(values)
