"""One experiment with systematics, at each of the three levels of the paper's section V."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from iminuit import Minuit
from iminuit.cost import NormalConstraint

from nfconstraint.arrays import Array, Floats, namespace
from nfconstraint.errors import NFConstraintError
from nfconstraint.flow import Flow
from nfconstraint.neutrino.density import EventDensity, fit_density, vary
from nfconstraint.neutrino.oscillation import (
    Component,
    Likelihood,
    Oscillation,
    posterior,
    profile_fit,
    pseudo_experiment,
)
from nfconstraint.neutrino.oscillation.plots import plot_posterior
from nfconstraint.neutrino.oscillation.probability import NO_OSCILLATION, UNITS
from nfconstraint.neutrino.simulation.kinematics import elastic_energy
from nfconstraint.neutrino.studies.oscillation.section import Check, Section, span
from nfconstraint.neutrino.studies.oscillation.settings import (
    FIRST_OCTANT,
    GENERATOR,
    OSCILLATION,
    TRUTHS,
    Study,
)
from nfconstraint.training import Target, train

NAMES = ("flux_norm", "flux_peak", "missing_energy")
NOMINAL, PRIOR_SIGMAS = np.array([1.0, 0.0, 0.0]), np.array([0.1, 0.3, 0.05])
TRUE_NUISANCES, TRUTH = np.array([1.05, -0.1, 0.03]), TRUTHS[2]
# Events without oscillation. About 500 survive at the far detector, and the near sample is
# smaller still, so that it leaves a systematic error worth comparing.
NEAR_COUNT, FAR_COUNT = 100, 2000
POOL = 200_000
FLUX_PEAK = 0.6  # GeV
FLUX_WIDTH, RESOLUTION = 0.15, 0.1  # as shares of the energy
NEAR_CALLS = 6000
# The conditional density is trained this far to each side: wide throws show the response best.
THROWS, REACH = 2048, 0.6
LEVELS = (0.68, 0.95)
PRECISION, AGREEMENT, LEAST_WIDENING = 0.02, 0.1, 0.3
ALONE, JOINT = "No systematics", "3: joint fit"


def reweight(events: Any, values: Array) -> Array:
    """The flux's size and peak, and a dial that favours energies above what the muon suggests."""
    norm, peak, missing = values
    energy, suggested = events["E_nu"], elastic_energy(events["p_mu"], np.cos(events["theta_mu"]))
    excess = np.tanh((energy / suggested - 1) / RESOLUTION)
    side = np.tanh(np.log(energy / FLUX_PEAK) / FLUX_WIDTH)
    return norm * namespace(values).exp(peak * side + missing * excess)


def three_levels(study: Study, density: EventDensity) -> Section:
    rng = study.rng("systematics")
    pool = GENERATOR.generate(POOL, rng)
    pool = pool.with_weights(reweight(pool, TRUE_NUISANCES))

    def detector(count: float, oscillation: Oscillation, truth: Mapping[str, float]) -> Likelihood:
        true_count = count * pool.total / POOL
        data, _ = pseudo_experiment(pool, oscillation, truth, count=true_count, seed=rng)
        signal = Component(density, count, oscillation, reweight=reweight, nuisances=NAMES)
        return Likelihood(data, signal)

    far = detector(FAR_COUNT, OSCILLATION, TRUTH)
    near = detector(NEAR_COUNT, NO_OSCILLATION, {})
    near_cost = near + NormalConstraint(NAMES, NOMINAL, PRIOR_SIGMAS)
    flow = _near_flow(study, near_cost)
    conditional = Likelihood(far.data, _conditional(study))
    at_best = dict(zip(NAMES, flow.mode.tolist(), strict=True))
    ways: dict[str, tuple[Likelihood, dict[str, Any]]] = {
        "1: reweighted": (far, {"constraint": flow}),
        "2: conditional density": (conditional, {"constraint": flow}),
        JOINT: (far, {"constraint": near_cost, "start": at_best}),
        ALONE: (far, {"fixed": at_best}),
    }
    posteriors = {}
    ends: dict[str, dict[str, Floats]] = {"Profiled": {}, "Marginalised": {}}
    for label, (likelihood, how) in study.each("Three levels", list(ways.items())):
        ends["Profiled"][label] = _minos(profile_fit(likelihood, within=FIRST_OCTANT, **how))
        precision = PRECISION * np.sqrt(study.size.looseness)
        found = posterior(
            likelihood, within=FIRST_OCTANT, seed=study.seed, precision=precision, **how
        )
        ends["Marginalised"][label] = np.array(
            [[found.interval(n, cl) for cl in LEVELS] for n in UNITS]
        )
        posteriors[label] = found
    rows, checks = _compared(ends, AGREEMENT * np.sqrt(study.size.looseness))
    title = f"Systematics: {len(far.data)} far and {len(near.data)} near events"
    return Section(
        title, "systematics", rows, checks, {"systematics": plot_posterior(posteriors, TRUTH)}
    )


