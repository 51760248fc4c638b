"""Table 2: the bias of the flow and of the histogram, on weighted Asimov data."""

from nfconstraint.neutrino.density import EventDensity
from nfconstraint.neutrino.oscillation import Asimov, HistogramDensity
from nfconstraint.neutrino.oscillation.probability import UNITS
from nfconstraint.neutrino.studies.oscillation.section import Check, Section
from nfconstraint.neutrino.studies.oscillation.settings import GENERATOR, OSCILLATION, TRUTHS, Study

BATCHES = 16
# Half of the paper's worst.
MAX_BIAS = {"theta": 1e-3, "dm2": 0.6e-6}


def bias_table(study: Study, density: EventDensity) -> Section:
    size, rng = study.size, study.rng("asimov")
    methods: dict[str, EventDensity | HistogramDensity] = {"Flow": density}
    for bins, energy_bins in size.binnings:
        histogram = HistogramDensity(study.histogram_events, bins=bins, energy_bins=energy_bins)
        methods[f"Histogram {bins}×{bins}×{energy_bins}"] = histogram
    rows, flow = [["Parameter", "True", "Asimov error", *methods]], []
    for truth in study.each("Asimov data", [TRUTHS[0], TRUTHS[3]]):
        batches = (GENERATOR.weighted(size.asimov_events, rng) for _ in range(BATCHES))
        asimov = Asimov(batches, OSCILLATION, truth, rows=size.asimov_rows, seed=rng)
        biases = [asimov.bias(method) for method in methods.values()]
        flow.append(biases[0])
        for name, (heading, scale) in UNITS.items():
            values = (f"{bias.values[name] * scale:+.5f}" for bias in biases)
            error = f"{flow[-1].errors[name] * scale:.5f}"
            rows.append([heading, f"{truth[name] * scale:.4g}", error, *values])
    checks = []
    for name, (heading, scale) in UNITS.items():
        goal = MAX_BIAS[name] * size.looseness * scale
        worst = max(abs(bias.values[name]) for bias in flow) * scale
        noise = max(bias.errors[name] for bias in flow) * scale
        checks.append(Check.below(f"Bias in {heading}", worst, goal, "{:.5f}"))
        checks.append(Check.below(f"Asimov error in {heading}", noise, goal / 3, "{:.5f}"))
    return Section("Table 2: best fit minus truth, in the first octant", "table_2", rows, checks)
