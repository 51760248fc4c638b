"""Far-detector flux parameters that a flow lacks, tied to its own by their joint prior."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nfconstraint import sampling
from nfconstraint.adapters.prediction import Prediction, predict
from nfconstraint.arrays import Floats, frozen
from nfconstraint.errors import InputError
from nfconstraint.flow import Flow
from nfconstraint.parameters import quote_names, suggestion
from nfconstraint.prior import Gaussian
from nfconstraint.reshape.history import removed

FAR_PREFIX = "sk_"


class Link:
    """The `needed` parameters of `prior`: from the flow, or else from the prior given the flow's.

    That is exact, because the near detector's data depend on no far-detector parameter.
    """

    def __init__(self, flow: Flow, prior: Gaussian, needed: Sequence[str]) -> None:
        self._flow, self._prior = flow, prior
        given = prior.marginal(flow.names)
        absent = prior.marginal(name for name in needed if name not in flow.names)
        _check(flow, prior, given, absent)
        self.names = (*given.names, *absent.names)
        """Those from the flow, and then the linked ones."""
        self._count = count = len(given.names)
        both = prior.marginal(self.names)
        self._mean, self._places = both.mean, [prior.names.index(name) for name in self.names]
        root = np.linalg.cholesky(both.covariance)
        self._spread = root[count:, count:]
        # The rows that turn deviations from the mean into the linked parameters' own pulls.
        self._whiten = np.linalg.inv(root)[count:]

    @property
    def best_fit(self) -> Floats:
        places = self._flow.model.parameters.positions(self.names[: self._count])
        return self._completed(self._flow.mode[places], np.zeros(len(self._spread)))

    def chi2(self, x: Floats) -> tuple[float, Floats]:
        """The linked parameters' prior given the others, and its gradient, over `names`."""
        pulls = self._whiten @ (x - self._mean)
        return float(pulls @ pulls), 2 * pulls @ self._whiten

    def fill(self, x: Floats) -> Floats:
        """From values for `names` to all of the prior's. Those not needed stay at their mean."""
        whole = np.tile(self._prior.mean, (*x.shape[:-1], 1))
        whole[..., self._places] = x
        return whole

    def pick(self, whole: Floats) -> Floats:
        """From values for all of the prior's parameters to those for `names`."""
        return whole[..., self._places]

    def predict(
        self, function: Callable[[Floats], Floats], count: int, seed: sampling.Seed
    ) -> Prediction:
        """`function` takes rows of all of the prior's parameters."""
        rng = sampling.generator(seed)
        (own,) = rng.spawn(1)

        def thrown(given: Floats) -> Floats:
            pulls = own.standard_normal((len(given), len(self._spread)))
            return function(self.fill(self._completed(given, pulls)))

        given = self.names[: self._count]
        found = predict(self._flow, thrown, count, rng, parameters=given, vectorized=True)
        return replace(found, best_fit=frozen(function(self.fill(self.best_fit[None]))[0]))

    def _completed(self, given: Floats, pulls: Floats) -> Floats:
        """The flow's values, then the linked ones at these `pulls` from their conditional mean."""
        count = self._count
        offset = (given - self._mean[:count]) @ self._whiten[:, :count].T
        linked = self._mean[count:] + (pulls - offset) @ self._spread.T
        return np.concatenate([given, linked], axis=-1)


def _check(flow: Flow, prior: Gaussian, given: Gaussian, absent: Gaussian) -> None:
    """Only far flux parameters can be linked, and only to a flow that kept all the near ones."""
    lacking = [name for name in absent.names if not name.startswith(FAR_PREFIX)]
    if absent.names and not any(name.startswith(("nd280_", FAR_PREFIX)) for name in given.names):
        lacking = lacking or [name for name in prior.names if name not in flow.names]
    if lacking:
        raise InputError(
            f"the flow has no parameter {quote_names(lacking)}"
            + (suggestion(lacking[0], flow.names) or "; if it names them otherwise, use rename")
        )
    lost = [
        name
        for name, fixed in removed(flow.model).items()
        if name in prior.names and (fixed is not None or not name.startswith(FAR_PREFIX))
    ]
    if absent.names and lost:
        raise InputError(
            f"the flow no longer has {quote_names(lost)}, so what they say about "
            f"{quote_names(absent.names, 2)} is lost: use the flow from before they were dropped"
        )
