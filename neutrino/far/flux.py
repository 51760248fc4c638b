"""The flux at the far detector, with the uncertainty that the near detector leaves."""

import numpy as np
from numpy.typing import ArrayLike

from nfconstraint import sampling
from nfconstraint.adapters.prediction import Prediction
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.files import PathLike
from nfconstraint.flow import Flow, as_flow
from nfconstraint.neutrino.far.link import Link
from nfconstraint.neutrino.far.oscillation import UNOSCILLATED, OscillationPoint
from nfconstraint.neutrino.near import FluxParameters
from nfconstraint.neutrino.simulation import T2K_BASELINE, FluxRelease
from nfconstraint.neutrino.simulation.columns import MAX_MEDIAN_GEV
from nfconstraint.neutrino.simulation.flux import MAIN_FLAVOUR
from nfconstraint.parameters import as_floats
from nfconstraint.prior import Gaussian

# Into how many steps a bin is cut, to follow the oscillation across it.
STEPS = 200


def predict_far_flux(
    flow: Flow | PathLike,
    release: FluxRelease,
    edges: ArrayLike,
    beam: str = "numode",
    flavour: str | None = None,
    oscillation: OscillationPoint = UNOSCILLATED,
    *,
    parameters: FluxParameters | None = None,
    baseline: float = T2K_BASELINE,
    count: int = 10_000,
    seed: sampling.Seed = None,
) -> Prediction:
    """The far flux in bins of true energy, per cm² and 1e21 protons on target, over throws.

    The flow has the release's far-detector parameters, or only its near ones. If it has other flux
    parameters, give them as `parameters`; the release then gives only the nominal flux.
    """
    flux, edges = release.flux("sk", beam, flavour), checked_edges(edges)
    if oscillation.sin2_2theta and flavour in ("nue", "nueb"):
        raise InputError(
            f"the oscillation is that of muon neutrinos, and says nothing of {flavour}"
        )
    if parameters is None:
        names, covariance = release.names, release.covariance
        first, cuts = release.bins("sk", beam, flavour)
    elif flavour in (None, MAIN_FLAVOUR[beam]) and ("sk", beam) in parameters.bins:
        names, covariance = parameters.names, parameters.covariance
        first, cuts = parameters.bins["sk", beam]
    else:
        raise InputError(f"none of the flux parameters scales {flavour or 'the flux'} in {beam}")

    steps = np.linspace(edges[:-1], edges[1:], STEPS + 1).ravel()
    fine = np.unique(np.clip(np.concatenate([steps, cuts, flux.edges]), edges[0], edges[-1]))
    energy = (fine[1:] + fine[:-1]) / 2
    # The surviving flux that each parameter scales, in each of the bins.
    parts = np.zeros((len(names), len(edges) - 1))
    places = (
        first + np.searchsorted(cuts, fine[:-1], "right"),
        np.searchsorted(edges, fine[:-1], "right") - 1,
    )
    np.add.at(parts, places, flux.integrals(fine) * oscillation.survival(energy, baseline))
    prior = Gaussian(names, np.ones(len(names)), covariance)
    link = Link(as_flow(flow), prior, names[first : first + len(cuts) + 1])
    return link.predict(lambda x: x @ parts, count, seed)


def checked_edges(edges: ArrayLike) -> Floats:
    edges = as_floats(edges, "the edges")
    if edges.ndim != 1 or len(edges) < 2 or edges[0] < 0 or (np.diff(edges) <= 0).any():
        raise InputError("the edges must be two or more rising energies, from 0 or more")
    if edges[-1] > MAX_MEDIAN_GEV:
        raise InputError(f"the edges reach {edges[-1]:g}: give GeV, not MeV")
    return edges
