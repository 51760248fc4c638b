"""The study's sizes, true values and random streams."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from nfconstraint.neutrino.oscillation import two_flavour
from nfconstraint.neutrino.simulation import Events, QuasiElastic
from nfconstraint.training.progress import Display

Item = TypeVar("Item")

GENERATOR, OSCILLATION = QuasiElastic(), two_flavour()
FIRST_OCTANT = {"theta": (0.0, math.pi / 4)}
# The paper's table 1. Its table 2 has the first and the fourth.
TRUTHS = [
    {"theta": theta, "dm2": dm2}
    for theta, dm2 in [
        (0.7594, 2.463e-3),
        (0.7353, 2.463e-3),
        (0.6847, 2.463e-3),
        (0.7353, 2.363e-3),
        (0.7353, 2.663e-3),
    ]
]
FEW_EVENTS = 500


@dataclass(frozen=True)
class Size:
    training_events: int
    steps: int
    test_events: int
    many_events: int
    """In the larger experiments of table 1."""
    histogram_events: int
    binnings: tuple[tuple[int, int], ...]
    """Bins in each observable, and in energy. Table 1 has the last."""
    asimov_events: int
    """In each of the batches."""
    asimov_rows: int
    coverage_experiments: int
    conditional_events: int
    conditional_steps: int
    recovery_steps: int | None
    looseness: float
    """The factor on the goals that depend on how well the density is learned."""


PAPER = Size(
    training_events=2**21,
    steps=32_000,
    test_events=200_000,
    many_events=50_000,
    histogram_events=2**23,
    binnings=((25, 50), (50, 100), (100, 200)),
    asimov_events=2**19,
    asimov_rows=20_000,
    coverage_experiments=500,
    conditional_events=2**20,
    conditional_steps=12_000,
    recovery_steps=None,
    looseness=1,
)
QUICK = Size(
    training_events=2**18,
    steps=2000,
    test_events=5000,
    many_events=3000,
    histogram_events=2**18,
    binnings=((15, 30), (40, 80)),
    asimov_events=2**15,
    asimov_rows=2000,
    coverage_experiments=40,
    conditional_events=2**17,
    conditional_steps=2000,
    recovery_steps=2000,
    looseness=15,
)


@dataclass(frozen=True)
class Study:
    size: Size
    seed: int

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that a part gives the same results when it runs alone."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    @cached_property
    def histogram_events(self) -> Events:
        return GENERATOR.weighted(self.size.histogram_events, self.rng("histogram"))

    def each(self, stage: str, items: Sequence[Item]) -> Iterator[Item]:
        """The items, while the progress is shown."""
        with Display(True, 0) as display:
            display.stage(stage)
            for done, item in enumerate(items):
                display.training(done / len(items), None)
                yield item
