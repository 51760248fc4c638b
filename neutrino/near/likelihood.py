"""The near detector's likelihood, its best fit and its `Target`."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize

from nfconstraint.arrays import Floats, frozen
from nfconstraint.errors import InputError, NFConstraintError
from nfconstraint.neutrino.near import pseudo_data
from nfconstraint.neutrino.near.barlow_beeston import barlow_beeston
from nfconstraint.neutrino.near.binning import MIN_EVENTS, Binning
from nfconstraint.neutrino.near.detector import Detector
from nfconstraint.neutrino.near.histogram import BLOCK, Histogram
from nfconstraint.neutrino.near.systematics import Systematics
from nfconstraint.neutrino.simulation import Events, FluxRelease, as_events
from nfconstraint.neutrino.simulation.derived import completed
from nfconstraint.parameters import quote_names
from nfconstraint.sampling import Seed, checked_count, generator
from nfconstraint.training import Target

# The columns that the detector needs, and the branch of a flat tree that gives each.
NEEDED = {"E_nu": "Enu_true", "p_mu": "ELep", "cos_theta_mu": "CosLep", "pdg_lepton": "PDGLep"}
# Totals that differ by more than this were not scaled to one exposure.
MAX_RATIO = 1.8
# One sample's may be small, so they must also differ by this many errors.
MAX_PULL = 5
# A Jacobian takes a megabyte for each point.
GRADIENT_BLOCK = 8
# Of the differences that give the Hessian, in errors with all other parameters fixed.
HESSIAN_STEP = 1e-3
# The most that -ln L may still be able to fall at the best fit.
MAX_DISTANCE = 1e-5


class NearDetector:
    """Binned data against a reweighted simulation: Barlow-Beeston lite, and a Gaussian prior.

    Args:
        simulation, data: Events from `Detector.observe`. The simulation's weights must scale it
            to the data's exposure.
        systematics, binning: By default, those for the simulation's events.
    """

    def __init__(
        self,
        simulation: Events,
        data: Events,
        systematics: Systematics | None = None,
        binning: Binning | None = None,
    ) -> None:
        for events, what in ((simulation, "simulated"), (data, "data")):
            if len(events) < MIN_EVENTS:
                raise InputError(
                    f"only {len(events)} {what} events pass the selection, which needs a forward "
                    f"muon from a charged current; a fit takes at least {MIN_EVENTS}"
                )
        self.simulation = simulation
        self.systematics = systematics or Systematics.for_events(simulation)
        self.names = self.systematics.names
        self.binning = binning = binning or Binning.for_events(simulation)
        bins = binning.index(simulation)
        self.histogram = Histogram(self.systematics, simulation, bins, len(binning))
        self.data = binning.count(data)
        if empty := np.count_nonzero(self.histogram.nominal == 0):
            raise InputError(f"{empty} of the {len(binning)} bins hold no simulated event")
        self._check_exposure(slice(None), "in all", 0)
        samples = np.repeat(list(binning.grids), list(map(len, binning.grids.values())))
        for sample in binning.grids:
            self._check_exposure(samples == sample, f"in sample {sample}", MAX_PULL)
        unsimulated = data["sample"][~np.isin(data["sample"], simulation["sample"])]
        if len(unsimulated) >= MIN_EVENTS:
            raise InputError(
                f"{len(unsimulated):,} data events are in samples that the simulation lacks, such "
                f"as sample {unsimulated[0]:g}: simulate those too, or leave them out of the data"
            )
        self._relative_variance = self.histogram.variance / self.histogram.nominal**2

    @classmethod
    def simulated(
        cls, interactions: int = 1_000_000, seed: Seed = 1, release: FluxRelease | None = None
    ) -> "NearDetector":
        """From the built-in generator, with as many independent interactions for pseudo-data."""
        count, rng = checked_count(interactions, "interactions", least=2), generator(seed)
        both = (pseudo_data.generate(count, rng, release) for _ in range(2))
        return cls._observing(both, rng, release)

    @classmethod
    def from_events(
        cls, events: Any, seed: Seed = 1, release: FluxRelease | None = None
    ) -> "NearDetector":
        """From a table or a file of interactions: half are the simulation, and half pseudo-data."""
        events, rng = completed(as_events(events)), generator(seed)
        for name, branch in NEEDED.items():
            if name not in events:
                raise InputError(
                    f"the events need {name!r}, which follows from {branch!r} in a NUISANCE flat "
                    f"tree, but have only {quote_names(events.names, 30)}"
                )
        return cls._observing(pseudo_data.halve(events, rng), rng, release)

    @classmethod
    def _observing(
        cls, both: Iterable[Events], rng: np.random.Generator, release: FluxRelease | None
    ) -> "NearDetector":
        """`both` are the interactions of the simulation and of the data."""
        simulation, data = (Detector().observe(events, rng) for events in both)
        systematics = Systematics.for_events(simulation, release) if release else None
        return cls(simulation, data, systematics)

    def nll(self, x: Any) -> Any:
        """-ln L with the prior, at one point or at each row. It is infinite outside the bounds."""
        points = self.systematics.parameters.as_points(x)
        rows = np.atleast_2d(points)
        values = np.full(len(rows), np.inf)
        for block in self._blocks_inside(rows, BLOCK):
            values[block] = self._terms(rows[block], self.histogram.rates(rows[block]))[0]
        return values if points.ndim == 2 else float(values[0])

    def nll_and_gradient(self, x: Any) -> tuple[Any, Floats]:
        """The gradient is NaN outside the bounds."""
        points = self.systematics.parameters.as_points(x)
        rows = np.atleast_2d(points)
        values, gradients = np.full(len(rows), np.inf), np.full(rows.shape, np.nan)
        for block in self._blocks_inside(rows, GRADIENT_BLOCK):
            values[block], gradients[block] = self._with_gradient(rows[block])
        return (values, gradients) if points.ndim == 2 else (float(values[0]), gradients[0])

    def gradient(self, x: Any) -> Floats:
        return self.nll_and_gradient(x)[1]

    def fit(self) -> tuple[Floats, Floats]:
        """The best fit, and the inverse of the Hessian there."""
        return self._fitted

    def target(self) -> Target:
        best_fit, covariance = self.fit()
        return Target(
            nll=self.nll,
            gradient=self.gradient,  # apart, so that a Markov chain does not pay for it
            vectorized=True,
            names=self.names,
            lower=self.systematics.lower,
            upper=self.systematics.upper,
            best_fit=best_fit,
            covariance=covariance,
        )

    def _check_exposure(self, bins: Any, where: str, errors: float) -> None:
        expected, observed = self.histogram.nominal[bins].sum(), self.data[bins].sum()
        significant = abs(observed - expected) > errors * np.sqrt(
            observed + self.histogram.variance[bins].sum()
        )
        if significant and not 1 / MAX_RATIO < observed / expected < MAX_RATIO:
            raise InputError(
                f"{where}, the simulation expects {expected:.4g} events and the data hold "
                f"{observed:.4g}: weight the simulation to the data's exposure in each beam mode, "
                "and number the samples alike"
            )

    def _blocks_inside(self, rows: Floats, size: int) -> list[np.ndarray]:
        inside = np.flatnonzero(self.systematics.parameters.contains(rows))
        return [inside[start : start + size] for start in range(0, len(inside), size)]

    def _terms(self, rows: Floats, rates: Floats) -> tuple[Floats, Floats, Floats]:
        """-ln L, its derivatives by the rates, and the gradient of the prior's part."""
        by_bin, by_rate = barlow_beeston(rates, self.data, self._relative_variance)
        shifts = rows - self.systematics.nominal
        pulls = shifts @ self.systematics.prior.precision
        return by_bin.sum(axis=1) + np.vecdot(pulls, shifts) / 2, by_rate, pulls

    def _with_gradient(self, rows: Floats) -> tuple[Floats, Floats]:
        rates, jacobian = self.histogram.jacobian(rows)
        values, by_rate, pulls = self._terms(rows, rates)
        with np.errstate(invalid="ignore"):  # where data meet a rate of zero
            return values, (by_rate[:, None] @ jacobian)[:, 0] + pulls

    def _expected_errors(self, point: Floats) -> Floats:
        """Each parameter's error with the others fixed, for data that equal the rates."""
        rates, jacobian = self.histogram.jacobian(point)
        variance = rates + self._relative_variance * rates**2
        return (1 / variance @ jacobian**2 + np.diag(self.systematics.prior.precision)) ** -0.5

    @cached_property
    def _fitted(self) -> tuple[Floats, Floats]:
        start, lower, upper = self.systematics.nominal, *self.systematics.parameters.limits
        scale = self._expected_errors(start)

        def scaled(z: Floats) -> tuple[float, Floats]:
            values, gradients = self._with_gradient((start + scale * z)[None])
            return values[0], gradients[0] * scale

        bounds = optimize.Bounds((lower - start) / scale, (upper - start) / scale)
        options = {"ftol": 0, "gtol": 1e-6, "maxcor": 100}
        found = optimize.minimize(scaled, 0 * start, jac=True, bounds=bounds, options=options)
        steps = HESSIAN_STEP * np.eye(len(start))
        hessian = np.array([scaled(found.x + h)[1] - scaled(found.x - h)[1] for h in steps])
        hessian = (hessian + hessian.T) / (4 * HESSIAN_STEP)
        if not np.linalg.eigvalsh(hessian)[0] > 0:
            raise NFConstraintError("the near-detector fit ended where the Hessian is not positive")
        covariance = np.linalg.inv(hessian)
        free = found.jac * ((found.x > bounds.lb) & (found.x < bounds.ub))
        if not free @ covariance @ free / 2 < MAX_DISTANCE:
            raise NFConstraintError(f"the near-detector fit did not converge: {found.message}")
        best_fit = np.clip(start + scale * found.x, lower, upper)
        return frozen(best_fit), frozen(covariance * np.outer(scale, scale))
