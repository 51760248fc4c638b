"""Our speed beside the paper's architecture, and beside the Gaussian that a user would keep."""

import contextlib
import time

import jax
import numpy as np
import pyhf
import torch
from iminuit import Minuit
from iminuit.cost import NormalConstraint
from paper_normflows import paper_flow

import nfconstraint
from nfconstraint.adapters import jax as jax_adapter
from nfconstraint.neutrino.studies.near_detector.throughput import with_block
from speed import downstream, models
from speed.timing import (
    at_new_points,
    duration,
    figure,
    once,
    print_header,
    print_row,
    python,
    race,
)

DRAWS = 50_000
BLOCKS = (10, 20, 30, 60, 100)
# A fit with NormalConstraint is stopped once it has taken this many times as long as ours.
PATIENCE = 5


def faster(what, ours, theirs):
    print_row(what, duration(ours), duration(theirs), figure(theirs / ours))


def slower(what, ours, theirs):
    print_row(what, duration(ours), duration(theirs), f"{ours / theirs:.2f}")


def paper_model(flow, nonlinear=10):
    return paper_flow(flow.mode, flow.covariance, range(nonlinear)).requires_grad_(False)


def draws(flow):
    paper, sampler, key = paper_model(flow), jax_adapter.sampler(flow), jax.random.key(0)
    rng, factor = np.random.default_rng(0), np.linalg.cholesky(flow.covariance).T
    single = jax_adapter.sampler(flow, float32=True)
    contenders = {
        "`flow.sample`": lambda: flow.sample(DRAWS, seed=0),
        "JAX sampler": lambda: sampler(key, DRAWS).block_until_ready(),
        "JAX sampler in float32": lambda: single(key, DRAWS).block_until_ready(),
        "a plain NumPy Gaussian": lambda: (
            flow.mode + rng.standard_normal((DRAWS, len(factor))) @ factor
        ),
    }
    theirs, *times = race(lambda: paper.sample(500), *contenders.values())
    for name, seconds in zip(contenders, times, strict=True):
        faster(f"A draw, {name}", seconds / DRAWS, theirs / 500)


def draws_by_block(flow):
    for nonlinear in BLOCKS:
        paper, ours = paper_model(flow, nonlinear), with_block(flow, nonlinear)
        count = 5000 // max(nonlinear, 25)
        (seconds,) = race(lambda ours=ours: ours.sample(DRAWS, seed=0))
        theirs = once(lambda paper=paper, count=count: paper.sample(count))
        faster(f"A draw with {nonlinear} non-linear parameters", seconds / DRAWS, theirs / count)


def gradients(flow):
    paper, points = paper_model(flow), flow.sample(2, seed=0)
    constraint = nfconstraint.NFConstraint(flow)
    compiled = jax.jit(jax.value_and_grad(jax_adapter.log_prob(flow)))

    def on_normflows(point):
        x = torch.tensor(point[None], dtype=torch.float32, requires_grad=True)
        return torch.autograd.grad(paper.log_prob(x)[0], x)

    theirs, ours, on_jax = race(
        at_new_points(on_normflows, points),
        at_new_points(lambda x: (constraint(x), constraint.grad(x)), points),
        at_new_points(lambda x: jax.block_until_ready(compiled(x)), [*jax.numpy.asarray(points)]),
    )
    faster("A value and its gradient, `NFConstraint`", ours, theirs)
    faster("A value and its gradient, JAX", on_jax, theirs)


def normal_constraint(flow):
    return NormalConstraint(flow.names, flow.mode, (flow.covariance + flow.covariance.T) / 2)


def one_value(flow):
    points = flow.sample(2, seed=0).tolist()
    costs = nfconstraint.NFConstraint(flow), normal_constraint(flow)
    times = race(*(at_new_points(lambda x, cost=cost: cost(*x), points) for cost in costs))
    slower(f"One value, {len(flow.names)} parameters", *times)


def iminuit_fit(path):
    flow = nfconstraint.load(path)
    far, normal, deadline = downstream.far_detector(flow), normal_constraint(flow), np.inf

    def with_flow():
        assert nfconstraint.NFConstraint(flow).minuit(far, theta=0.4).migrad().hesse().valid

    def impatient(*values):
        if time.process_time() > deadline:
            raise TimeoutError
        return whole(*values)

    def with_gaussian():
        fit = Minuit(impatient, 0.4, *flow.mode[order], name=names)
        fit.errors[list(flow.names)] = np.sqrt(np.diag(flow.covariance))
        with contextlib.suppress(TimeoutError):
            fit.migrad().hesse()

    whole = far + normal
    names = list(whole._parameters)
    order = [flow.names.index(name) for name in names[1:]]
    first, ours = once(with_flow), once(with_flow)
    deadline = time.process_time() + PATIENCE * first
    theirs = once(with_gaussian)
    stopped = ", the Gaussian's stopped early" if time.process_time() > deadline else ""
    slower(f"MIGRAD and HESSE, {len(flow.names)} parameters{stopped}", ours, theirs)
    slower("The same for the first time, with compiling", first, theirs)


def pyhf_fit(path):
    flow = nfconstraint.load(path)

    def fitting(workspace):
        model = workspace.model()
        return lambda: pyhf.infer.mle.fit(workspace.data(model), model)

    for backend in ("numpy", "jax"):
        for optimiser in ("scipy", "minuit"):
            pyhf.set_backend(backend, optimiser)
            times = race(*(fitting(downstream.workspace(flow, file)) for file in (path, None)))
            slower(f"A pyhf fit, {backend} with {optimiser}", *times)
    pyhf.set_backend("numpy", "scipy")


def start_up(path):
    programs = (
        f"import nfconstraint; nfconstraint.load({str(path)!r}).sample(1)",
        "import scipy.special",
    )
    rounds = [[python("-c", program)[0] for program in programs] for _ in range(7)]
    slower(
        "Start Python, load and draw; against importing `scipy.special`", *np.min(rounds, axis=0)
    )


def against_paper(folder, _):
    torch.set_num_threads(1)
    flow = nfconstraint.load(models.trained(folder, 110))
    print_header("", "Ours", "The paper's", "Times as fast")
    draws(flow)
    draws_by_block(flow)
    gradients(flow)


def against_gaussian(folder, sizes):
    paths = [models.trained(folder, size) for size in sizes]
    print_header("", "Flow", "Gaussian", "Ratio")
    for path in paths:
        one_value(nfconstraint.load(path))
    for path in paths:
        iminuit_fit(path)
    pyhf_fit(standard := models.trained(folder, 110))
    start_up(standard)
