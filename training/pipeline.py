"""`train` and `refit`: their arguments, what they start and stop, and the verdict."""

import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

from nfconstraint.devices import find_device
from nfconstraint.errors import InputError, NFConstraintError, TrainingError
from nfconstraint.files import PathLike
from nfconstraint.flow import Flow
from nfconstraint.sampling import checked_count
from nfconstraint.training.calling.faults import MAX_FAILED_MASS, FailedPointsError
from nfconstraint.training.calling.pools import open_pool
from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.learning.hybrid import Hybrid
from nfconstraint.training.method import Method
from nfconstraint.training.progress import Display
from nfconstraint.training.records.manifest import Settings
from nfconstraint.training.records.resuming import check_same_likelihood, nan_was_mended
from nfconstraint.training.records.run_folder import MANIFEST, open_folder
from nfconstraint.training.run import Run
from nfconstraint.training.target import Source, Target
from nfconstraint.training.validation import complaint

MIN_CALLS = 1000


def train(
    target: Source,
    *,
    max_calls: int | None = None,
    workers: Any = None,
    seed: int | None = None,
    run_dir: PathLike | None = None,
    min_ress: float = 0.5,
    architecture: str | Hybrid = "smooth",
    loss: str = "regression",
    first_data: Any = None,
    call_timeout: float | None = None,
    load_timeout: float = 3600.0,
    device: Any = None,
    progress: bool = True,
) -> Flow:
    """Learn `target`'s likelihood, and validate the model on fresh draws.

    Args:
        target: A `Target`, or a function that makes one. Each worker runs that function once.
        max_calls: The most likelihood calls to make, all stages included. Training stops earlier
            if it no longer improves. The default is 50,000, and more for a large problem.
        workers: How many processes call the likelihood; by default, one for each spare core.
            With 0 it runs in this process, and the result then depends on the seed alone. For a
            Dask cluster, a `distributed.Client` or the scheduler's address.
        run_dir: A folder that keeps every evaluation. The same call goes on from it, and a
            larger `max_calls` extends it. Its `max_calls` and `seed` hold unless given again.
        min_ress: The lowest rESS to accept. With 0, any model is returned.
        architecture: "smooth", or "paper" for the surrogate paper's splines and couplings; a
            `Hybrid` sets their sizes.
        loss: "regression" on ln L, or the paper's "symmetric_kl".
        first_data: What to train on first: a number of throws from the post-fit Gaussian, or an
            existing chain or its points.
        call_timeout: The seconds after which a call counts as hung, and its worker is replaced.
            By default, 30 times the longest call so far, and at least 30 s.
        load_timeout: The same for a worker's start.
        device: "cpu", "gpu", "gpu:N" or a `jax.Device`. By default, a GPU if JAX has one.
        progress: Whether to show progress on standard error.

    Raises:
        TrainingError: If the likelihood cannot be learned or the model is poor. A poor model is
            the error's `flow`.
    """
    if not (isinstance(target, Target) or callable(target)):
        raise InputError(
            f"train takes a Target or a function that makes one, not {type(target).__name__}"
        )
    _check_min_ress(min_ress)
    _check_seconds(load_timeout, "load_timeout")
    if call_timeout is not None:
        _check_seconds(call_timeout, "call_timeout")
        if workers == 0:
            raise InputError("call_timeout needs workers: a call in this process cannot be stopped")
    chosen = _chosen(max_calls, seed)
    device = find_device(device)
    with (
        _stopping_on_sigterm(),
        open_folder(run_dir) as folder,
        open_pool(target, workers, load_timeout) as (target, pool),
    ):
        method = Method(target.parameters, architecture, loss, first_data)
        chosen["method"] = method.description
        defaults = {"max_calls": default_budget(target), "seed": secrets.randbits(32)}
        earlier = folder.manifest.settings.model_dump() if folder.manifest else {}
        settings = Settings.model_validate(defaults | earlier | chosen)
        with Display(progress, settings.max_calls) as display:
            calls = Workers(
                target.likelihood, pool, settings.max_calls, display.calls, call_timeout
            )
            if folder.manifest:
                display.stage("Comparing the likelihood with the run's")
                check_same_likelihood(folder, folder.manifest, calls.dispatcher)
                if nan_was_mended(folder, calls.dispatcher):
                    rows = sum(map(len, folder.rows()))
                    settings = settings.model_copy(update={"nan_mended_at": rows})
            with _mentioning_failures(calls):
                flow = Run(folder, calls, settings, method, device, display).complete(target)
    return _accepted(flow, min_ress, run_dir)


