"""From a near detector and its flow to all the evidence on that flow."""

from dataclasses import dataclass, replace
from functools import cached_property

from nfconstraint import sampling
from nfconstraint.flow import Flow
from nfconstraint.neutrino.far import FarStudy, study_far_detector
from nfconstraint.neutrino.near import NearDetector
from nfconstraint.neutrino.simulation import Events, FluxRelease
from nfconstraint.neutrino.studies.near_detector import checks, throughput
from nfconstraint.neutrino.studies.near_detector.spectra import spectra
from nfconstraint.report import MarkovChain, Report, flow_metropolis, metropolis, validate
from nfconstraint.report.weights import LogWeights
from nfconstraint.training.progress import Display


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
    # The far fit is quick, and the most likely stage to refuse a user's events.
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
        parameters=[dial.name for dial in near.systematics.dials],
        max_calls=size.report_calls,
        throws=size.throws,
        workers=0,
        seed=rng,
    )

    with Display(True, 0) as display:
        # Few draws flatter the Gaussian. The flow's many come free with the chain.
        display.stage("Weighing the Gaussian's draws")
        draws = report.gaussian.sample(size.gaussian_draws, rng)
        gaussian = LogWeights(-near.nll(draws) - report.gaussian.log_prob(draws))
        assert report.weights
        assert chain.log_weights is not None
        own = LogWeights(chain.log_weights)
        report.weights = replace(report.weights, flow=own, gaussian=gaussian)
        display.stage("Timing throws")
        speeds = throughput.table(flow, size.throws // 10)
    return Study(near, flow, chain, walk, report, far, speeds)
