"""`fit_density`: from simulated events to an event density."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import nfconstraint
from nfconstraint.arrays import Floats
from nfconstraint.document import About
from nfconstraint.errors import InputError
from nfconstraint.flow import Flow
from nfconstraint.neutrino.density.conditional import Conditional, Parts
from nfconstraint.neutrino.density.event_density import EventDensity
from nfconstraint.neutrino.density.rate import fit_rate, relative_rate
from nfconstraint.neutrino.density.record import KEY, Description, RateTerm
from nfconstraint.neutrino.density.sample import Sample, bounded_columns, checked_sample, split
from nfconstraint.neutrino.simulation import as_events
from nfconstraint.parameters import Parameters
from nfconstraint.sampling import checked_count, generator

SURVEY_ROWS = 200_000
MIN_MAX_SCORE, SCORE_MARGIN = 6.0, 0.5


def fit_density(
    events: Any,
    observables: Iterable[str] = ("p_mu", "theta_mu"),
    *,
    energy: str = "E_nu",
    nuisances: Iterable[str] = (),
    nominal: Any = None,
    lower: Mapping[str, float] | None = None,
    upper: Mapping[str, float] | None = None,
    steps: int | None = None,
    seed: int = 1,
    progress: bool = True,
) -> EventDensity:
    """Learn the density of unoscillated simulated events, by maximum likelihood.

    Args:
        events: A table or the path of a file, with weights or without.
        observables: The columns that the data have too.
        energy: The column of the true neutrino energy.
        nuisances: Columns that hold the values at which each event was simulated, or to which
            `vary` reweighted it. The weights of the events at one point add up to the rate there.
        nominal: Their central values, at which the rate is 1.
        lower, upper: Bounds by name, such as a selection's cuts. The muon's columns and the energy
            have their physical bounds anyway.
        steps: The length of training. By default it grows with the number of events.
    """
    from nfconstraint.assembly import assemble
    from nfconstraint.neutrino.density.coordinates import Coordinates, support
    from nfconstraint.neutrino.density.family import EventFamily
    from nfconstraint.neutrino.density.fitting import maximise, sizes_for, steps_for
    from nfconstraint.training.progress import Display

    began, seed = time.monotonic(), checked_count(seed, "seed")
    steps = None if steps is None else checked_count(steps, "steps", least=1)
    nuisances, observables = _listed(nuisances), _listed(observables)
    parameters, count = (
        bounded_columns(nuisances, observables, energy, lower, upper),
        len(nuisances),
    )
    sample = checked_sample(as_events(events, parameters.names), parameters, count)
    central = _checked_nominal(nominal, nuisances, sample)
    log_rate, total = _rate(sample, central)
    fitted, apart, worth = split(sample, count, seed)
    del sample
    survey = fitted.at_most(SURVEY_ROWS)
    coordinates = Coordinates(parameters, count, survey.points, survey.weights)
    family, steps = EventFamily(coordinates, count, sizes_for(worth)), steps or steps_for(worth)
    with Display(progress, 0) as display:
        display.stage("Learning the event density")
        density, curve = maximise(
            family,
            (fitted, apart),
            worth,
            steps,
            generator(seed),
            lambda f: display.training(f, None),
        )
    seen = np.vstack([fitted.points, apart.points])
    reach = np.transpose(list(map(support, seen.T, parameters.lower, parameters.upper)))
    reach[0, -1] = max(reach[0, -1], seen[:, -1].min() / 2)
    parts = Parts(density, count, tuple(reach[:, -1]))
    blocks = np.array_split(survey.points[:, :-1], 50)
    score = max(abs(Conditional(parts, block).observable_scores).max() for block in blocks)
    description = Description(
        nominal=central.tolist(),
        log_rate=log_rate,
        total=total,
        simulated=np.transpose([seen.min(axis=0), seen.max(axis=0)]).tolist(),
        support=reach.T.tolist(),
        max_score=max(MIN_MAX_SCORE, score + SCORE_MARGIN),
        curve=tuple(curve),
    )
    stored = {k: v for k, v in density.weights.items() if not k.endswith(".inverse")}
    model = assemble(parameters, density.architecture, stored)
    provenance: dict[str, Any] = {
        "nfconstraint": nfconstraint.__version__,
        "method": "maximum likelihood on simulated events",
        "events": len(seen),
        "effective_events": round(worth),
        "steps": steps,
        "seed": seed,
        "seconds": round(time.monotonic() - began, 1),
    }
    about = About(provenance=provenance, metadata={KEY: description.model_dump(mode="json")})
    return EventDensity(Flow(replace(model, about=about)))


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _checked_nominal(nominal: Any, names: list[str], sample: Sample) -> Floats:
    if (nominal is None) != (not names):
        raise InputError("give nuisances= and their central values, nominal=, together")
    if not names:
        return np.empty(0)
    nuisances, values = Parameters(names), sample.points[:, : len(names)]
    central = nuisances.as_points(nominal, "nominal")
    if central.ndim != 1:
        raise InputError("nominal must have one value for each nuisance parameter")
    if (far := (central < values.min(axis=0)) | (central > values.max(axis=0))).any():
        raise InputError(
            f"the nominal value of {nuisances.quote(far)} is outside the simulated ones"
        )
    return central


def _rate(sample: Sample, nominal: Floats) -> tuple[tuple[RateTerm, ...], float]:
    """Its dependence on the nuisance parameters, and the total weight at their nominal values."""
    if not len(nominal):
        return (), float(sample.weights.sum())
    terms = fit_rate(sample.points[:, : len(nominal)] - nominal, sample.weights)
    offsets = sample.at_most(SURVEY_ROWS).points[:, : len(nominal)] - nominal
    return terms, float(sample.weights.sum() / relative_rate(terms, offsets).mean())
