"""pocoMC, run from the post-fit Gaussian, and the zuko flow that it trains on its particles."""

import contextlib
import time

import pocomc
import torch
import zuko
from scipy import stats

from peers.density import Density, Fitted
from peers.problem import CHUNK

FLOW = {"transforms": 2, "hidden_features": [32]}
MAX_STEPS = 50  # by default, one iteration can take all the calls
PATIENCE = 10


class SpentError(Exception):
    """pocoMC has no limit on calls, so its likelihood stops it."""


def untrained(size):
    """With its networks' outputs at zero, so that training starts from the post-fit Gaussian."""
    torch.manual_seed(1)
    flow = zuko.flows.RealNVP(size, **FLOW)
    for layer in flow.transform.transforms:
        for weight in layer.hyper[-1].parameters():
            torch.nn.init.zeros_(weight)
    return flow


def fit(problem, calls, seconds):
    deadline, used = time.process_time() + seconds, 0

    def over_prior(z):
        nonlocal used
        if used + len(z) > calls or time.process_time() > deadline:
            raise SpentError
        used += len(z)
        return problem.log_likelihood(z) - stats.norm.logpdf(z).sum(axis=1)

    flow = untrained(problem.size)
    sampler = pocomc.Sampler(
        pocomc.Prior([stats.norm()] * problem.size),
        over_prior,
        vectorize=True,
        flow=flow,
        train_config={"patience": PATIENCE},
        random_state=1,
        n_max_steps=MAX_STEPS,
    )
    with contextlib.suppress(SpentError):
        sampler.run(n_total=calls, n_evidence=0, progress=False)
    out_of_time = time.process_time() > deadline

    # Its flow lags one iteration behind the particles, and follows a tempered L until the end.
    points, shares, *_ = sampler.posterior()
    points, shares = (torch.tensor(part, dtype=torch.float32) for part in (points, shares))
    settings = sampler.train_config | {"batch_size": 256, "validation_split": 0.8}
    sampler.flow.fit(points, shares, **settings)
    return Fitted([weight.detach() for weight in flow.parameters()], used, out_of_time)


def density(problem, weights):
    flow = untrained(problem.size).requires_grad_(False)
    for blank, weight in zip(flow.parameters(), weights, strict=True):
        blank.copy_(torch.as_tensor(weight))
    best_fit, factor, inverse, log_det = map(torch.tensor, problem.whitening())
    whitened = flow()

    def traced(function):
        return torch.jit.trace(function, best_fit.expand(CHUNK, -1).clone(), check_trace=False)

    log_prob = traced(lambda x: whitened.log_prob((x - best_fit) @ inverse.T) - log_det)
    from_base = traced(lambda z: best_fit + whitened.transform.inv(z) @ factor.T)

    def value_and_gradient(x):
        x = torch.tensor(x[None], dtype=torch.float32, requires_grad=True)
        value = log_prob(x)[0]
        return value.item(), torch.autograd.grad(value, x)[0][0].numpy()

    def batch(x):
        return log_prob(torch.as_tensor(x, dtype=torch.float32)).numpy()

    def draws(seed):
        torch.manual_seed(seed)
        return from_base(torch.randn(CHUNK, problem.size)).numpy()

    return Density(lambda x: batch(x[None])[0], value_and_gradient, batch, draws)
