"""Imported flows, against normflows itself."""

import subprocess
import sys

import normflows as nf
import numpy as np
import pytest
import torch
from normflows import flows
from normflows.nets import MLP
from torch import nn

from nfconstraint import InputError, load
from nfconstraint.adapters.normflows import Block, from_normflows

pytestmark = pytest.mark.filterwarnings("ignore:torch.lu is deprecated")
NAMES = list("abcde")


def model_of(layers, size=5):
    """With weights well away from where they start, which is often the identity."""
    model = nf.NormalizingFlow(nf.distributions.DiagGaussian(size), layers)
    for weight in model.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    return model


def linear_layers():
    settled = flows.ActNorm(5)
    settled(torch.randn(20, 5))
    return [
        flows.LULinearPermute(5, identity_init=False),
        flows.Permute(5),
        flows.InvertibleAffine(5, use_lu=False),
        settled,
        flows.Permute(5, "swap"),
        flows.InvertibleAffine(5),
        flows.AffineConstFlow((5,), shift=False),
    ]


def coupling_layers():
    mask = torch.tensor([1.0, 0, 1, 0, 0])
    bounded = MLP([5, 4, 5], output_fn="tanh", score_scale=0.5, output_scale=0.7)
    own = nn.Sequential(nn.Linear(2, 4, bias=False), nn.SiLU(inplace=True), nn.Linear(4, 6))
    return [
        flows.AffineCouplingBlock(MLP([3, 6, 5, 4], leaky=0.1, dropout=0.5)),
        flows.Permute(5, "swap"),
        flows.AffineCouplingBlock(own, scale_map="sigmoid", split_mode="channel_inv"),
        flows.AffineCouplingBlock(MLP([3, 4, 4]), scale_map="sigmoid_inv"),
        flows.MaskedAffineFlow(mask, MLP([5, 4, 5]), bounded),
        flows.MaskedAffineFlow(1 - mask, t=MLP([5, 4, 5])),
        flows.AffineCouplingBlock(MLP([3, 4, 2]), scale=False),
    ]


def spline_layers():
    return [
        flows.AutoregressiveRationalQuadraticSpline(5, 2, 7, num_bins=4, permute_mask=True),
        flows.Permute(5),
        flows.CoupledRationalQuadraticSpline(5, 1, 6, tail_bound=2.3, activation=nn.Tanh),
    ]


def hybrid_layers():
    bound = torch.tensor([2.0, 3.0])
    splines = [
        flows.AutoregressiveRationalQuadraticSpline(2, 1, 6, 3, 9, bound, permute_mask=True),
        flows.CoupledRationalQuadraticSpline(2, 1, 4, 3, 3, reverse_mask=True),
    ]
    couplings = [flows.AffineCouplingBlock(MLP([2, 4, 2])), flows.Permute(3, "swap")]
    return [
        flows.InvertibleAffine(5),
        Block(couplings, [4, 0, 2]),
        Block(splines, [3, 1], context=[4, 0, 2]),
    ]


@pytest.mark.parametrize("build", [linear_layers, coupling_layers, spline_layers, hybrid_layers])
def test_a_saved_import_agrees_with_normflows(build, tmp_path):
    torch.manual_seed(0)
    model = model_of(build())
    from_normflows(model, NAMES).save(tmp_path / "model.nfm")
    assert (model.training, model.q0.loc.dtype) == (True, torch.float32)
    flow, model = load(tmp_path / "model.nfm"), model.double().eval().requires_grad_(False)
    base = torch.randn(500, 5, dtype=torch.float64) * torch.linspace(0, 2, 500)[:, None]
    points = model(model.q0.loc + model.q0.log_scale.exp() * base)
    np.testing.assert_allclose(
        flow.log_prob(points.numpy()), model.log_prob(points).numpy(), rtol=0, atol=1e-10
    )
    np.testing.assert_allclose(
        flow.model.density.from_base(base.numpy()), points.numpy(), atol=1e-10
    )


