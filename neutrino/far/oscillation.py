"""The two parameters that the far detector measures."""

import math
from dataclasses import dataclass

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.simulation import oscillation_phase, survival_probability

MEASURED = ("sin2_2theta", "dm2")
# In eV². The range leaves out the faster oscillations, which coarse bins cannot tell apart.
DM2_RANGE = (0.0, 0.02)


@dataclass(frozen=True)
class OscillationPoint:
    """Values of the parameters of two-flavour disappearance, with Δm² in eV²."""

    sin2_2theta: float = 0.96
    dm2: float = 2.463e-3

    def __post_init__(self) -> None:
        if not 0 <= self.sin2_2theta <= 1:
            raise InputError(f"sin²2θ must lie between 0 and 1, not {self.sin2_2theta}")
        if not DM2_RANGE[0] <= self.dm2 <= DM2_RANGE[1]:
            raise InputError(f"Δm² must be in eV², from 0 to {DM2_RANGE[1]}, not {self.dm2}")

    def survival(self, energy: Floats, baseline: float) -> Floats:
        theta = math.asin(math.sqrt(self.sin2_2theta)) / 2
        return survival_probability(energy, theta, self.dm2, baseline)

    def slopes(self, energy: Floats, baseline: float) -> Floats:
        """The derivatives of `survival` by sin²2θ and by Δm², in two columns."""
        per_dm2 = oscillation_phase(energy, 1.0, baseline)
        phase = per_dm2 * self.dm2
        return -np.stack([np.sin(phase) ** 2, self.sin2_2theta * np.sin(2 * phase) * per_dm2], 1)


UNOSCILLATED = OscillationPoint(0.0)
