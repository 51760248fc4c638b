"""The interaction model's non-linear parameters."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError


@dataclass(frozen=True)
class Dial:
    """At the value η, an event's weight is 1 + alpha t (η^power - 1), or 0 if that is negative.

    t rises from -1 to 1 as the event's `column` goes from `low` to `high`, and is flat outside.
    The prior is 1 ± `sigma`, within the bounds `lower` and `upper`.
    """

    name: str
    column: str
    alpha: float
    power: int
    low: float
    high: float
    sigma: float = 0.1
    lower: float = 0.5
    upper: float = 1.5

    def __post_init__(self) -> None:
        needs = {
            "a finite alpha": np.isfinite(self.alpha),
            "a whole power of 1 or more": self.power >= 1 and float(self.power).is_integer(),
            "a finite range with low < high": -np.inf < self.low < self.high < np.inf,
            "a positive sigma": 0 < self.sigma < np.inf,
            "bounds that hold 1": self.lower <= 1 <= self.upper,
        }
        for need, met in needs.items():
            if not met:
                raise InputError(f"the dial {self.name!r} needs {need}")

    def slope(self, kinematics: ArrayLike) -> Floats:
        """alpha t, for these values of the column."""
        return self.alpha * np.interp(np.asarray(kinematics), (self.low, self.high), (-1.0, 1.0))

    def weight(self, kinematics: ArrayLike, value: ArrayLike) -> Floats:
        return np.maximum(1 + self.slope(kinematics) * (np.power(value, self.power) - 1), 0)


DIALS = (
    Dial("Enu", "E_nu", 0.3, 3, 0, 5),
    Dial("PP", "E_pions", 0.3, 3, 0, 1),
    Dial("q0", "q0", 0.1, 1, 0, 0.5),
    Dial("q3", "q3", 0.3, 3, 0, 0.5),
    Dial("FSIstrength", "fsi_loss", 0.3, 3, -0.2, 0.2),
    Dial("W", "W", 0.3, 1, 0, 1.5),
    Dial("Emiss", "E_miss", 0.1, 3, 0, 0.15),
    Dial("pmiss", "p_miss", 0.1, 3, 0, 0.6),
    Dial("Q2", "Q2", 0.1, 3, 0, 0.25),
    Dial("PBnuantinu", "pauli", 0.1, 3, -2, 2),
)
