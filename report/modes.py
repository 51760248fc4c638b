"""The likelihood's best fit and other modes, which no weight of the model's own draws can show."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.flow import Flow
from nfconstraint.prior import Gaussian
from nfconstraint.report.calls import Calls
from nfconstraint.report.probes import FARTHEST, far_points
from nfconstraint.report.verdict import Check, Evidence, Outcome
from nfconstraint.reshape.minimise import minimise

FEWEST_PROBES, MOST_PROBES = 50, 4000
MOST_LEADS, MOST_CLIMBS = 40, 12
BETWEEN = np.linspace(0, 1, 9)[1:-1, None]
# Probes where the model's Δχ² is this many times the likelihood's come first, the highest first.
STRIKING = 1.3
BEST_FIT_CHI2 = 1.0
# A mode matters if it is within 3σ of the highest, or holds more than this share of the mass.
MODE_CHI2, MODE_SHARE = 9.0, 0.01
# The model has a mode if it is this near the likelihood there, in √Δχ².
MODE_ERROR = 1.0
# An unfinished climb this near the highest peak, in Δχ², may well end on a mode that matters.
PROMISING = 50.0


class Spot(NamedTuple):
    point: Floats
    cost: float
    """-ln L."""
    finished: bool = False
    """Whether it is a peak, and not just where the calls ran out."""


class Search:
    """Probes far from the model, then climbs from where the likelihood is unexpectedly high."""

    def __init__(self, flow: Flow, calls: Calls, rng: np.random.Generator) -> None:
        self._flow, self._calls, self._rng = flow, calls, rng
        self._sigma, self._top = np.sqrt(np.diag(flow.covariance)), flow.log_prob(flow.mode)
        self._home = Spot(flow.mode, np.inf)
        self._spots: list[Spot] = []
        self._probes = self._climbs = 0

    def run(self, budget: int, ranking: list[int], hints: Floats) -> list[Check]:
        """`hints` are points that deserve a look, such as a chain's."""
        calls, workers = self._calls, self._calls.workers
        calls.display.stage("Searching for other modes")
        end = workers.calls + budget
        given = [self._flow.mode] if calls.best_fit is None else [self._flow.mode, calls.best_fit]
        self._home = min(self._evaluated(np.array(given)), key=lambda spot: spot.cost)
        if not np.isfinite(self._home.cost):
            self._home = self._evaluated(calls.starts[:1])[0]
        self._home = self._climbed(self._home, budget // 3)
        with workers.at_most(end - workers.calls):
            self._spots = self._leads(ranking, hints)
            for i, lead in enumerate(self._spots[:MOST_CLIMBS]):
                self._spots[i] = self._climbed(lead, workers.calls_left, MODE_CHI2)
                self._climbs += self._spots[i].finished
        return [self._best_fit_check(), self._mode_check()]

    def _evaluated(self, points: Floats) -> list[Spot]:
        costs = -self._calls.log_likelihood(points)
        return list(map(Spot, points, costs.tolist()))

    def _model_chi2(self, points: Floats) -> Floats:
        return 2 * (self._top - self._flow.log_prob(self._calls.parameters.wrap(points)))

    def _climbed(self, start: Spot, budget: int, familiar: float = -np.inf) -> Spot:
        """The best point of a climb. It ends early where the model's Δχ² is below `familiar`."""
        calls, best = self._calls, start
        if self._model_chi2(start.point) < familiar:
            return start._replace(finished=True)

        def cost(points: Floats) -> tuple[Floats, Floats]:
            nonlocal best
            values, slopes = calls.cost(points)
            if values[0] < best.cost:
                best = Spot(points[0].copy(), float(values[0]))
            # A slope of zero stops the minimiser.
            return values, slopes * (self._model_chi2(best.point) >= familiar)

        with calls.workers.at_most(budget):
            free = range(len(start.point))
            minimise(cost, start.point[None], calls.parameters, free, self._flow.covariance, 0.005)
            return best._replace(finished=True)
        return best  # the budget ran out

    def _leads(self, ranking: list[int], hints: Floats) -> list[Spot]:
        """Where to climb from. Those behind a ridge come first, and then the user's starts."""
        calls = self._calls
        room = calls.workers.calls_left // 2
        starts = self._evaluated(calls.starts[: min(MOST_LEADS, room // 4)])
        around = Gaussian(self._flow.names, self._home.point, self._flow.covariance)
        far = far_points(around, calls.parameters, ranking, min(room, MOST_PROBES), self._rng)
        points = np.vstack([hints[: room // 4], far])
        probes = self._evaluated(points[:room])
        self._probes = len(probes)
        chi2 = 2 * (np.array([probe.cost for probe in probes]) - self._home.cost)
        with np.errstate(invalid="ignore"):
            excess = (self._model_chi2(points[:room]) - 5) / np.maximum(chi2, 1e-9)
        # A mode that lies aslant of every line raises the likelihood at the probes only slightly.
        odd = np.flatnonzero(excess > 1)
        odd = odd[np.lexsort((chi2[odd], -np.minimum(excess[odd], STRIKING)))]
        leads = [start for start in starts if np.isfinite(start.cost)]
        most = min(MOST_LEADS, calls.workers.calls_left // (4 * len(BETWEEN)))
        for probe in (probes[i] for i in odd):
            if len(leads) < most and all(self._is_apart(probe, lead) for lead in leads):
                leads.append(probe)
        return sorted(leads[:most], key=lambda lead: not self._behind_ridge(lead))

    def _is_apart(self, first: Spot, second: Spot) -> bool:
        """Whether two leads lie in different directions, or at very different distances."""
        separation, home = self._calls.parameters.separation, self._home.point
        gap, reach = (separation(origin, first.point) for origin in (second.point, home))
        return bool(np.linalg.norm(gap / self._sigma) > 0.3 * np.linalg.norm(reach / self._sigma))

    def _behind_ridge(self, spot: Spot) -> bool:
        """Whether the likelihood dips on the line from the first peak to `spot`."""
        home = self._home
        way = self._calls.parameters.separation(home.point, spot.point)
        between = -self._calls.log_likelihood(home.point + BETWEEN * way)
        return bool((between > max(home.cost, spot.cost) + 0.2).any())

    def _place(self, spot: Spot) -> tuple[str, str]:
        """The parameter in which it is farthest from the model's mode, and a phrase for that."""
        point = self._calls.parameters.wrap(spot.point)
        pulls = abs(self._calls.parameters.separation(self._flow.mode, point)) / self._sigma
        name = self._flow.names[i := int(pulls.argmax())]
        return name, f"'{name}' = {point[i]:.5g}, {pulls[i]:.2g}σ from the model's best fit"

    def _best_fit_check(self) -> Check:
        home = self._home
        chi2, (name, place) = float(self._model_chi2(home.point)), self._place(home)
        finding = f"The likelihood peaks at {place}, where the model has Δχ² = {max(chi2, 0):.2g}."
        outcome = Outcome.PASS if chi2 <= BEST_FIT_CHI2 else Outcome.FAIL
        check = Check("Best fit", Evidence.LIKELIHOOD, outcome, finding, f"Δχ² = {BEST_FIT_CHI2:g}")
        remark = "" if home.finished else "The calls did not suffice to confirm that peak."
        return replace(check, value=chi2, parameters=(name,), remark=remark)

    def _mode_check(self) -> Check:
        outcome = Outcome.PASS if self._probes >= FEWEST_PROBES else Outcome.WEAK
        finding = (
            f"{self._probes:,} probes out to {FARTHEST:g}σ, and climbs from {self._climbs} of the "
            "most promising, found no mode that the model lacks."
        )
        tolerance = f"none within 3σ, or with {MODE_SHARE:.0%} of the mass"
        check = Check("Other modes", Evidence.LIKELIHOOD, outcome, finding, tolerance)
        lowest = min(spot.cost for spot in [self._home, *self._spots])
        for spot in sorted(self._spots, key=lambda spot: spot.cost):
            true, own = 2 * (spot.cost - lowest), float(self._model_chi2(spot.point))
            if true > PROMISING or np.sqrt(max(own, 0)) < np.sqrt(true) + MODE_ERROR:
                continue
            # Short of a ridge it is only a tail, unless it is higher than the first peak.
            if spot.cost > self._home.cost - BEST_FIT_CHI2 and not self._behind_ridge(spot):
                continue
            matters = true < MODE_CHI2 or (spot.finished and self._mass(spot) > MODE_SHARE)
            if matters or not spot.finished:
                name, place = self._place(spot)
                finding = (
                    f"The model {'lacks' if matters else 'may lack'} a mode near {place}. The "
                    f"likelihood has Δχ² = {true:.3g} there, and the model {own:.3g}."
                )
                outcome = Outcome.FAIL if matters else Outcome.DOUBT
                return replace(check, outcome=outcome, finding=finding, parameters=(name,))
        return check

    def _mass(self, peak: Spot) -> float:
        """Roughly, relative to the first peak: from the height and each axis's curvature."""
        calls, log_ratio = self._calls, self._home.cost - peak.cost
        moves = np.vstack([np.diag(calls.widths), -np.diag(calls.widths)]) / 2
        with calls.workers.at_most(calls.workers.calls_left // 8):
            own, first = (
                (-calls.log_likelihood(p.point + moves) - p.cost).reshape(2, -1).sum(axis=0)
                for p in (peak, self._home)
            )
            usable = np.isfinite(own) & np.isfinite(first) & (own > 0) & (first > 0)
            log_ratio += np.log(first[usable] / own[usable]).sum() / 2
        return float(np.exp(min(log_ratio, 0.0)))
