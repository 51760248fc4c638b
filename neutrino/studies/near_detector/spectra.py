"""The paper's flux predictions: each beam mode's reweighted events against true energy."""

import numpy as np

from nfconstraint.neutrino.near import Histogram, NearDetector
from nfconstraint.neutrino.simulation.flux import BEAMS
from nfconstraint.report import Observable

TITLES = {"numode": "FHC flux", "anumode": "RHC flux"}
BINS, MAX_ENERGY = 20, 2.82


def spectra(near: NearDetector) -> list[Observable]:
    """One for each beam mode that has events, in bins that are equally filled."""
    events, found = near.simulation, []
    for beam, neutrino in BEAMS.items():
        own = events.select((events["pdg_nu"] == neutrino) & (events["E_nu"] < MAX_ENERGY))
        if len(own) < BINS:
            continue
        edges = np.unique(np.quantile(own["E_nu"], np.linspace(0, 1, BINS + 1), method="lower"))
        bins, widths = np.searchsorted(edges[1:-1], own["E_nu"], "right"), np.diff(edges)
        per_gev = own.with_weights(own.each_weight / widths[bins])
        rates = Histogram(near.systematics, per_gev, bins, len(widths)).rates
        labels = {"x_label": "True Eν (GeV)", "y_label": "Events / GeV"}
        found.append(Observable(rates, title=TITLES[beam], edges=edges, vectorized=True, **labels))
    return found
