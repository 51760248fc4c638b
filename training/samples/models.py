"""The models that one set of samples can be given, from a Gaussian to a flow."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.assembly import assemble
from nfconstraint.flow import Flow
from nfconstraint.prior import Gaussian
from nfconstraint.training.chain import Chain
from nfconstraint.training.learning.family import Family
from nfconstraint.training.progress import Display
from nfconstraint.training.samples import folds, gaussians, structure
from nfconstraint.training.samples.descent import Problem, descend
from nfconstraint.training.samples.moments import Moments
from nfconstraint.training.samples.problems import maximum_likelihood, regression
from nfconstraint.training.samples.surveying import Survey
from nfconstraint.training.search.blocks import SMALL, walled
from nfconstraint.training.search.curvature import Peak

# The fewest effective samples from which the points alone can support a flow.
LEAST_FOR_A_FLOW = 150
# Least squares needs this many rows for each coefficient of the quadratic.
ROWS_A_COEFFICIENT = 1.3


class Models:
    """All are fitted to `split.fitted`, so that they can be compared on the other rows."""

    def __init__(
        self,
        chain: Chain,
        found: Survey,
        start: Gaussian | None,
        rng: np.random.Generator,
        display: Display,
    ) -> None:
        self.found, self.split, self._given = found, folds.split(found), start
        self._rng, self._display = rng, display
        samples, size = found.samples, len(found.parameters)
        self._effective = found.typical_effective * len(folds.FITTED) / folds.FOLDS
        # A large covariance needs more rows than fit in memory, unless they only repeat each other.
        starved = len(samples) / 3 < found.typical_effective < 50 * size**2
        self.reread = found.share_kept < 1 and starved
        pieces = folds.all_pieces(found, chain) if self.reread else folds.kept_pieces(found)
        self._moments = Moments(samples.mean(samples.points), pieces)
        self._peak = self._peak_of(folds.FITTED)
        self._walled = walled(found.parameters, self._peak)
        self._clusters = structure.clusters(self.split.fitted, self._effective)

    @cached_property
    def gaussian(self) -> Flow:
        return self._with_moments(self._peak)

    def gaussian_of_all_rows(self) -> Flow:
        return self._with_moments(self._peak_of(list(range(folds.FOLDS))))

    @cached_property
    def start(self) -> Flow | None:
        if (given := self._given) is None:
            return None
        return gaussians.as_model(self.found.parameters, given.mean, given.covariance)

    @property
    def points_support_a_flow(self) -> bool:
        needed = max(LEAST_FOR_A_FLOW, 2 * len(self._peak.point))
        return self._effective >= needed or len(self._clusters) > 1

    @property
    def points_show_a_shape(self) -> bool:
        return len(self._clusters) > 1 or bool(self._nonlinear)

    @property
    def values_fix_a_gaussian(self) -> bool:
        needed = ROWS_A_COEFFICIENT * gaussians.coefficients(len(self._peak.point))
        return len(self.split.fitted) >= needed + 5

    def quadratic(self, factor: float) -> Flow:
        fitted, peak = self.split.fitted, self._peak
        found = gaussians.quadratic(fitted, factor * fitted.values, peak.point, peak.covariance)
        return gaussians.as_model(self.found.parameters, *found)

    def flow_of_points(self) -> Flow:
        self._display.stage("Training on the points")
        # Correlations that are free to move would only overfit the rows in memory.
        free = self._effective > gaussians.coefficients(len(self._peak.point))
        peak = self._peak if free else replace(self._peak, mismatch=0.0)
        settings = self.split.fitted, self.split.tuning, self._effective
        return self._trained(peak, self._nonlinear, lambda f: maximum_likelihood(f, *settings))

    def orders(self) -> list[list[int]]:
        """The non-linear block, and for a small model the same with its first free pair swapped.

        Which of two entangled parameters is better taken first can often be told only by trying.
        """
        block, walls = self._nonlinear, len(self._walled)
        if len(self._peak.point) > SMALL or len(block) < walls + 2:
            return [block]
        return [block, [*block[:walls], block[walls + 1], block[walls], *block[walls + 2 :]]]

    def flow_of_values(self, factor: float, rough: Flow, order: list[int]) -> Flow:
        """`rough` is the Gaussian that follows the values best."""
        fitted, tuning, *_ = self.split
        some = fitted.spread(2000)
        log_evidence = float(np.median(factor * some.values - rough.log_prob(some.points)))
        peak = Peak(self._peak.point, 0.0, rough.covariance)
        if not self.values_fix_a_gaussian:  # so the correlations stay those of the start
            peak = Peak(rough.mode, 0.0, rough.covariance, mismatch=0.0)
        elif self._walled:
            peak = self._peak  # between bounds the values may have no curvature at all
        self._display.stage("Training on the log-likelihood values")
        settings = fitted, tuning, factor, log_evidence, self._effective
        return self._trained(peak, order, lambda family: regression(family, *settings))

    def _trained(self, peak: Peak, order: list[int], problem: Callable[[Family], Problem]) -> Flow:
        parameters, peaks = self.found.parameters, [peak]
        if len(self._clusters) > 1:
            peaks = structure.peaks_of(self._clusters, self._effective)
        family = Family(parameters, peaks, order)
        variables = descend(
            family, problem(family), self._rng, lambda done: self._display.training(done, None)
        )
        model = assemble(parameters, *family.stored(variables))
        made = {"peaks": len(peaks), "nonlinear": [parameters.names[i] for i in family.nonlinear]}
        return Flow(replace(model, about=model.about.model_copy(update={"provenance": made})))

    @cached_property
    def _nonlinear(self) -> list[int]:
        return structure.nonlinear_block(self._clusters[0], self._walled)

    def _peak_of(self, chosen: list[int]) -> Peak:
        guess = None if self._given is None else self._given.covariance
        mean, covariance = self._moments.shrunk(chosen, guess)
        return Peak(mean, 0.0, covariance)

    def _with_moments(self, peak: Peak) -> Flow:
        # An angle's wrapped Gaussian is wider than its samples look when they are cut at a seam.
        parameters, samples = self.found.parameters, self.found.samples
        stretch: Floats = np.ones(len(parameters))
        for i in np.flatnonzero(parameters.is_periodic):
            frequency = 2 * np.pi / parameters.period[i]
            length = abs(samples.mean(np.exp(1j * frequency * samples.points[:, i])))
            width = np.sqrt(-2 * np.log(np.clip(length, 0.01, 1.0))) / frequency
            stretch[i] = max(1.0, width / peak.sigma[i])
        covariance = peak.covariance * np.outer(stretch, stretch)
        return gaussians.with_moments(parameters, peak.point, covariance)
