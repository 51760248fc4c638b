"""Learning the density (figures 1 and 2), from the generator and from real simulated events."""

from typing import Any

from nfconstraint.neutrino.density import EventDensity, fit_density, goodness_of_fit
from nfconstraint.neutrino.density.plots import plot_latent, plot_training
from nfconstraint.neutrino.oscillation import Component, Likelihood, posterior, pseudo_experiment
from nfconstraint.neutrino.oscillation.plots import plot_posterior
from nfconstraint.neutrino.oscillation.probability import UNITS
from nfconstraint.neutrino.simulation import Events
from nfconstraint.neutrino.studies.oscillation.experiments import pull
from nfconstraint.neutrino.studies.oscillation.section import Check, Section, span
from nfconstraint.neutrino.studies.oscillation.settings import (
    FIRST_OCTANT,
    GENERATOR,
    OSCILLATION,
    TRUTHS,
    Study,
)

TRAINING_SHARE = 0.8
MAX_PULL = 3


def learn(study: Study) -> EventDensity:
    events = GENERATOR.weighted(study.size.training_events, study.rng("training"))
    return fit_density(events, steps=study.size.steps, seed=study.seed)


def density_checks(study: Study, density: EventDensity) -> Section:
    unseen = GENERATOR.generate(study.size.test_events, study.rng("test"))
    test = goodness_of_fit(density, unseen)
    rows = [
        ["Unseen events", "χ²", "Degrees of freedom", "p", *(f"p of {n}" for n in test.marginals)],
        [f"{len(unseen):,}", f"{test.chi2:.1f}", str(test.dof)]
        + [f"{p:.2g}" for p in (test.p_value, *test.marginals.values())],
    ]
    check = Check("χ² test of the density", f"p = {test.p_value:.2g}", "no misfit", test.passed)
    figures = {"figure_1": plot_training(density), "figure_2": plot_latent(density, unseen)}
    return Section("The density in the latent space", "goodness_of_fit", rows, [check], figures)


def recovery(study: Study, events: Events) -> Section:
    """Train on most of the events, oscillate the rest at each of the paper's points, and fit."""
    rng = study.rng("recovery")
    training, rest = events.split(TRAINING_SHARE, rng)
    density = fit_density(training, steps=study.size.recovery_steps, seed=study.seed)
    rows = [["Events", "Parameter", "True", "Best fit", "95% interval", "Off by (σ)"]]
    pulls, figures = [], dict[str, Any]()
    for truth in study.each("Fitting the other events", TRUTHS):
        data, count = pseudo_experiment(rest, OSCILLATION, truth, seed=rng)
        likelihood = Likelihood(data, Component(density, count, OSCILLATION))
        found = posterior(likelihood, within=FIRST_OCTANT)
        for name, (heading, scale) in UNITS.items():
            pulls.append(pull(found, name, truth[name]))
            values = (f"{point[name] * scale:.4f}" for point in (truth, found.best_fit))
            interval = span(name, found.interval(name))
            rows.append([f"{len(data):,}", heading, *values, interval, f"{pulls[-1]:+.2f}"])
        figures = figures or {"recovery": plot_posterior(found, truth)}
    check = Check.below("Worst miss on the given events", max(map(abs, pulls)), MAX_PULL, "{:.2f}σ")
    title = f"Trained on {len(training):,} of the given events, and fitted to {len(rest):,} others"
    return Section(title, "recovery", rows, [check], figures)
