"""Which model the samples support, and whether their log-likelihood values can be believed."""

from dataclasses import dataclass

import numpy as np

from nfconstraint.flow import Flow
from nfconstraint.training.chain import Values
from nfconstraint.training.likelihood import CONVENTIONS
from nfconstraint.training.samples import values
from nfconstraint.training.samples.agreement import Comparison
from nfconstraint.training.samples.autocorrelation import mean_and_error
from nfconstraint.training.samples.models import Models
from nfconstraint.training.samples.rows import Samples

GOOD_ENOUGH = (2e-3, 0.02)
"""The variances of ln(L/q) above which a flow is tried, and then a second one."""
LEAST_ROWS_FOR_A_FLOW = 300
# Reweighting by q/L is meant to remove small errors of a model, so it is kept small.
MAX_REWEIGHTING = 1.5
SCORED_ROWS = 10_000


@dataclass(frozen=True)
class Choice:
    flow: Flow
    note: str
    factor: float | None = None
    """What turns the values into ln L, if the model was fitted to them."""
    follows_values: bool = False
    """Whether it does so closely enough to show that they are the density of these points."""


def gain(flow: Flow, rival: Flow, samples: Samples) -> tuple[float, float]:
    """How much higher the mean ln q is, with its error."""
    difference = flow.log_prob(samples.points) - rival.log_prob(samples.points)
    return mean_and_error(difference, samples.weights)


class Chooser:
    def __init__(self, models: Models, rng: np.random.Generator) -> None:
        self._models, self._rng = models, rng
        self._samples, self._unfitted = models.found.samples, models.split.unfitted
        self._tried: dict[float, Choice | str] = {}

    def choose(self, kind: Values) -> tuple[Choice, str | None]:
        """The model, and why it was not fitted to values that exist."""
        models = self._models
        if kind is Values.ABSENT:
            return self._from_points(), None
        if kind is Values.WITH_JACOBIAN:
            return self._from_points(), "they include the sampler's Jacobian"
        if not (models.values_fix_a_gaussian or models.start):
            return (
                self._from_points(),
                "too few distinct rows are at hand to fix a Gaussian by them",
            )
        if (found := self._from_values(models.gaussian)) and found.follows_values:
            return found, None
        # A better model of the points may show another factor, and is the one to beat.
        fallback = self._from_points()
        if found := self._from_values(fallback.flow):
            advantage, error = gain(found.flow, fallback.flow, self._unfitted)
            if found.follows_values or advantage > 2 * error:
                return found, None
            return fallback, self._scattering(found) + ", and the points alone do as well"
        reasons = [reason for reason in self._tried.values() if isinstance(reason, str)]
        unrelated = "they do not follow the density of the points with any usual sign or factor"
        return fallback, reasons[-1] if reasons else unrelated

    def _from_points(self) -> Choice:
        models = self._models
        simple = Choice(models.gaussian, "The model is a Gaussian fitted to the points")
        if given := models.start:
            advantage, error = gain(given, simple.flow, self._unfitted)
            if advantage > 2 * error and self._agrees(given):
                simple = Choice(given, "The model is the starting Gaussian, which fits better")
        if not models.points_support_a_flow:
            return Choice(simple.flow, f"{simple.note}: the samples are too few for a flow.")
        if not models.points_show_a_shape and self._agrees(simple.flow):
            return Choice(simple.flow, f"{simple.note}: the samples show no other shape.")
        flow = models.flow_of_points()
        advantage, error = gain(flow, simple.flow, self._unfitted)
        if advantage > error or (advantage > -error and not self._agrees(simple.flow)):
            return Choice(flow, "The model is a flow fitted to the points.")
        return Choice(simple.flow, f"{simple.note}: a flow did no better on held-out samples.")

    def _agrees(self, flow: Flow) -> bool:
        comparison = Comparison(flow, self._models.found, self._rng)
        return not comparison.worst_marginal(self._samples.weights).significant

    def _from_values(self, rough: Flow) -> Choice | None:
        if (factor := values.likely_factor(rough, self._samples.spread(SCORED_ROWS))) is None:
            return None
        if factor not in self._tried:
            choice = self._fitted_to_values(factor)
            self._tried[factor] = self._objection(choice) or choice
        return found if isinstance(found := self._tried[factor], Choice) else None

    def _fitted_to_values(self, factor: float) -> Choice:
        models, unfitted = self._models, self._unfitted.spread(SCORED_ROWS)
        simple = [models.quadratic(factor)] if models.values_fix_a_gaussian else []
        simple += [models.start] if models.start else []
        flow = rough = min(simple, key=lambda f: values.scatter(f, unfitted, factor))
        scatter = values.scatter(flow, unfitted, factor)
        for order, good_enough in zip(models.orders(), GOOD_ENOUGH, strict=False):
            if scatter > good_enough and len(self._samples) >= LEAST_ROWS_FOR_A_FLOW:
                trained = models.flow_of_values(factor, rough, order)
                if (closer := values.scatter(trained, unfitted, factor)) < 0.9 * scatter:
                    flow, scatter = trained, closer
        kind = "Gaussian" if flow is rough else "flow"
        note = f"The model is a {kind} fitted to the log-likelihood values"
        if factor != 1:
            note += f", which turned out to hold {CONVENTIONS[factor]} and were converted"
        # A few held-out rows can miss a scatter that the fitted ones show.
        scatter = max(scatter, values.scatter(flow, self._samples.spread(SCORED_ROWS), factor))
        if scatter < values.MAX_SCATTER:
            return Choice(flow, f"{note}. The samples agree with it.", factor, follows_values=True)
        doubt = self._scattering(Choice(flow, note, factor))
        note += f". It fits the samples better than the points alone can, but {doubt}."
        return Choice(flow, note, factor)

    def _scattering(self, choice: Choice) -> str:
        assert choice.factor
        spread = (
            values.scatter(choice.flow, self._unfitted.spread(SCORED_ROWS), choice.factor) ** 0.5
        )
        return (
            f"the values scatter by {spread:.2g} about a model fitted to them, as they would if "
            "they were noisy or depended on parameters that are absent"
        )

    def _objection(self, choice: Choice) -> str | None:
        """If the values are their density, the samples reweighted by q/L are draws from q."""
        assert choice.factor
        flow, weights = choice.flow, self._samples.weights
        if choice.follows_values:
            ratios = values.log_ratios(flow, self._samples, choice.factor)
            weights = weights * np.exp(-np.clip(ratios, -MAX_REWEIGHTING, MAX_REWEIGHTING))
        worst = Comparison(flow, self._models.found, self._rng).worst(weights)
        if worst.significant:
            return (
                f"in a model fitted to them {worst}. A wrong factor, a Jacobian, a missing prior "
                "or a missing parameter would do that"
            )
        advantage, error = gain(flow, self._models.gaussian, self._unfitted)
        if advantage < -3.5 * error - 0.01:
            return "a model fitted to them describes held-out samples worse than a Gaussian does"
        return None
