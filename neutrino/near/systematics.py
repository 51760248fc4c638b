"""The flux parameters and the dials together: their order, bounds and prior."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.near.dials import DIALS, Dial
from nfconstraint.neutrino.near.flux import FluxParameters
from nfconstraint.neutrino.simulation import Events, FluxRelease
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Prior


class Systematics:
    """The flux parameters, then the dials. An event's weight is the product of theirs."""

    def __init__(self, flux: FluxParameters, dials: Iterable[Dial] = DIALS) -> None:
        self.flux, self.dials = flux, tuple(dials)
        count = len(flux.names)
        self.parameters = parameters = Parameters(
            [*flux.names, *(dial.name for dial in self.dials)],
            lower=[0.0] * count + [dial.lower for dial in self.dials],
            upper=[np.inf] * count + [dial.upper for dial in self.dials],
        )
        self.names, self.lower, self.upper = parameters.names, parameters.lower, parameters.upper
        covariance = block_diag(flux.covariance, *(dial.sigma**2 for dial in self.dials))
        self.prior = Prior(self.names, np.ones(len(parameters)), covariance)
        self.nominal, self.covariance = self.prior.mean, self.prior.covariance

    @classmethod
    def for_events(cls, events: Events, release: FluxRelease | None = None) -> "Systematics":
        """The paper's flux parameters or a release's, and the dials whose columns `events` has."""
        if release is None:
            flux = FluxParameters.in_energy_bins(events)
        else:
            flux = FluxParameters.from_release(release)
        return cls(flux, [dial for dial in DIALS if dial.column in events])

    def weights(self, events: Events, x: Any, detector: str = "nd280") -> Floats:
        """Each event's weight at one point. `Histogram` sums them far faster."""
        point = self.parameters.as_points(x, "the point")
        if point.ndim != 1:
            raise InputError(f"weights takes one point, not {len(point)}")
        weights = events.each_weight * point[self.flux.index(events, detector)]
        for dial, value in zip(self.dials, point[len(self.flux.names) :], strict=True):
            weights *= dial.weight(events[dial.column], value)
        return weights
