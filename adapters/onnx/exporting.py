"""What the three files hold, and the check that they pass before they are written."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime

from nfconstraint.adapters.onnx.tracing import trace
from nfconstraint.arrays import Array, Floats
from nfconstraint.compiling import RARELY_CALLED, jit
from nfconstraint.density import Density
from nfconstraint.errors import InputError, NFConstraintError
from nfconstraint.files import PathLike, atomic_path, check_destination
from nfconstraint.flow import Flow, as_flow

TOLERANCE = 1e-9
CHECK_POINTS = 64
LEAST_SHARE_INSIDE = 1e-3


def export(source: Flow | PathLike, path: PathLike, *, sampler: bool = True) -> dict[str, Path]:
    """Write the density to `path`, and the gradient and the sampler beside it.

    `nd.onnx` comes with `nd.gradient.onnx` and `nd.sampler.onnx`. All three are run and compared
    with the flow before any is written. Returns the path of each.
    """
    flow, path = as_flow(source), Path(path).expanduser()
    if path.suffix != ".onnx":
        raise InputError(f"cannot write {path}: the name must end in .onnx")
    paths = {part: path.with_suffix(f".{part}.onnx") for part in ("gradient", "sampler")}
    paths = {"density": path} | paths
    for destination in paths.values():
        check_destination(destination)
    if not sampler and (stale := paths.pop("sampler")).exists():
        raise InputError(f"remove {stale} first: it would not belong to the new files")
    if sampler and _share_inside(flow) < LEAST_SHARE_INSIDE:
        raise InputError(
            f"only {_share_inside(flow):.1e} of this model's ONNX throws would be inside its "
            "bounds: export it without the sampler, and draw its throws with `nfconstraint throw`"
        )
    contents = _serialise(flow, paths)
    _check(flow, contents)
    with ExitStack() as files:
        for part, destination in paths.items():
            files.enter_context(atomic_path(destination)).write_bytes(contents[part])
    return paths


def _serialise(flow: Flow, parts: Iterable[str]) -> dict[str, bytes]:
    contains, width = flow.model.parameters.contains, len(flow.names)

    def smooth(x: Array) -> Array:
        return _on_jax(flow).log_prob(x[None])[0]

    def bounded(x: Array, value: Array, **others: Array) -> dict[str, Array]:
        valid = contains(x) & (jnp.abs(value) < jnp.inf)
        # A NaN in the caller's fit must not pass for a point outside the bounds.
        zero = jnp.sum(jnp.where(x == x, 0.0, jnp.nan))
        kept = {name: jnp.where(valid, array, zero) for name, array in others.items()}
        return kept | {"log_prob": jnp.where(valid, value, zero - jnp.inf)}

    def with_gradient(x: Array) -> dict[str, Array]:
        value, gradient = jax.value_and_grad(smooth)(x)
        return bounded(x, value, gradient=gradient)

    def sampler(base: Array) -> dict[str, Array]:
        x = _on_jax(flow).from_base(base[None])[0]
        inside = contains(x) & (jnp.abs(base) < jnp.inf).all()
        return {"x": jnp.where(inside, x, jnp.nan), "inside": inside}

    functions: dict[str, tuple[Callable[[Array], dict[str, Array]], str]] = {
        "density": (lambda x: bounded(x, smooth(x)), "x"),
        "gradient": (with_gradient, "x"),
        "sampler": (sampler, "base"),
    }
    return {part: trace(*functions[part], width).serialise(part, _metadata(flow)) for part in parts}


def _share_inside(flow: Flow) -> float:
    return math.exp(flow.model.architecture.log_mass)


def _on_jax(flow: Flow) -> Density:
    return flow.model.density.converted(jnp.asarray)


def _metadata(flow: Flow) -> dict[str, str]:
    """One value to a line, which C++ reads without a parser. No name holds a line break."""

    def lines(values: Iterable[float]) -> str:
        return "\n".join(repr(float(value)) for value in values)

    return {
        "names": "\n".join(flow.names),
        "lower": lines(flow.lower),
        "upper": lines(flow.upper),
        "period": lines(flow.model.parameters.period),
        "mode": lines(flow.mode),
        "sigma": lines(np.sqrt(np.diag(flow.covariance))),
        "log_prob_at_mode": lines([flow.log_prob(flow.mode)]),
        "share_inside": lines([_share_inside(flow)]),
    }


def _check(flow: Flow, contents: dict[str, bytes]) -> None:
    """Refuse files that onnxruntime evaluates differently from the flow."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1

    def compare(part: str, output: str, given: Floats, expected: Floats, unit: Array) -> None:
        session = onnxruntime.InferenceSession(contents[part], options, ["CPUExecutionProvider"])
        (found,) = session.run([output], {session.get_inputs()[0].name: given})
        if not np.allclose(found / unit, expected / unit, TOLERANCE, TOLERANCE, equal_nan=True):
            raise NFConstraintError(
                f"nothing was written: under onnxruntime {onnxruntime.__version__}, the exported "
                f"{part} differs from the model by more than {TOLERANCE:g}"
            )

    sigma = np.sqrt(np.diag(flow.covariance))
    if "sampler" in contents:
        base = np.random.default_rng(0).standard_normal((CHECK_POINTS, len(sigma)))
        draws = flow.model.density.from_base(base)
        inside = flow.model.parameters.contains(draws)[:, None]
        compare("sampler", "x", base, np.where(inside, draws, np.nan), sigma)
    points = np.vstack([flow.mode, flow.sample(CHECK_POINTS, seed=0)])
    compare("density", "log_prob", points, flow.log_prob(points), 1.0)
    if not flow.model.architecture.smooth:  # on a kink, rounding decides which side's slope is seen
        points = points[1:]
    with jax.enable_x64():
        gradient = np.asarray(
            jit(jax.grad(lambda x: _on_jax(flow).log_prob(x).sum()), RARELY_CALLED)(points)
        )
    # Strong correlations make the gradient, and so its rounding, much larger than 1/σ.
    compare("gradient", "gradient", points, gradient, 1 / sigma + gradient.std(axis=0))
