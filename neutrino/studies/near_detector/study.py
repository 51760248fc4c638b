"""From a near detector and its flow to all the evidence on that flow."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import stats

from nfconstraint import sampling
from nfconstraint.arrays import Floats
from nfconstraint.flow import Flow
from nfconstraint.neutrino.far import FarStudy, study_far_detector
from nfconstraint.neutrino.near import NearDetector
from nfconstraint.neutrino.simulation import Events, FluxRelease
from nfconstraint.neutrino.studies.near_detector import checks, throughput
from nfconstraint.neutrino.studies.near_detector.spectra import spectra
from nfconstraint.report import MarkovChain, Report, flow_metropolis, metropolis, validate
from nfconstraint.training.progress import Display

SKEW_THROWS = 50_000


@dataclass(frozen=True)
class Size:
    interactions: int
    far_interactions: int
    training_calls: int
    chain_steps: int
    walk_steps: int
    gaussian_draws: int
    report_calls: int
    throws: int


PAPER = Size(1_000_000, 400_000, 10_000, 160_000, 200_000, 100_000, 20_000, 500_000)
QUICK = Size(30_000, 30_000, 2_000, 6_000, 20_000, 2_000, 4_000, 10_000)


@dataclass(frozen=True, eq=False)
class Study:
    near: NearDetector
    flow: Flow
    chain: MarkovChain
    walk: MarkovChain
    report: Report
    far: FarStudy
    throughput: dict[int, float]
    """Throws in a CPU-hour, by the size of the autoregressive block."""

    @cached_property
    def checks(self) -> list[checks.Check]:
        assert self.report.weights
        return [
            checks.ress(self.report.weights),
            checks.effective(self.chain),
            checks.widths(self.report.predictions),
            checks.medians(self.report.predictions),
            checks.walk(self.walk, self.chain),
            *checks.oscillation(self.far.comparison),
        ]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks) and self.report.verdict.passed


def run(
    near: NearDetector,
    flow: Flow,
    size: Size = PAPER,
    seed: sampling.Seed = 1,
    release: FluxRelease | None = None,
    events: Events | None = None,
) -> Study:
    """`release` and `events` are those that `near` was made from, if any."""
    target, rng = near.target(), sampling.generator(seed)
    # The far fit is quick, and the most likely stage to fail on a user's events.
    with Display(True, 0) as display:
        display.stage("Fitting the far detector")
        interactions = size.far_interactions if events is None else events
        far = study_far_detector(near, flow, rng, release, interactions)

    chain = flow_metropolis(flow, target, size.chain_steps, workers=0, seed=rng)
    walk = metropolis(flow, target, size.walk_steps, workers=0, seed=rng)
    report = validate(
        flow,
        target,
        chain,
        spectra(near),
        parameters=_most_skewed_first(near, flow, rng),
        max_calls=size.report_calls,
        throws=size.throws,
        workers=0,
        seed=rng,
    )

    with Display(True, 0) as display:
        # Few draws flatter the Gaussian. The flow's many come free with the chain.
        display.stage("Weighing the Gaussian's draws")
        gaussian = _weigh(near, report.gaussian, size.gaussian_draws, rng, display)
        assert report.weights
        assert chain.log_weights is not None
        report.weights = replace(
            report.weights,
            flow=replace(report.weights.flow, log_weights=chain.log_weights),
            gaussian=replace(report.weights.gaussian, log_weights=gaussian),
        )
        display.stage("Timing throws")
        speeds = throughput.table(flow, size.throws // 10)
    return Study(near, flow, chain, walk, report, far, speeds)


def _most_skewed_first(near: NearDetector, flow: Flow, rng: np.random.Generator) -> list[str]:
    """The dials. Only the first few are profiled and drawn in pairs."""
    names = [dial.name for dial in near.systematics.dials]
    throws = flow.sample(SKEW_THROWS, rng)[:, flow.model.parameters.positions(names)]
    return [names[i] for i in np.argsort(-abs(stats.skew(throws)))]


def _weigh(
    near: NearDetector, model: Flow, count: int, rng: np.random.Generator, display: Display
) -> Floats:
    log_weights: list[float] = []
    for draws in model.sample_chunks(count, rng, chunk_size=sampling.BLOCK_ROWS):
        log_weights.extend(-near.nll(draws) - model.log_prob(draws))
        display.training(len(log_weights) / count, None)
    return np.array(log_weights)
