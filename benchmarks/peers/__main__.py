"""Other libraries on the same yardsticks, from benchmarks/: python -m peers FOLDER [YARDSTICK ...]

FOLDER keeps every model, chain and score, so a second run only repeats the timing. Our models are
trained unless it holds them, under the names that `fidelity.py --keep` gives. Run it on one core,
in an environment with peers/requirements.txt: OMP_NUM_THREADS=1 taskset -c 0 python -m peers ...
"""

import argparse
import contextlib
import json
import signal
import sys
import time
from pathlib import Path

import jax
import numpy as np
from fidelity import ROWS
from yardsticks import yardstick

from peers import flowjax_chain, flowjax_variational, margarine_chain, ours, pocomc_sampler, tables
from peers.problem import Problem

YARDSTICKS = {"standard": "standard-40k", "atlas": "atlas"}
PEERS = {
    "flowjax, on a chain": flowjax_chain,
    "margarine, on a chain": margarine_chain,
    "pocoMC": pocomc_sampler,
}
GRADIENT_PEERS = {"flowjax, variational": flowjax_variational}
LONGER = 10


@contextlib.contextmanager
def step(name, seconds):
    """Keeps the libraries' messages out of the tables. SIGPROF ends a step that runs away."""
    began = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, 3 * seconds)
    with contextlib.redirect_stdout(sys.stderr):
        yield
        print(f"{name}: {time.process_time() - began:.0f} s of CPU")
    signal.setitimer(signal.ITIMER_PROF, 0)


def scored(problem, name, density, calls):
    path = problem.folder / f"{name}.json"
    if not path.exists():
        path.write_text(json.dumps(problem.score(density)))
    return json.loads(path.read_text()) | {"calls": calls, "out_of_time": False}


def run_peer(problem, peer, calls, seconds):
    """Its figures and its density."""
    name = f"{peer.__name__}-{calls}"
    path = problem.folder / f"{name}.npz"
    if not path.exists():
        with step(name, seconds):
            fitted = peer.fit(problem, calls, seconds)
        np.savez(path, *fitted.weights, calls=fitted.calls, out_of_time=fitted.out_of_time)
    with np.load(path) as kept:
        density = peer.density(problem, [kept[key] for key in kept if key.startswith("arr_")])
        run = scored(problem, name, density, int(kept["calls"]))
        return run | {"out_of_time": bool(kept["out_of_time"])}, density


def compare(name, folder, seconds):
    row = ROWS[YARDSTICKS[name]]
    case = yardstick(name, gradients=row.gradients)
    with step("nfconstraint", seconds):
        flow = ours.trained(folder / f"{YARDSTICKS[name]}-1.nfm", case.target, row.calls)
    given = case.target.covariance is not None
    fit = (case.target.best_fit, case.target.covariance) if given else (flow.mode, flow.covariance)
    problem = Problem(case, fit[0], np.linalg.cholesky(fit[1]), folder / name)
    problem.folder.mkdir(exist_ok=True)

    flows = {"nfconstraint": flow}
    if row.gradients:
        path, target = problem.folder / "values-only.nfm", ours.without_gradients(problem)
        with step("nfconstraint, no gradients", seconds):
            flows["nfconstraint, no gradients"] = ours.trained(path, target, row.calls)
    our_runs = {
        label: scored(problem, label, ours.directly(model), model.provenance["calls"])
        for label, model in flows.items()
    }

    peer_runs, densities = {}, {}
    with jax.enable_x64(False):  # the peers' default
        gaussian = ours.gaussian(problem)
        for label, peer in (PEERS | (GRADIENT_PEERS if row.gradients else {})).items():
            equal, densities[label] = run_peer(problem, peer, row.calls, seconds)
            peer_runs[label] = equal, run_peer(problem, peer, LONGER * row.calls, seconds)[0]

    print(f"\n## {name}")
    gaussian_run = scored(problem, "gaussian", gaussian, 0)
    tables.fidelity(our_runs, peer_runs, gaussian_run)
    interfaces = {
        "`NFConstraint` and `Flow`": ours.directly(flow),
        "JAX adapter": ours.through_jax(flow, np.float64),
    }
    others = {"JAX adapter, float32": ours.through_jax(flow, np.float32), "Gaussian": gaussian}
    ress = dict.fromkeys(interfaces | others, our_runs["nfconstraint"]["ress"])
    ress |= {label: equal["ress"] for label, (equal, _) in peer_runs.items()}
    ress["Gaussian"] = gaussian_run["ress"]
    tables.speed(interfaces, densities, others, ours.directly(flow).draws(0), ress)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("yardsticks", nargs="*", default=list(YARDSTICKS), help="standard, atlas")
    parser.add_argument("--seconds", type=float, default=150, help="of CPU, for each peer's fit")
    options = parser.parse_args()
    if unknown := set(options.yardsticks) - set(YARDSTICKS):
        parser.error(f"no such yardstick: {', '.join(unknown)}")
    options.folder.mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_enable_x64", True)
    for chosen in options.yardsticks:
        compare(chosen, options.folder, options.seconds)
