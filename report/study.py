"""The steps that gather the evidence on a model, and judge it."""

from dataclasses import replace

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.flow import Flow
from nfconstraint.report import comparison, curves
from nfconstraint.report.calls import Calls
from nfconstraint.report.judging import distrusted
from nfconstraint.report.modes import Search
from nfconstraint.report.predictions import Bands, Predictor
from nfconstraint.report.reference import Reference
from nfconstraint.report.result import Report
from nfconstraint.report.sample import Sample
from nfconstraint.report.statistics import Pair
from nfconstraint.report.verdict import Check, Evidence, Outcome
from nfconstraint.report.weights import weigh, weight_check
from nfconstraint.training.progress import Display

# Shares of the calls. Scans and profiles get the rest.
FLOW_SHARE, GAUSSIAN_SHARE, SEARCH_SHARE = 0.4, 0.1, 0.25
MOST_THROWS, THROWN_NUMBERS = 100_000, 15_000_000
SHOWN, PROFILED, HINTS = 12, 6, 50
# Weights that are worth fewer draws than this give no moments, and no errors for them.
LEAST_WORTH = 30


class Study:
    def __init__(
        self,
        flow: Flow,
        calls: Calls | None,
        chain: Reference | None,
        rng: np.random.Generator,
        display: Display,
    ) -> None:
        self._flow, self._calls, self._rng, self._display = flow, calls, rng, display
        display.stage("Drawing from the model")
        gaussian, note = _post_fit_gaussian(flow, calls)
        size = len(flow.names)
        count = min(MOST_THROWS, max(THROWN_NUMBERS // size, 4 * size))
        own, plain = (Sample(self._unwrapped(m.sample(count, rng))) for m in (flow, gaussian))
        self._report = report = Report(flow, gaussian, own, plain, chain)
        report.notes.append(note)
        if chain:
            report.reference = chain.sample.with_points(self._unwrapped(chain.sample.points))
            report.notes += chain.notes
            if flow.validation and flow.validation.effective_samples is not None:
                report.notes.append(
                    "The model was fitted to a chain. If the reference is that chain, agreement "
                    "with it does not test the chain's own noise."
                )

    def run(self, predictors: list[Predictor], min_ress: float, chosen: list[int] | None) -> Report:
        """`chosen` are the positions of the parameters to show."""
        calls, report, display = self._calls, self._report, self._display
        # First, so that a prediction that fails costs no likelihood calls.
        thrown = [p.bands(self._flow, report.gaussian, self._rng, display) for p in predictors]
        ranking = self._compare(min_ress)
        faulted = [c for c in report.checks if c.outcome in (Outcome.FAIL, Outcome.DOUBT)]
        worst = self._flow.model.parameters.positions(n for c in faulted for n in c.parameters)
        report.shown = chosen or list(dict.fromkeys(worst + ranking))[:SHOWN]
        self._draw_curves()
        report.predictions = list(map(self._with_reference, predictors, thrown))
        report.checks.sort(key=lambda check: list(Evidence).index(check.evidence))
        if calls:
            report.calls = calls.workers.calls
            report.notes += calls.notes()
        return report

    def _compare(self, min_ress: float) -> list[int]:
        """Add the checks of the parameters, and give their positions, the least Gaussian first."""
        flow, calls, report = self._flow, self._calls, self._report
        with_chain = report.reference and self._pair(report.throws, report.reference)
        with_weights = self._weighed(calls, min_ress) if calls else None
        basis = with_chain or with_weights or self._pair(report.throws, report.throws)
        report.non_gaussianity = comparison.non_gaussianity(basis, report.gaussian_throws)
        ranking = np.argsort(-report.non_gaussianity, kind="stable").tolist()
        if calls:
            budget = round(SEARCH_SHARE * calls.workers.budget)
            report.checks += Search(flow, calls, self._rng).run(budget, ranking, self._hints())
        self._display.stage("Comparing")
        if with_weights:
            found = comparison.parameter_checks(flow, with_weights, ranking, Evidence.LIKELIHOOD)
            report.checks += found
        if report.chain and with_chain:
            report.checks += self._chain_checks(report.chain, with_chain, ranking)
        return ranking

    def _with_reference(self, predictor: Predictor, bands: Bands) -> Bands:
        report = self._report
        if report.reference is None:
            return bands
        try:
            reference = predictor.at_reference(report.reference, self._display)
        except InputError as error:  # which must not cost the report and its likelihood calls
            title, finding = bands.observable.title, f"No comparison was possible: {error}."
            report.checks.append(Check(title, Evidence.PREDICTION, Outcome.DOUBT, finding, ""))
            return bands
        bands = replace(bands, reference=reference)
        if report.reference.worth >= LEAST_WORTH:
            report.checks += self._as_trusted(bands.checks())
        return bands

    def _as_trusted(self, checks: list[Check]) -> list[Check]:
        chain = self._report.chain
        return list(map(distrusted, checks)) if chain and chain.complaint else checks

    def _unwrapped(self, points: Floats) -> Floats:
        return self._flow.model.parameters.unwrapped(self._flow.mode, points)

    def _pair(self, model: Sample, reference: Sample) -> Pair:
        return Pair(model, reference, [f"'{name}'" for name in self._flow.names])

    def _weighed(self, calls: Calls, min_ress: float) -> Pair | None:
        """The model's draws, weighted for it and for the likelihood, unless that is too uneven."""
        report, budget = self._report, calls.workers.budget
        counts = round(FLOW_SHARE * budget), round(GAUSSIAN_SHARE * budget)
        report.weights = weights = weigh(self._flow, report.gaussian, calls, counts, self._rng)
        report.checks.append(weight_check(weights.flow, min_ress))
        if weights.likelihood is None or weights.likelihood.worth < LEAST_WORTH:
            finding = "The weights are too uneven to give the likelihood's means and widths."
            report.checks.append(Check("Moments", Evidence.LIKELIHOOD, Outcome.WEAK, finding, ""))
            return None
        points = self._unwrapped(weights.model.points)
        model, weighted = weights.model.with_points(points), weights.likelihood.with_points(points)
        report.reference = report.reference or weighted
        return self._pair(model, weighted)

    def _hints(self) -> Floats:
        """The points of the reference that are farthest from the model in any parameter."""
        throws, reference = self._report.throws, self._report.reference
        if reference is None:
            return throws.points[:0]
        points = reference.points[reference.weights > 0.1 / len(reference)]
        return points[np.argsort(-abs((points - throws.mean) / throws.std).max(axis=1))[:HINTS]]

    def _chain_checks(self, chain: Reference, pair: Pair, ranking: list[int]) -> list[Check]:
        worst = float(chain.effective.min())
        finding = (
            f"The chain has at least {worst:,.0f} effective samples of each parameter, and an "
            f"R-hat of at most {chain.r_hat.max():.3f}."
        )
        if chain.complaint:
            finding = f"{chain.complaint[0].upper()}{chain.complaint[1:]}."
        outcome, checks = Outcome.WEAK if chain.complaint else Outcome.PASS, []
        if not np.isnan(chain.r_hat).any():
            checks = comparison.parameter_checks(self._flow, pair, ranking, Evidence.CHAIN)
            if len(self._flow.names) > 1:
                checks += comparison.combination_checks(self._flow, pair.model, pair.reference)
        checks = self._as_trusted(checks)
        if chain.complaint and checks:
            checks[:0] = comparison.stuck_chain_checks(self._flow, pair, chain.log_likelihood)
        return [Check("Convergence", Evidence.CHAIN, outcome, finding, "", worst), *checks]

    def _draw_curves(self) -> None:
        flow, calls, report = self._flow, self._calls, self._report
        self._display.stage("Scans and profiles")
        count = calls.workers.calls_left // curves.CALLS_PER_PARAMETER if calls else PROFILED
        positions = report.shown[: min(count, PROFILED)]
        found = curves.model_curves(flow, report.gaussian, report.throws, positions)
        if calls and positions:
            found = curves.with_likelihood(flow, calls, *found)
            report.checks.append(curves.curve_check(*found))
        report.scans, report.profiles = found


def _post_fit_gaussian(flow: Flow, calls: Calls | None) -> tuple[Flow, str]:
    if calls is None or calls.best_fit is None or calls.covariance is None:
        return flow.gaussian(), "The post-fit Gaussian has the model's best fit and covariance."
    own = calls.parameters
    gaussian = Flow.from_gaussian(
        calls.best_fit, calls.covariance, own.names, own.lower, own.upper, own.periodic
    )
    return gaussian, "The post-fit Gaussian has the best fit and covariance of the Target."