def refit(
    run_dir: PathLike,
    *,
    seed: int | None = None,
    min_ress: float = 0.5,
    architecture: str | Hybrid = "smooth",
    loss: str = "regression",
    device: Any = None,
    progress: bool = True,
) -> Flow:
    """Fit another model to a finished run's evaluations. The likelihood is not needed.

    It is validated on the run's validation draws, to which no model is ever fitted. The arguments
    are those of `train`.
    """
    _check_min_ress(min_ress)
    chosen, device = _chosen(None, seed), find_device(device)
    if not (Path(run_dir).expanduser() / MANIFEST).is_file():
        raise InputError(f"{run_dir} is not a run folder: it has no {MANIFEST}")
    with _stopping_on_sigterm(), open_folder(run_dir) as folder, Display(progress, 0) as display:
        assert folder.manifest
        likelihood = folder.manifest.likelihood()
        method = Method(likelihood.parameters, architecture, loss)
        chosen["method"] = method.description
        if folder.manifest.finished_budget and not folder.result():
            # An extension that is under way must not pass for finished, or it could never go on.
            chosen["max_calls"] = folder.manifest.finished_budget
        settings = Settings.model_validate(folder.manifest.settings.model_dump() | chosen)
        calls = Workers(likelihood, None, settings.max_calls, display.calls)
        flow = Run(folder, calls, settings, method, device, display).complete(None)
    return _accepted(flow, min_ress, run_dir)


def default_budget(target: Target) -> int:
    size = len(target.names)
    if target.likelihood.has_gradient:
        return 50_000
    fit = 0 if target.covariance is not None or size <= 30 else 4 * size**2
    return max(50_000, 400 * size) + fit


def _chosen(max_calls: int | None, seed: int | None) -> dict[str, Any]:
    """The settings that the user gave."""
    chosen = {}
    if max_calls is not None:
        chosen["max_calls"] = checked_count(max_calls, "max_calls", least=MIN_CALLS)
    if seed is not None:
        chosen["seed"] = checked_count(seed, "seed")
    return chosen


def _check_min_ress(min_ress: float) -> None:
    if not (isinstance(min_ress, Real) and 0 <= min_ress < 1):
        raise InputError(f"min_ress must be a fraction from 0 to below 1, not {min_ress!r}")


def _check_seconds(seconds: float, what: str) -> None:
    if not (isinstance(seconds, Real) and seconds > 0):
        raise InputError(f"{what} must be a positive number of seconds, not {seconds!r}")


def _accepted(flow: Flow, min_ress: float, run_dir: PathLike | None) -> Flow:
    assert flow.validation is not None
    reason, provenance = complaint(flow.validation, min_ress), flow.provenance
    if min_ress and (mass := provenance.get("failures", {}).get("mass", 0)) > MAX_FAILED_MASS:
        reason = f"the likelihood fails at {mass:.0%} of its draws"
    if reason is None:
        return flow
    kept = f"The calls are kept in {run_dir}" if run_dir else "With run_dir, calls are kept"
    raise TrainingError(
        f"the model is not good enough after {provenance['calls']:,} calls: {reason}. Try a larger "
        "max_calls, a gradient, bounds where the likelihood ends, or a start in each peak. "
        f"{kept}, and a larger max_calls adds to them",
        flow,
    )


@contextmanager
def _mentioning_failures(workers: Workers) -> Iterator[None]:
    """Failed points can be the real cause of another error, such as a best fit not found."""
    try:
        yield
    except NFConstraintError as error:
        if not isinstance(error, FailedPointsError) and (summary := workers.faults.summary()):
            error.args = (f"{error}. {summary}",)
        raise


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Unwind as Ctrl-C does, unless the program has a handler of its own."""
    ours = threading.current_thread() is threading.main_thread()
    if ours := ours and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
