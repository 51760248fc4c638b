"""`validate`: its arguments, and what it starts and stops."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from nfconstraint import sampling
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError, needs_extra
from nfconstraint.files import PathLike
from nfconstraint.flow import Flow, as_flow
from nfconstraint.report.calls import open_calls
from nfconstraint.report.chains import MarkovChain
from nfconstraint.report.predictions import Observable, Predictor
from nfconstraint.report.reference import Reference
from nfconstraint.report.result import Report
from nfconstraint.report.study import Study
from nfconstraint.training.chain import Chain
from nfconstraint.training.progress import Display
from nfconstraint.training.target import Source, Target

MIN_CALLS = 200
MOST_SHOWN = 48

Predicting = Observable | Callable[[Floats], Any]


def default_calls(size: int) -> int:
    return max(20_000, 40 * size)


def validate(
    flow: Flow | PathLike,
    likelihood: Source | None = None,
    reference: Chain | MarkovChain | PathLike | Sequence[PathLike] | None = None,
    prediction: Predicting | Sequence[Predicting] = (),
    *,
    parameters: Iterable[str] | None = None,
    max_calls: int | None = None,
    throws: int = 20_000,
    min_ress: float = 0.5,
    workers: Any = None,
    seed: sampling.Seed = 1,
    progress: bool = True,
) -> Report:
    """Compare a model with its likelihood, with a reference chain, or with both.

    Args:
        likelihood: A `Target`, or a function that makes one, as for `train`.
        reference: A chain, or its files. It may have more columns than the model.
        prediction: A function of the parameters, an `Observable`, or several.
        parameters: Those to draw and profile. By default, the worst and the least Gaussian.
        max_calls: The most likelihood calls: 20,000 by default, or 40 for each parameter.
        throws: The most calls of a prediction, for each of flow, reference and Gaussian.
        min_ress: The lowest rESS that passes.
        workers: As for `train`.
    """
    with needs_extra("train"):  # before any call is spent
        import jinja2  # noqa: F401
        import matplotlib  # noqa: F401
    flow, rng = as_flow(flow), sampling.generator(seed)
    if likelihood is None and reference is None:
        raise InputError("give a likelihood, a reference chain or both, to compare the model with")
    if not (isinstance(min_ress, int | float) and 0 <= min_ress < 1):
        raise InputError(f"min_ress must be a fraction from 0 to below 1, not {min_ress!r}")
    budget = default_calls(len(flow.names)) if max_calls is None else max_calls
    budget = sampling.checked_count(budget, "max_calls", least=MIN_CALLS)
    chosen = shown_positions(flow, parameters)
    predictors = checked_predictors(flow, prediction, throws)
    chain = None
    if reference is not None:
        with Display(progress, 0) as display:
            display.stage("Reading the chain")
            chain = Reference.of(_as_chain(reference), flow.model.parameters)
    with ExitStack() as stack:
        calls = None
        if likelihood is not None:
            calls = stack.enter_context(open_calls(flow, likelihood, budget, workers, progress))
        display = calls.display if calls else stack.enter_context(Display(progress, 0))
        return Study(flow, calls, chain, rng, display).run(predictors, min_ress, chosen)


def shown_positions(flow: Flow, names: Iterable[str] | None) -> list[int] | None:
    if names is None:
        return None
    positions = list(dict.fromkeys(flow.model.parameters.positions(names)))
    if not 1 <= len(positions) <= MOST_SHOWN:
        raise InputError(f"a report shows 1 to {MOST_SHOWN} parameters, not {len(positions)}")
    return positions


def checked_predictors(flow: Flow, given: Any, throws: int) -> list[Predictor]:
    throws = sampling.checked_count(throws, "throws", least=100)
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    observables = (one if isinstance(one, Observable) else Observable(one) for one in listed)
    return [Predictor(observable, flow, throws) for observable in observables]


def _as_chain(reference: Any) -> Chain:
    from nfconstraint.training.readers import read_chain

    if isinstance(reference, MarkovChain):
        return reference.as_chain()
    if isinstance(reference, np.ndarray):
        raise InputError("an array has no names: give reference=Chain.from_arrays(points, names)")
    if isinstance(reference, Flow | Target):
        raise InputError(f"the reference must be a chain, not a {type(reference).__name__}")
    return reference if isinstance(reference, Chain) else read_chain(reference)
