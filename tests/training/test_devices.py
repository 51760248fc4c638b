import copy

import jax
import numpy as np
import pytest
from logged_job import OPTIONS, gumbel, ress
from models import random_flow

import nfconstraint
from nfconstraint import InputError
from nfconstraint.training import Target, train

HAS_GPU = jax.default_backend() == "gpu"
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="JAX has no GPU")
TARGET = Target(nll=gumbel, names=["x"], start=[1], vectorized=True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=needs_gpu)])
@pytest.mark.parametrize("kind", ["cut", "sheared"])
def test_throws_on_a_device_are_numpys(kind, device, monkeypatch):
    monkeypatch.setattr(nfconstraint.sampling, "DEVICE_BLOCK_VALUES", 4000)
    flow, precision = random_flow(kind, dimension=3), jax.config.jax_enable_x64
    throws = flow.sample(3000, seed=1, device=device)
    np.testing.assert_allclose(throws, flow.sample(3000, seed=1), rtol=0, atol=1e-4)
    monkeypatch.setattr(nfconstraint.single_precision, "MAX_ROUNDING", 0)
    in_double_precision = copy.deepcopy(flow).sample(3000, seed=1)
    np.testing.assert_allclose(throws, in_double_precision, rtol=1e-9, atol=1e-9)
    assert jax.config.jax_enable_x64 == precision


@pytest.mark.parametrize(
    ("device", "message"), [("gpu:99", "JAX has no device 'gpu:99'"), ("fast", "device must be")]
)
def test_a_device_that_is_not_there(device, message):
    with pytest.raises(InputError, match=message):
        random_flow().sample_chunks(1, device=device)
    with pytest.raises(InputError, match=message):
        train(TARGET, device=device)


@needs_gpu
def test_training_takes_the_gpu_and_gives_an_ordinary_file(tmp_path):
    train(TARGET, workers=0, **OPTIONS).save(tmp_path / "model.nfm")
    flow = nfconstraint.load(tmp_path / "model.nfm")
    assert flow.provenance["device"] == "gpu"
    assert ress(flow) > 0.99
