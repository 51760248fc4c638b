"""A prediction's values under the flow, the reference and the post-fit Gaussian."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from nfconstraint.adapters.prediction import checked_bins
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError, NFConstraintError
from nfconstraint.flow import Flow
from nfconstraint.parameters import as_floats
from nfconstraint.report.comparison import MEAN, WIDTH
from nfconstraint.report.judging import judge
from nfconstraint.report.sample import Sample, width_difference
from nfconstraint.report.statistics import Means, Pair, Widths
from nfconstraint.report.verdict import Check, Evidence
from nfconstraint.sampling import BLOCK_ROWS
from nfconstraint.training.progress import Display
from nfconstraint.training.samples.autocorrelation import effective_size

MAX_BINS, MAX_VALUES = 2000, 50_000_000


@dataclass(frozen=True, eq=False)
class Observable:
    """A prediction function, as `predict` takes it, and how to label its figures."""

    function: Callable[[Floats], ArrayLike]
    parameters: Sequence[str] | None = None
    """Those that the function takes, in its order. By default, all the model's."""
    vectorized: bool = False
    title: str = "Prediction"
    edges: ArrayLike | None = None
    x_label: str = "Bin"
    y_label: str = "Prediction"


class Predictor:
    """An `Observable` that has been tried at the best fit, before any likelihood call is spent."""

    def __init__(self, observable: Observable, flow: Flow, throws: int) -> None:
        if not callable(observable.function):
            kind = type(observable.function).__name__
            raise InputError(f"a prediction must be a function or an Observable, not {kind}")
        self.observable, self._throws = observable, throws
        self._parameters = flow.model.parameters
        wanted = flow.names if observable.parameters is None else observable.parameters
        self._positions, self._shape = self._parameters.positions(wanted), None
        self._shape = self._at(flow.mode[None], "the best fit").shape[1:]
        bins = int(np.prod(self._shape))
        if not 1 <= bins <= MAX_BINS:
            raise InputError(f"a report's prediction has 1 to {MAX_BINS:,} bins, not {bins:,}")
        if throws > (most := MAX_VALUES // bins):
            raise InputError(f"a prediction of that size takes at most {most:,} throws")
        given = np.arange(bins + 1) - 0.5 if observable.edges is None else observable.edges
        self.edges = edges = as_floats(given, "the edges")
        if edges.shape != (bins + 1,) or np.isinf(edges).any() or np.diff(edges).min() <= 0:
            raise InputError(f"the prediction needs {bins + 1} rising edges, all finite")

    def bands(
        self, flow: Flow, gaussian: Flow, rng: np.random.Generator, display: Display
    ) -> "Bands":
        """The flow's and the Gaussian's. The reference is added once it is known."""

        def thrown(model: Flow, label: str) -> Sample:
            chunks = model.sample_chunks(self._throws, rng, chunk_size=BLOCK_ROWS)
            return Sample(self._values(chunks, self._throws, label, display))

        own, plain = thrown(flow, "the flow"), thrown(gaussian, "the post-fit Gaussian")
        best_fit = self._at(gaussian.mode[None], "the best fit").ravel()
        return Bands(self.observable, self.edges, best_fit, own, None, plain)

    def at_reference(self, reference: Sample, display: Display) -> Sample:
        # A draw of no weight may lie where the function is not defined.
        kept = reference.weights > 0
        reference = Sample(reference.points[kept], reference.weights[kept]).thinned(self._throws)
        chunks = np.array_split(reference.points, -(-len(reference) // BLOCK_ROWS))
        return reference.with_points(self._values(chunks, len(reference), "the reference", display))

    def _values(self, chunks: Iterable[Floats], count: int, label: str, display: Display) -> Floats:
        display.stage(f"Predicting with {label}")
        found, done = [], 0
        for chunk in chunks:
            step = len(chunk) if self.observable.vectorized else 1
            for start in range(0, len(chunk), step):
                found.append(self._at(chunk[start : start + step], label).reshape(step, -1))
                display.training((done := done + step) / count, None)
        return np.concatenate(found)

    def _at(self, points: Floats, label: str) -> Floats:
        values = self._parameters.wrap(points).take(self._positions, axis=1)
        vectorized = self.observable.vectorized
        what = f"the prediction {self.observable.title!r} for {label}"
        given = values if vectorized else values[0]
        try:
            result = self.observable.function(given)
        except NFConstraintError:
            raise
        except Exception as error:
            # On the first call, the likely cause is what the function expects to be given.
            hint = f". It gets one array, of shape {given.shape}" if self._shape is None else ""
            raise InputError(f"{what} raised {type(error).__name__}: {error}{hint}") from error
        # A copy, since the function may reuse its buffer.
        return checked_bins(result, what, len(points) if vectorized else None, self._shape).copy()


@dataclass(frozen=True, eq=False)
class Bands:
    """Each sample has one column for each bin, flattened in C order."""

    observable: Observable
    edges: Floats = field(repr=False)
    best_fit: Floats = field(repr=False)
    """The prediction at the post-fit Gaussian's centre."""
    flow: Sample = field(repr=False)
    reference: Sample | None = field(repr=False)
    gaussian: Sample = field(repr=False)

    @cached_property
    def effective(self) -> Floats:
        """The reference's effective sample size in each bin."""
        reference = self._reference()
        return effective_size(reference.points, reference.weights)

    def width_difference(self, which: str) -> Floats:
        """Δσ/σ̄ of the "flow" or the "gaussian" against the reference."""
        own = {"flow": self.flow, "gaussian": self.gaussian}[which]
        return width_difference(own, self._reference())

    def checks(self) -> list[Check]:
        title = self.observable.title
        labels = [f"bin {i} of '{title}'" for i in range(len(self.best_fit))]
        pair = Pair(self.flow, self._reference(), labels).clipped()
        checks = [
            judge(f"{title}: means", Evidence.PREDICTION, Means(pair), MEAN),
            judge(f"{title}: widths", Evidence.PREDICTION, Widths(pair), WIDTH),
        ]
        return [replace(check, parameters=()) for check in checks]

    def _reference(self) -> Sample:
        if self.reference is None:
            raise InputError("this prediction has no reference: the report's checks say why")
        return self.reference
