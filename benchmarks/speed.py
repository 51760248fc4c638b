"""Draws, and value with gradient, beside the paper's architecture: python speed.py MODEL.nfm

Times are CPU times, each the best of several rounds in which all contenders take turns. Run it on
one core: OMP_NUM_THREADS=1 taskset -c 0 python speed.py MODEL.nfm

The paper's model runs as its authors run it, in eager float32 torch, and its gradient is taken for
the point alone. Everything else is float64.
"""

import sys
import time
import timeit

import jax
import numpy as np
import torch
from paper_normflows import paper_flow

import nfconstraint
from nfconstraint.adapters import jax as jax_adapter

ROUNDS = 5
PAPER_NONLINEAR = 10
PAPER = "the paper's architecture on normflows"


def draw_contenders(flow, paper):
    """name: (function, draws in one call, calls in one round)"""
    rng, factor = np.random.default_rng(0), np.linalg.cholesky(flow.covariance).T
    sampler, key, count = jax_adapter.sampler(flow), jax.random.key(0), 50_000

    def gaussian():
        return flow.mode + rng.standard_normal((count, len(factor))) @ factor

    return {
        PAPER: (lambda: paper.sample(1000), 1000, 1),
        "flow.sample": (lambda: flow.sample(count, seed=0), count, 1),
        "JAX adapter": (lambda: sampler(key, count).block_until_ready(), count, 1),
        "NumPy Gaussian": (gaussian, count, 1),
    }


def gradient_contenders(flow, paper):
    point, precision = flow.sample(1, seed=0)[0], np.linalg.inv(flow.covariance)
    constraint, on_device = nfconstraint.NFConstraint(flow), jax.numpy.asarray(point)
    compiled = jax.jit(jax.value_and_grad(jax_adapter.log_prob(flow)))

    def on_normflows():
        x = torch.tensor(point[None], dtype=torch.float32, requires_grad=True)
        value = paper.log_prob(x)[0]
        return value, torch.autograd.grad(value, x)

    def gaussian():
        slope = precision @ (offset := point - flow.mode)
        return offset @ slope, 2 * slope

    return {
        PAPER: (on_normflows, 1, 10),
        "NFConstraint, then its grad": (
            lambda: (constraint(point), constraint.grad(point)),
            1,
            500,
        ),
        "JAX adapter": (lambda: jax.block_until_ready(compiled(on_device)), 1, 500),
        "NumPy Gaussian": (gaussian, 1, 5000),
    }


def race(title, contenders):
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(1 + ROUNDS):  # the first one compiles
        for name, (function, items, calls) in contenders.items():
            seconds = timeit.timeit(function, timer=time.process_time, number=calls)
            best[name] = min(best[name], seconds / calls / items)
    print(f"\n| {title} | µs each | A second | Times faster |\n| --- | --- | --- | --- |")
    for name, each in best.items():
        print(f"| {name} | {each * 1e6:,.1f} | {1 / each:,.0f} | {best[PAPER] / each:,.0f} |")


def main(path):
    jax.config.update("jax_enable_x64", True)
    torch.set_num_threads(1)
    flow = nfconstraint.load(path)
    paper = paper_flow(flow.mode, flow.covariance, range(PAPER_NONLINEAR)).requires_grad_(False)
    ours = sum(weight.size for weight in flow.model.weights.values())
    theirs = sum(weight.numel() for weight in paper.parameters())
    print(f"{len(flow.names)} parameters; {ours:,} weights against the paper's {theirs:,}")
    race("Draws", draw_contenders(flow, paper))
    race("Value and gradient", gradient_contenders(flow, paper))


if __name__ == "__main__":
    main(sys.argv[1])
