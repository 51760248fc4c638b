"""The choices that make up a way to train: the architecture, the loss and the first dataset."""

from collections.abc import Iterator
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.parameters import Parameters
from nfconstraint.sampling import checked_count
from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.chain import Chain
from nfconstraint.training.first_data import chain_batch, chain_points, gaussian_batches
from nfconstraint.training.learning.family import Family
from nfconstraint.training.learning.hybrid import Hybrid
from nfconstraint.training.proposals import Batch
from nfconstraint.training.search.curvature import Peak

if TYPE_CHECKING:
    from nfconstraint.training.learning.fitting import Fitting

ARCHITECTURES = {"smooth": None, "paper": Hybrid()}
LOSSES = ("regression", "symmetric_kl")
CHAIN_SHARE = 0.25


class Method:
    """`train`'s arguments of the same names, checked before the likelihood is first called."""

    def __init__(
        self,
        parameters: Parameters,
        architecture: str | Hybrid = "smooth",
        loss: str = "regression",
        first_data: Any = None,
    ) -> None:
        self._parameters, self._loss = parameters, loss
        if not (isinstance(loss, str) and loss in LOSSES):
            raise InputError(f"loss must be 'regression' or 'symmetric_kl', not {loss!r:.80}")
        self._hybrid = _checked_hybrid(architecture, parameters)
        self._first = _checked_first_data(first_data, parameters)

    @property
    def description(self) -> dict[str, Any]:
        """The model and its loss as JSON can hold them, for a file's provenance."""
        sizes = {"sizes": self._hybrid.description()} if self._hybrid else {}
        return {"architecture": "paper" if self._hybrid else "smooth", **sizes, "loss": self._loss}

    def family(self, peaks: list[Peak], nonlinear: list[int], plain: bool = False) -> Family:
        return Family(self._parameters, peaks, nonlinear, self._hybrid, plain)

    def fitting(
        self,
        family: Family,
        calls: int,
        gradients: bool,
        rng: np.random.Generator,
        device: Any = None,
    ) -> "Fitting":
        # Workers import this package too, and should not pay for JAX.
        from nfconstraint.training.learning.fitting import Fitting
        from nfconstraint.training.learning.symmetric_kl import ImportanceFitting, symmetric_kl

        if self._loss == "regression":
            return Fitting(family, calls, gradients, rng, device=device)
        return ImportanceFitting(family, calls, gradients, rng, symmetric_kl, device)

    def first_batches(
        self, workers: Workers, peak: Peak, calls: int, rng: np.random.Generator
    ) -> Iterator[Batch]:
        """Evaluate the first dataset, whose rows count towards the `calls` for training."""
        if isinstance(self._first, int):
            if self._first > calls:
                raise InputError(
                    f"first_data asks for {self._first:,} throws, but max_calls leaves "
                    f"{calls:,} calls for training"
                )
            yield from gaussian_batches(workers, peak, self._first, rng)
        else:
            count = min(len(self._first), int(CHAIN_SHARE * calls))
            rows = np.linspace(0, len(self._first) - 1, count).astype(int)
            yield chain_batch(workers, peak, self._first[rows])


def _checked_hybrid(architecture: str | Hybrid, parameters: Parameters) -> Hybrid | None:
    hybrid = (
        ARCHITECTURES.get(architecture, architecture)
        if isinstance(architecture, str)
        else architecture
    )
    if hybrid is None:
        return None
    if not isinstance(hybrid, Hybrid):
        raise InputError(
            f"architecture must be 'smooth', 'paper' or a Hybrid, not {architecture!r:.80}"
        )
    if parameters.periodic:
        raise InputError(
            "the paper's architecture has no periodic parameters; the default one can learn "
            + parameters.quote(parameters.is_periodic)
        )
    if hybrid.prior:
        hybrid.prior.check(parameters)
    return hybrid


def _checked_first_data(given: Any, parameters: Parameters) -> int | Floats:
    """A number of Gaussian throws, or a chain's points."""
    if given is None or isinstance(given, Real):
        return 0 if given is None else checked_count(given, "first_data")
    if isinstance(given, str):
        raise InputError(
            f"first_data must be a number of throws, a chain or its points, not {given!r:.80}. "
            "read_chain opens a file"
        )
    chain = given if isinstance(given, Chain) else Chain.from_arrays(given, parameters.names)
    return chain_points(chain, parameters)
