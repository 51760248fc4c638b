"""The surrogate paper's architecture, with the sizes of its Table 5, built on normflows."""

import normflows as nf
import numpy as np
import torch

from nfconstraint.adapters.normflows import Block

COUPLINGS, COUPLING_UNITS = 12, 256
SPLINES, SPLINE_UNITS, BINS, TAIL_BOUND = 12, 512, 9, 6.0
RESIDUAL_BLOCKS = 1  # of two hidden layers


def paper_flow(mean, covariance, nonlinear):
    """Untrained, which costs the same to evaluate. `nonlinear` holds the columns of block A."""
    size, sigma = len(mean), np.sqrt(np.diag(covariance))
    rest = [i for i in range(size) if i not in nonlinear]
    linear = nf.flows.InvertibleAffine(size, use_lu=False)
    factor = np.linalg.cholesky(covariance / np.outer(sigma, sigma))
    linear.W.data = torch.tensor(np.linalg.inv(factor).T).float()

    couplings, moved = [], len(rest) // 2
    for _ in range(COUPLINGS):
        network = nf.nets.MLP([len(rest) - moved, COUPLING_UNITS, 2 * moved], init_zeros=True)
        couplings += [nf.flows.AffineCouplingBlock(network), nf.flows.Permute(len(rest), "swap")]
    splines = [
        nf.flows.AutoregressiveRationalQuadraticSpline(
            len(nonlinear),
            RESIDUAL_BLOCKS,
            SPLINE_UNITS,
            num_context_channels=len(rest),
            num_bins=BINS,
            tail_bound=TAIL_BOUND,
            permute_mask=True,
        )
        for _ in range(SPLINES)
    ]
    units = nf.flows.AffineConstFlow((size,))
    units.s.data, units.t.data = (torch.tensor(v[None]).float() for v in (np.log(sigma), mean))
    layers = [linear, Block(couplings, rest), Block(splines, nonlinear, context=rest), units]
    return nf.NormalizingFlow(nf.distributions.DiagGaussian(size, trainable=False), layers).eval()