def _near_flow(study: Study, cost: Any) -> Flow:
    fit = Minuit(cost, *NOMINAL).migrad().hesse()
    target = Target.from_minuit(fit)
    return train(target, max_calls=NEAR_CALLS, workers=0, seed=study.seed)


def _conditional(study: Study) -> Component:
    """A density conditional on the two dials. The flux's size is a plain factor on it."""
    rng = study.rng("conditional")
    throws = rng.uniform(-REACH, REACH, (THROWS, len(NAMES[1:])))
    events = GENERATOR.weighted(study.size.conditional_events, rng)

    def dials(events: Any, values: Floats) -> Floats:
        return reweight(events, np.array([1, *values]))

    density = fit_density(
        vary(events, dials, throws, NAMES[1:], seed=study.seed),
        nuisances=NAMES[1:],
        nominal=NOMINAL[1:],
        steps=study.size.conditional_steps,
        seed=study.seed,
    )
    return Component(
        density, FAR_COUNT, OSCILLATION, reweight=lambda _, values: values[0], nuisances=NAMES[:1]
    )


def _minos(fit: Minuit) -> Floats:
    """The ends of the intervals, (parameters, levels, 2)."""
    ends = np.empty((len(UNITS), len(LEVELS), 2))
    for j, level in enumerate(LEVELS):
        fit.minos(*UNITS, cl=level)
        for i, name in enumerate(UNITS):
            if not (errors := fit.merrors[name]).is_valid:
                raise NFConstraintError(f"MINOS found no {level:.0%} interval for {name}")
            ends[i, j] = fit.values[name] + np.array([errors.lower, errors.upper])
    return ends


def _compared(
    ends: dict[str, dict[str, Floats]], agreement: float
) -> tuple[list[list[str]], list[Check]]:
    headings = [f"{heading}, {level:.0%}" for heading, _ in UNITS.values() for level in LEVELS]
    rows, checks = [["Nuisances", "Level", *headings]], []
    for method, found in ends.items():
        for label in found:
            spans = (
                span(n, pair) for n, own in zip(UNITS, found[label], strict=True) for pair in own
            )
            rows.append([method, label, *spans])
        sigmas = np.ptp(found[JOINT][:, 0], axis=1) / 2
        spread = np.ptp([own for label, own in found.items() if label != ALONE], axis=0)
        worst = float((spread / sigmas[:, None, None]).max())
        widening = float(np.ptp(found[JOINT][1, 1]) / np.ptp(found[ALONE][1, 1]) - 1)
        widens = f"{widening:.0%}", f"≥ {LEAST_WIDENING:.0%}", widening >= LEAST_WIDENING
        checks.append(Check(f"{method}: Δm² interval widens by", *widens))
        checks.append(
            Check.below(f"{method}: the levels' ends differ by", worst, agreement, "{:.3f}σ")
        )
    return rows, checks
