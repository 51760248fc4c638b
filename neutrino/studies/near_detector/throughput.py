"""The paper's table 1: how fast a flow throws, against the size of its autoregressive block."""

import time
import timeit

import numpy as np

from nfconstraint.flow import Flow
from nfconstraint.model import Model
from nfconstraint.training.learning.family import Family
from nfconstraint.training.search.curvature import Peak

PAPER_THROWS_PER_CPU_HOUR = {10: 9.6e5, 20: 2.3e5, 30: 1.2e5, 60: 5.6e4, 100: 2.2e4}
# Weights of zero would let layers be left out, and the time would flatter.
WEIGHT_SCALE = 1e-3


def throws_per_cpu_hour(flow: Flow, count: int) -> float:
    rounds = timeit.repeat(
        lambda: flow.sample(count, seed=0), timer=time.process_time, number=1, repeat=2
    )
    return 3600 * count / min(rounds)


def with_block(flow: Flow, size: int) -> Flow:
    """The model that training would give with `size` non-linear parameters, but not trained."""
    parameters, rng = flow.model.parameters, np.random.default_rng(0)
    peak = Peak(flow.mode, 0.0, flow.covariance, mismatch=0.0)
    family = Family(parameters, [peak], list(range(len(parameters)))[::-1][:size])
    variables = {
        name: value + rng.normal(0, WEIGHT_SCALE, value.shape)
        for name, value in family.initial(rng).items()
    }
    return Flow(Model(parameters, *family.stored(variables), flow.mode, flow.covariance))


def table(flow: Flow, count: int) -> dict[int, float]:
    """Throws in a CPU-hour, for each of the paper's block sizes that `flow` has room for."""
    return {
        size: throws_per_cpu_hour(with_block(flow, size), count)
        for size in PAPER_THROWS_PER_CPU_HOUR
        if size <= len(flow.names)
    }
