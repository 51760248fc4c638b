"""Everything that users call, at three sizes, beside the same call on the post-fit Gaussian."""

import tempfile
from functools import partial
from pathlib import Path

import jax
import onnxruntime
import pyhf

import nfconstraint
from nfconstraint.adapters import jax as jax_adapter
from nfconstraint.adapters import onnx
from nfconstraint.adapters.evaluator import evaluator
from nfconstraint.adapters.throws import write_throws
from nfconstraint.training import read_chain
from speed import downstream, models
from speed.timing import at_new_points, duration, figure, once, print_header, print_row, race

# A batch holds a million points, or as many as make this many numbers.
MOST_VALUES = 2 * 10**7
FILE_VALUES = 2 * 10**6


class Case:
    """Each method prepares a call, and gives it with the number of items that it handles."""

    def __init__(self, path, scratch):
        self.path, self.scratch, self.flow = path, scratch, nfconstraint.load(path)
        self.size, self.points = len(self.flow.names), self.flow.sample(2, seed=0)

    def _rows(self, wanted):
        return min(wanted, MOST_VALUES // self.size)

    def load(self):
        return partial(nfconstraint.load, self.path), 1

    def log_prob(self, rows):
        points = self.flow.sample(self._rows(rows), seed=0)
        return partial(self.flow.log_prob, points), len(points)

    def sample(self, rows):
        return partial(self.flow.sample, self._rows(rows), seed=0), self._rows(rows)

    def gradient(self):
        constraint = nfconstraint.NFConstraint(self.flow)
        return at_new_points(lambda x: (constraint(x), constraint.grad(x)), self.points), 1

    def hessian(self):
        return at_new_points(evaluator(self.flow).hessian, self.points), 1

    def on_jax(self, rows):
        density = jax_adapter.log_prob(self.flow)
        points = jax.numpy.asarray(self.flow.sample(self._rows(rows), seed=0))
        return lambda: density(points).block_until_ready(), len(points)

    def marginal(self):
        return partial(self.flow.marginal, self.flow.names[-4:]), 1

    def iminuit(self):
        far, constraint = downstream.far_detector(self.flow), nfconstraint.NFConstraint(self.flow)
        return lambda: constraint.minuit(far, theta=0.4).migrad(), 1

    def pyhf(self, infer):
        workspace = downstream.workspace(self.flow, self.path)
        model = workspace.model()
        return partial(infer, workspace.data(model), model), 1

    def nuts(self):
        return downstream.nuts_step(self.flow), 1

    def write(self, suffix):
        path, rows = self.scratch / f"throws.{suffix}", FILE_VALUES // self.size
        return partial(write_throws, self.flow, path, rows, seed=0), rows

    def read(self, suffix):
        path = self.scratch / f"throws.{suffix}"

        def one_pass():
            chain = read_chain(path)
            return [len(piece.points) for run in chain.runs for piece in chain.pieces(run)]

        return one_pass, FILE_VALUES // self.size

    def export(self):
        return partial(onnx.export, self.flow, self.scratch / "model.onnx"), 1

    def on_onnx(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.scratch / "model.gradient.onnx", options)
        return partial(session.run, None, {"x": self.points[:1]}), 1


FORMATS = ("csv", "npz", "root")
ROWS = {
    "`load`": Case.load,
    "`log_prob` of one point": partial(Case.log_prob, rows=1),
    "A point of 1,000": partial(Case.log_prob, rows=1000),
    "A point of a large batch": partial(Case.log_prob, rows=10**6),
    "The same in JAX": partial(Case.on_jax, rows=10**6),
    "`sample` of one throw": partial(Case.sample, rows=1),
    "A throw of 1,000": partial(Case.sample, rows=1000),
    "A throw of a large batch": partial(Case.sample, rows=10**6),
    "`NFConstraint` with its gradient": Case.gradient,
    "Its Hessian": Case.hessian,
    "MIGRAD": Case.iminuit,
    "A pyhf fit, NumPy": partial(Case.pyhf, infer=pyhf.infer.mle.fit),
    "CLs, NumPy": partial(Case.pyhf, infer=partial(pyhf.infer.hypotest, 1.0)),
    "A NUTS step": Case.nuts,
    "`marginal` of four dials": Case.marginal,
    **{f"A throw to {kind.upper()}": partial(Case.write, suffix=kind) for kind in FORMATS},
    **{f"A row from {kind.upper()}": partial(Case.read, suffix=kind) for kind in FORMATS},
    "ONNX export": Case.export,
    "ONNX value with its gradient": Case.on_onnx,
}


def cell(prepare, cases):
    (ours, items), (gaussian, _) = map(prepare, cases)
    first = once(ours)
    best = race(ours, gaussian) if first < 10 else (first, once(gaussian))
    waited = f"; first {duration(first)}" if first > 1.5 * best[0] + 0.5 else ""
    return f"{duration(best[0] / items)} ({figure(best[0] / best[1])}×{waited})"


def interfaces(folder, sizes):
    print_header("", *(f"{size} parameters" for size in sizes))
    with tempfile.TemporaryDirectory() as scratch:
        pairs = []
        for size in sizes:
            flow_folder, gaussian_folder = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
            case = Case(models.trained(folder, size), flow_folder)
            case.flow.gaussian().save(path := gaussian_folder / "gaussian.nfm")
            pairs.append((case, Case(path, gaussian_folder)))
        for name, prepare in ROWS.items():
            print_row(name, *(cell(prepare, cases) for cases in pairs))
