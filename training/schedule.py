"""How likelihood calls and gradient steps are paced against each other."""

from dataclasses import dataclass

import numpy as np

from nfconstraint.arrays import Floats

CHUNK = 50
"""Steps in one compiled run."""
PEAK_RATE = 5e-3
WARM_UP = 150
# Steps times variables: about a quarter of an hour on one core.
MAX_WORK = 1.5e10
# The share of the steps after which all calls are spent and the learning rate starts to fall.
GATHERING = 0.5


@dataclass
class Schedule:
    """Calls are released as steps are taken, so that most are drawn from a good model. Steps are
    released as calls return, so that a slow likelihood is not overfitted while we wait for it.
    """

    calls: int
    steps: int
    cooling_from: int
    rate: float = PEAK_RATE

    @classmethod
    def for_budget(cls, calls: int, gradients: bool, variables: int) -> "Schedule":
        steps = min(0.8 * calls, (1600 if gradients else 3500) * (calls / 1000) ** 0.6)
        steps = CHUNK * round(max(min(steps, MAX_WORK / variables), 2000) / CHUNK)
        return cls(calls, steps, int(GATHERING * steps))

    def calls_due(self, step: int) -> int:
        """How many calls should have been asked for by this step."""
        first = min(self.calls / 4, max(200, self.calls / 60))
        return round(first + (self.calls - first) * min(1.0, step / self.cooling_from) ** 1.5)

    def rates(self, step: int, since_restart: int) -> Floats:
        ahead = np.arange(CHUNK)
        warming = (since_restart + ahead + 1) / WARM_UP
        cooling = (self.steps - step - ahead) / (self.steps - self.cooling_from)
        return self.rate * np.minimum(1.0, np.minimum(warming, cooling))

    def wind_down(self, step: int, calls: int) -> None:
        """Ask for no more calls, and finish soon."""
        if step < self.cooling_from:
            self.calls, self.cooling_from = calls, step
            self.steps = min(self.steps, step + CHUNK * max(20, step // CHUNK))
