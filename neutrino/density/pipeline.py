"""`fit_density`: from simulated events to an event density."""

import sys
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
from nfconstraint.model import Model
from nfconstraint.neutrino.density.coordinates import support
from nfconstraint.neutrino.density.event_density import EventDensity
from nfconstraint.neutrino.density.goodness import goodness_of_fit
from nfconstraint.neutrino.density.rate import fit_rate, relative_rate
from nfconstraint.neutrino.density.record import Description, RateTerm, as_metadata
from nfconstraint.neutrino.density.sample import (
    SURVEY_ROWS,
    Sample,
    blocks,
    bounded_columns,
    checked_sample,
    split,
)
from nfconstraint.neutrino.simulation import Events
from nfconstraint.parameters import Parameters
from nfconstraint.sampling import checked_count
from nfconstraint.training.progress import Display

# Data are refused this many σ out in the latent space, unless simulated events come near that.
LATENT_REACH, LATENT_MARGIN = 5.6, 0.5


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
    began, seed = time.monotonic(), checked_count(seed, "seed")
    nuisances, observables = _listed(nuisances), _listed(observables)
    parameters = bounded_columns(nuisances, observables, energy, lower, upper)
    sample = checked_sample(events, parameters, len(nuisances))
    nominal = _checked_nominal(nominal, nuisances, sample)
    facts = _rate(sample, nominal) | _ranges(sample, parameters)
    parts = split(sample, len(nuisances), seed)
    del sample

    # This loads JAX, which a refusal and a user of the result can do without.
    from nfconstraint.neutrino.density.fitting import default_steps, learn

    def rate(values: Floats) -> Floats:
        return relative_rate(facts["log_rate"], values - facts["nominal"])

    steps = default_steps(parts.worth) if steps is None else checked_count(steps, "steps", least=1)
    with Display(progress, 0) as display:
        display.stage("Learning the event density")
        model, curve = learn(parameters, len(nuisances), parts, rate, steps, seed, display)
    latent_support = _latent_support(model, len(nuisances), parts.fitted.at_most(SURVEY_ROWS))
    description = Description(**facts, latent_support=latent_support, curve=tuple(curve))
    flow = Flow(model).with_metadata(as_metadata(description, model))
    passed, verdict = _verdict(EventDensity(flow), parts.apart)
    if progress:
        print(verdict, file=sys.stderr)
    provenance: dict[str, Any] = {
        "nfconstraint": nfconstraint.__version__,
        "events": len(parts.fitted),
        "effective_events": round(parts.worth),
        "steps": steps,
        "seed": seed,
        "seconds": round(time.monotonic() - began, 1),
        "passed": passed,
        "notes": [verdict],
    }
    about = About(provenance=provenance, metadata=flow.metadata)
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


def _rate(sample: Sample, nominal: Floats) -> dict[str, Any]:
    terms: tuple[RateTerm, ...] = ()
    total, count = sample.weights.sum(), len(nominal)
    if count:
        terms = fit_rate(sample.points[:, :count] - nominal, sample.weights)
        some = sample.at_most(SURVEY_ROWS)
        rates = [relative_rate(terms, block[:, :count] - nominal) for block in blocks(some.points)]
        total *= np.average(1 / np.concatenate(rates), weights=some.weights)
    return {"nominal": nominal.tolist(), "log_rate": terms, "total": total}


def _ranges(sample: Sample, parameters: Parameters) -> dict[str, Any]:
    columns = sample.points[sample.weights > 0].T
    simulated = np.c_[columns.min(axis=1), columns.max(axis=1)]
    reach = np.array(list(map(support, columns, parameters.lower, parameters.upper)))
    reach[-1, 0] = max(reach[-1, 0], simulated[-1, 0] / 2)
    return {"simulated": simulated.tolist(), "support": reach.tolist()}


def _latent_support(model: Model, nuisances: int, sample: Sample) -> Any:
    scores = np.vstack(
        [model.density.to_base(rows)[:, nuisances:-1] for rows in blocks(sample.points)]
    )
    low = np.minimum(scores.min(axis=0) - LATENT_MARGIN, -LATENT_REACH)
    high = np.maximum(scores.max(axis=0) + LATENT_MARGIN, LATENT_REACH)
    return np.c_[low, high].tolist()


def _verdict(density: EventDensity, apart: Sample) -> tuple[bool, str]:
    events = Events(dict(zip(density.flow.names, apart.points.T, strict=True)), apart.weights)
    try:
        test = goodness_of_fit(density, events)
    except InputError as error:
        return False, f"The density is untested: {error}"
    return test.passed, f"The χ² test on {len(apart):,} events kept apart {test}"
