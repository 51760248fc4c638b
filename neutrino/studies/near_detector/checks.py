"""The study's results, each against its goal."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.neutrino.far.comparison import FLOW, GAUSSIAN, Comparison
from nfconstraint.report import MarkovChain
from nfconstraint.report.predictions import Bands
from nfconstraint.report.sample import Sample
from nfconstraint.report.weights import Weights

MIN_RESS, MAX_WIDTH, MAX_MEDIAN, MAX_INTERVAL, MIN_WIDENING = 0.98, 0.01, 0.0005, 0.03, 0.3
# A chain too short to resolve a goal is held to this many of its own errors instead.
ERRORS = 4
# The worst of 110 means passes this by chance once in some hundreds of runs.
MAX_PULL = 5


@dataclass(frozen=True)
class Check:
    name: str
    value: float
    goal: float
    at_least: bool = False
    error: float | None = None
    """Of the value, from the finite number of draws."""
    gaussian: float | None = None
    """The value with the post-fit Gaussian in the flow's place."""
    form: str = "{:.2%}"

    @property
    def passed(self) -> bool:
        return self.value >= self.goal if self.at_least else self.value <= self.goal

    def row(self) -> list[str]:
        shown = self.form.format
        return [
            self.name,
            shown(self.value) + ("" if self.error is None else f" ± {shown(self.error)}"),
            "" if self.gaussian is None else shown(self.gaussian),
            f"{'≥' if self.at_least else '≤'} {shown(self.goal)}",
            "pass" if self.passed else "FAIL",
        ]


def ress(weights: Weights) -> Check:
    own = weights.flow
    return Check("rESS", own.ress, MIN_RESS, True, own.ress_error, weights.gaussian.ress)


def widths(predictions: list[Bands]) -> Check:
    def error(sample: Sample) -> Floats:
        return np.sqrt((sample.weights @ sample.standardised**4 - 1) / 4)

    name = "Flux-band width against the chain, worst bin"
    return _worst_bin(name, predictions, lambda sample: sample.std, error, MAX_WIDTH, "{:.2%}")


def medians(predictions: list[Bands]) -> Check:
    def error(sample: Sample) -> Floats:
        return np.sqrt(np.pi / 2) * sample.std / sample.median

    name = "Flux median against the chain, worst bin"
    return _worst_bin(name, predictions, lambda sample: sample.median, error, MAX_MEDIAN, "{:.3%}")


def _worst_bin(
    name: str,
    predictions: list[Bands],
    statistic: Callable[[Sample], Floats],
    error_of_one: Callable[[Sample], Floats],
    goal: float,
    form: str,
) -> Check:
    """`error_of_one` is the statistic's relative error times the root of the number of draws."""
    rows = []
    for bands in predictions:
        assert bands.reference
        chain = statistic(bands.reference)
        own, gaussian = (statistic(sample) for sample in (bands.flow, bands.gaussian))
        error = error_of_one(bands.flow) * np.sqrt(1 / bands.effective + 1 / len(bands.flow))
        rows.append([*(2 * abs(one - chain) / (one + chain) for one in (own, gaussian)), error])
    own, gaussian, error = np.concatenate(rows, axis=1)
    goal, worst = max(goal, ERRORS * float(np.median(error))), own.argmax()
    return Check(
        name, float(own[worst]), goal, False, float(error[worst]), float(gaussian.max()), form
    )


def walk(walk: MarkovChain, chain: MarkovChain) -> Check:
    """The walk proposes nothing from the flow, so it can go where the other chain never does."""
    own, other = (one.points.reshape(-1, len(one.names)) for one in (walk, chain))
    errors = other.std(axis=0) * np.sqrt(1 / walk.effective + 1 / chain.effective)
    pull = abs(own.mean(axis=0) - other.mean(axis=0)) / errors
    name = "Random walk against the chain, worst mean"
    return Check(name, float(pull.max()), MAX_PULL, form="{:.1f} errors")


def oscillation(fits: Comparison) -> list[Check]:
    ends = "Oscillation interval against the joint fit, worst end"
    widened = "Widening of the intervals by systematics, least"
    return [
        Check(ends, fits.worst(FLOW), MAX_INTERVAL, gaussian=fits.worst(GAUSSIAN), form="{:.3f}σ"),
        Check(widened, min(map(fits.widening, fits.fits)), MIN_WIDENING, True, form="{:.0%}"),
    ]
