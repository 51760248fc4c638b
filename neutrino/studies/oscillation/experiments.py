"""The ten experiments (table 1 and figure 3), and the coverage of many small ones."""

from itertools import product

import numpy as np
from scipy import stats

from nfconstraint.neutrino.density import EventDensity
from nfconstraint.neutrino.oscillation import (
    Component,
    HistogramDensity,
    Likelihood,
    Posterior,
    posterior,
    pseudo_experiment,
)
from nfconstraint.neutrino.oscillation.plots import draw_contours, draw_legend
from nfconstraint.neutrino.oscillation.probability import UNITS
from nfconstraint.neutrino.plotting import new_figure
from nfconstraint.neutrino.studies.oscillation.section import Check, Section
from nfconstraint.neutrino.studies.oscillation.settings import (
    FEW_EVENTS,
    FIRST_OCTANT,
    GENERATOR,
    OSCILLATION,
    TRUTHS,
    Study,
)

DRAWN = (1, 2, 7, 8)
# The worst of twenty honest pulls is beyond this once in a hundred studies.
MAX_PULL = 3.5
COVERAGE_MARGIN, COVERAGE_EXPERIMENTS = 0.03, 400


def ten_experiments(study: Study, density: EventDensity) -> Section:
    """As in the paper, both octants are fitted, and an interval for θ spans them."""
    bins, energy_bins = study.size.binnings[-1]
    histogram = HistogramDensity(study.histogram_events, bins=bins, energy_bins=energy_bins)
    methods, rng = {"Flow": density, "Histogram": histogram}, study.rng("experiments")
    figure = new_figure(10, 8)
    panels = dict(zip(DRAWN, figure.subplots(2, 2).flat, strict=True))
    rows, pulls, areas = [["Experiment", "Events", "Parameter", "True", *methods]], [], []
    plans = list(enumerate(product(TRUTHS, (FEW_EVENTS, study.size.many_events)), start=1))
    for number, (truth, size) in study.each("Ten experiments", plans):
        data, count = pseudo_experiment(GENERATOR, OSCILLATION, truth, observed=size, seed=rng)
        found = {
            label: posterior(Likelihood(data, Component(method, count, OSCILLATION)))
            for label, method in methods.items()
        }
        for name, (heading, scale) in UNITS.items():
            results = (_with_errors(one, name) for one in found.values())
            rows.append(
                [str(number), str(len(data)), heading, f"{truth[name] * scale:.4g}", *results]
            )
            pulls.append(pull(found["Flow"], name, truth[name]))
        areas.append(found["Histogram"].area() / found["Flow"].area() - 1)
        if number in panels:
            draw_contours(panels[number], found, truth)
            panels[number].set_title(f"Experiment {number}: {len(data):,} events")
    draw_legend(figure, found, truth)
    title = (
        f"Table 1: best fits and 95% intervals. The histogram, {bins} × {bins} × {energy_bins}, "
        f"changes the 95% regions' area by {np.mean(areas):+.1%} ± {np.std(areas, ddof=1):.1%}"
    )
    check = Check.below("Worst miss in table 1", max(map(abs, pulls)), MAX_PULL, "{:.2f}σ")
    return Section(title, "table_1", rows, [check], {"figure_3": figure})


def coverage(study: Study, density: EventDensity) -> Section:
    """The experiments take the five true points in turn."""
    rng, total = study.rng("coverage"), study.size.coverage_experiments
    signals = []
    for truth in TRUTHS:
        # A hundred experiments in one give the exposure at which `FEW_EVENTS` are expected.
        _, count = pseudo_experiment(
            GENERATOR, OSCILLATION, truth, observed=100 * FEW_EVENTS, seed=rng
        )
        signals.append(Component(density, count / 100, OSCILLATION))
    pulls = np.empty(total)
    for i in study.each(f"{total} experiments of {FEW_EVENTS} events", range(total)):
        truth, signal = TRUTHS[i % len(TRUTHS)], signals[i % len(TRUTHS)]
        data, _ = pseudo_experiment(GENERATOR, OSCILLATION, truth, count=signal.count, seed=rng)
        found = posterior(Likelihood(data, signal), within=FIRST_OCTANT)
        pulls[i] = pull(found, "dm2", truth["dm2"])
    shares = {
        level: np.mean(abs(pulls) < stats.norm.isf((1 - level) / 2)) for level in (0.68, 0.95)
    }
    rows = [["Interval", "Covers", "Its error"]] + [
        [f"{level:.0%}", f"{share:.1%}", f"{np.sqrt(level * (1 - level) / total):.1%}"]
        for level, share in shares.items()
    ]
    margin = COVERAGE_MARGIN * max(np.sqrt(COVERAGE_EXPERIMENTS / total), 1)
    goal = f"{0.95 - margin:.0%} to {min(0.95 + margin, 1):.0%}"
    passed = bool(abs(shares[0.95] - 0.95) <= margin + 1e-9)
    check = Check("Coverage of the 95% interval for Δm²", f"{shares[0.95]:.1%}", goal, passed)
    title = f"Coverage of Δm² in {total} experiments of {FEW_EVENTS} events"
    return Section(title, "coverage", rows, [check])


def pull(found: Posterior, name: str, true: float) -> float:
    """The posterior's weight above the truth, as a number of σ. θ is folded into one octant."""
    below = found.probability(name, upper=true)
    if name == "theta":
        below += found.probability(name, lower=np.pi / 2 - true)
    return float(stats.norm.isf(np.clip(below, 1e-12, 1 - 1e-12)))


def _with_errors(found: Posterior, name: str) -> str:
    scale, best = UNITS[name][1], found.best_fit[name]
    lower, upper = (scale * (end - best) for end in found.interval(name))
    return f"{scale * best:.4f} {upper:+.4f} {lower:+.4f}"