def test_one_parameter_on_and_beyond_the_tail_bound_and_with_a_cut():
    torch.manual_seed(1)
    model = model_of([flows.AutoregressiveRationalQuadraticSpline(1, 1, 4)], size=1).double()
    flow = from_normflows(model, ["a"], upper=[3.5])
    points = np.array([[-3.0], [3.0], [0.0], [-3.1], [3.2]])
    expected = model.log_prob(torch.tensor(points)).detach().numpy()
    expected -= flow.model.architecture.log_mass
    np.testing.assert_allclose(flow.log_prob(points), expected, rtol=0, atol=1e-10)
    assert flow.log_prob([3.6]) == -np.inf


class Tweaked(flows.AffineConstFlow):
    pass


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: flows.Planar((5,)), r"Planar at flows\[1\]"),
        (lambda: flows.MaskedAffineAutoregressive(5, 8), "MaskedAffineAutoregressive"),
        (lambda: flows.CircularCoupledRationalQuadraticSpline(5, 1, 4, [1]), "CircularCoupled"),
        (lambda: flows.CoupledRationalQuadraticSpline(5, 1, 4, tails=None), "tails are None"),
        (lambda: flows.CoupledRationalQuadraticSpline(5, 1, 4, activation=nn.Mish), "Mish"),
        (lambda: flows.AffineCouplingBlock(nn.Sequential(nn.Linear(3, 4), nn.ELU(2))), "alpha=2"),
        (lambda: flows.AffineCouplingBlock(MLP([3, 4], output_fn="clampexp")), "ClampExp"),
        (lambda: flows.AffineCouplingBlock(MLP([2, 4])), "does not take 3 inputs"),
        (lambda: flows.MaskedAffineFlow(torch.full((5,), 0.5)), "zeros and ones"),
        (lambda: flows.ActNorm(5), "seen no data"),
        (lambda: Tweaked((5,)), "Tweaked"),
        (lambda: Block([flows.Radial((2,))], [0, 1]), r"Radial at flows\[1\].flows\[0\]"),
        (lambda: flows.Composite([flows.BatchNorm()]), "BatchNorm"),
        (lambda: flows.CoupledRationalQuadraticSpline(5, 1, 4, num_bins=300), "Spline bins"),
    ],
)
def test_what_a_file_cannot_hold_is_refused_by_name(build, message):
    with pytest.raises(InputError, match=message):
        from_normflows(model_of([flows.Permute(5), build()]), NAMES)


def test_other_models_and_wrong_arguments_are_refused():
    base = nf.distributions.DiagGaussian(5)
    for model, message in [
        (nf.ConditionalNormalizingFlow(base, []), "ConditionalNormalizingFlow"),
        (nf.NormalizingFlow(nf.distributions.GaussianMixture(2, 5), []), "GaussianMixture at q0"),
        (model_of([], size=4), "5 names"),
        (model_of([]).state_dict(), "OrderedDict"),
    ]:
        with pytest.raises(InputError, match=message):
            from_normflows(model, NAMES)
    with pytest.raises(InputError, match="inside the bounds"):
        from_normflows(model_of([]), NAMES, lower=[50] * 5)
    base.loc.data[0, 0] = np.nan
    with pytest.raises(InputError, match="not finite"):
        from_normflows(nf.NormalizingFlow(base, []), NAMES)


def test_a_layer_that_was_patched_is_noticed():
    network = MLP([3, 4])
    network.register_forward_hook(lambda module, inputs, output: output + 0.001)
    with pytest.raises(InputError, match="differs by"):
        from_normflows(model_of([flows.AffineCouplingBlock(network)]), NAMES)


def test_a_missing_extra_gives_one_line():
    code = "import sys; sys.modules['normflows'] = None; import nfconstraint.adapters.normflows"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert error.strip().endswith("pip install 'nfconstraint[normflows]'")
