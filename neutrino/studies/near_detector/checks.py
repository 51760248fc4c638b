"""The study's results, each against its goal."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from nfconstraint.arrays import Floats
from nfconstraint.neutrino.comparison.three_ways import FLOW, GAUSSIAN, Comparison
from nfconstraint.report import MarkovChain
from nfconstraint.report.predictions import Bands
from nfconstraint.report.sample import Sample
from nfconstraint.report.weights import Weights

MIN_RESS, MAX_WIDTH, MAX_MEDIAN, MAX_INTERVAL, MIN_WIDENING = 0.98, 0.01, 0.0005, 0.03, 0.3
# A chain too short to resolve a goal is held to this many of its own errors instead.
ERRORS = 4
# In errors. The worst of 110 means and 110 widths is usually near 3.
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
    return Check("rESS", own.ress, MIN_RESS, True, own.ress_error, weights.gaussian.ress, "{:.3%}")


def effective(chain: MarkovChain) -> Check:
    """Half of the steps: at the paper's size, enough to resolve the goal on widths."""
    # All parameters move together, so the least of their noisy estimates would be far too low.
    typical, name = float(np.median(chain.effective)), "Effective samples of the chain, median"
    return Check(name, typical, round(chain.calls / 2, -2), True, form="{:,.0f}")


def widths(predictions: list[Bands]) -> Check:
    def error(sample: Sample) -> Floats:
        return np.sqrt((stats.kurtosis(sample.points, fisher=False) - 1) / 4)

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
    if ERRORS * np.median(error) > goal:
        goal = ERRORS * float(error.max())
    worst = own.argmax()
    return Check(
        name, float(own[worst]), goal, False, float(error[worst]), float(gaussian.max()), form
    )


def walk(walk: MarkovChain, chain: MarkovChain) -> Check:
    """The walk proposes nothing from the flow, so it can go where the other chain never does."""
    own, other = (one.points.reshape(-1, len(one.names)) for one in (walk, chain))
    # A walk's parameters mix about equally fast, so a high estimate for one of them is noise.
    effective = np.minimum(walk.effective, np.median(walk.effective))
    error = np.sqrt(1 / effective + 1 / chain.effective)
    pulls = (own - other.mean(axis=0)) / other.std(axis=0)
    means, widths = pulls.mean(axis=0), np.sqrt(2) * np.log(np.sqrt(np.mean(pulls**2, axis=0)))
    name = "Random walk against the chain, worst mean or width"
    return Check(
        name, float(np.max(np.abs([means, widths]) / error)), MAX_PULL, form="{:.1f} errors"
    )


def oscillation(fits: Comparison) -> list[Check]:
    ends = "Oscillation interval against the joint fit, worst end"
    widened = "Widening of the intervals by systematics, least"
    return [
        Check(ends, fits.worst(FLOW), MAX_INTERVAL, gaussian=fits.worst(GAUSSIAN), form="{:.3f}σ"),
        Check(widened, min(map(fits.widening, fits.fits)), MIN_WIDENING, True, form="{:.0%}"),
    ]
