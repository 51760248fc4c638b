"""The object that users hold."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from nfconstraint import display, sampling, storage
from nfconstraint.arrays import Floats, keep_freed_memory
from nfconstraint.devices import find_device
from nfconstraint.document import About, Validation
from nfconstraint.errors import InputError
from nfconstraint.files import PathLike
from nfconstraint.model import Model
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Gaussian, Prior, as_prior
from nfconstraint.reshape import gaussian, history
from nfconstraint.reshape.rename import rename

# The least rESS against its parent at which a refitted flow is handed over.
MIN_RESS = 0.9


@dataclass(frozen=True, eq=False, repr=False)
class Flow:
    """A normalised density over named parameters. Get one from `load` or from training."""

    model: Model
    """The internals, for adapters."""

    @staticmethod
    def from_gaussian(
        mean: ArrayLike,
        covariance: ArrayLike,
        names: Iterable[str],
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        periodic: Iterable[str] = (),
    ) -> "Flow":
        """A Gaussian, cut off at the bounds and normalised inside them. An angle's is wrapped."""
        parameters = Parameters(names, lower, upper, periodic)
        return Flow(gaussian.build(Gaussian(parameters.names, mean, covariance), parameters))

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, in the order that every array here uses."""
        return self.model.parameters.names

    @property
    def lower(self) -> Floats:
        return self.model.parameters.lower

    @property
    def upper(self) -> Floats:
        return self.model.parameters.upper

    @property
    def periodic(self) -> tuple[str, ...]:
        """The parameters whose bounds are the two ends of one period."""
        return self.model.parameters.periodic

    @property
    def mode(self) -> Floats:
        """Where the density is largest: the best fit."""
        return self.model.mode

    @property
    def covariance(self) -> Floats:
        """The Gaussian approximation at the mode, as HESSE would give it."""
        return self.model.covariance

    @property
    def prior(self) -> Prior | None:
        """The Gaussian prior that the likelihood contained, if `with_prior` recorded it."""
        return self.model.prior

    @property
    def validation(self) -> Validation | None:
        """How well the model matched its likelihood on fresh draws."""
        return self.model.about.validation

    @property
    def provenance(self) -> dict[str, Any]:
        """How the model was made."""
        return copy.deepcopy(self.model.about.provenance)

    @property
    def metadata(self) -> dict[str, Any]:
        """The author's own notes. `with_metadata` adds to them."""
        return copy.deepcopy(self.model.about.metadata)

    def with_metadata(self, notes: Mapping[str, Any]) -> "Flow":
        """A copy with these notes added. Values are anything that JSON can hold."""
        try:
            about = About.model_validate(
                self.model.about.model_dump() | {"metadata": {**self.metadata, **notes}}
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"metadata {problem['loc'][1]!r}: {problem['msg']}") from None
        return Flow(replace(self.model, about=about))

    def with_prior(self, prior: Prior) -> "Flow":
        """A copy that records the prior that its likelihood contained. The density is unchanged."""
        return Flow(replace(self.model, prior=as_prior(prior)))

    def log_prob(self, x: Any) -> Any:
        """The log-density at one point (D,), at many (N, D), or at values given by name.

        It is `-inf` outside the bounds. A periodic parameter may have any value.
        """
        parameters = self.model.parameters
        points = parameters.as_points(x)
        rows = np.atleast_2d(points)
        values = np.empty(len(rows))
        keep_freed_memory()
        # Squares overflow only where the density is zero to any precision.
        with np.errstate(all="ignore"):
            for start in range(0, len(rows), sampling.BLOCK_ROWS):
                block = slice(start, start + sampling.BLOCK_ROWS)
                found = self.model.density.log_prob(rows[block])
                valid = parameters.contains(rows[block]) & np.isfinite(found)
                values[block] = np.where(valid, found, -np.inf)
        return values if points.ndim == 2 else float(values[0])

    def sample(self, count: int, seed: sampling.Seed = None, *, device: Any = None) -> Floats:
        """`count` throws, one to a row. With one seed, fewer throws are the start of more.

        With a `device` ("cpu", "gpu", "gpu:N" or a `jax.Device`), JAX computes them there. They
        are the same throws up to rounding.
        """
        count = sampling.checked_count(count, "the number of throws")
        empty = np.empty((0, len(self.names)))
        return next(self.sample_chunks(count, seed, chunk_size=max(count, 1), device=device), empty)

    def sample_chunks(
        self, count: int, seed: sampling.Seed = None, *, chunk_size: int = 8192, device: Any = None
    ) -> Iterator[Floats]:
        """The throws of `sample`, at most `chunk_size` rows at a time."""
        device = None if device is None else find_device(device)
        return sampling.chunks(
            gaussian.blocks(self.model, sampling.generator(seed), device),
            len(self.names),
            sampling.checked_count(count, "the number of throws"),
            sampling.checked_count(chunk_size, "chunk_size", least=1),
        )

    def marginal(self, names: Iterable[str], *, min_ress: float = MIN_RESS) -> "Flow":
        """These parameters, in this order, with the rest integrated out: for throws and MCMC.

        This and the next four are exact where the structure allows. Otherwise they train a new
        flow on this one, and raise `TrainingError` if its rESS is below `min_ress`.
        """
        from nfconstraint.reshape.subset import marginal

        return Flow(marginal(self.model, names, min_ress))

    def profile(self, names: Iterable[str], *, min_ress: float = MIN_RESS) -> "Flow":
        """These parameters, in this order, with the rest at their best fit: for a minimiser."""
        from nfconstraint.reshape.subset import profile

        return Flow(profile(self.model, names, min_ress))

    def condition(self, values: Mapping[str, float], *, min_ress: float = MIN_RESS) -> "Flow":
        """The other parameters, with these fixed."""
        from nfconstraint.reshape.subset import condition

        return Flow(condition(self.model, values, min_ress))

    def replace_prior(
        self, prior: Prior | None = None, *, flat: Iterable[str] = (), min_ress: float = MIN_RESS
    ) -> "Flow":
        """The same data under another prior, and under none on the parameters in `flat`.

        A parameter that neither names keeps its recorded prior.
        """
        from nfconstraint.reshape.priors import replace_prior

        return Flow(replace_prior(self.model, prior, flat, min_ress))

    def combine(
        self, other: "Flow | PathLike", *, prior: Prior | None = None, min_ress: float = MIN_RESS
    ) -> "Flow":
        """The joint fit of two independent data sets, with their common prior counted once.

        Parameters of the same name are shared. Give the joint `prior` if it correlates the two
        sides' own parameters other than through the shared ones.
        """
        from nfconstraint.reshape.priors import combine

        return Flow(combine(self.model, as_flow(other).model, prior, min_ress))

    def gaussian(self) -> "Flow":
        """The post-fit Gaussian: `mode` and `covariance`, with the same bounds and angles."""
        model = self.model
        result = gaussian.build(Gaussian(self.names, self.mode, self.covariance), model.parameters)
        return Flow(history.derived(result, model, model.prior, "gaussian"))

    def rename(self, names: Mapping[str, str]) -> "Flow":
        """The same constraint with some parameters renamed, given as `{old: new}`."""
        return Flow(rename(self.model, names))

    def save(self, path: PathLike) -> None:
        """Write a `.nfm` file. If that fails, a file already there stays as it was."""
        storage.write(self.model, path)

    def __repr__(self) -> str:
        ress = self.validation.ress if self.validation else None
        quality = "" if ress is None else f", rESS {ress:.1%}"
        return f"<Flow of {len(self.names)} parameters{quality}>"

    def _repr_html_(self) -> str:
        return display.flow_html(self)


def load(path: PathLike) -> Flow:
    """Read a `.nfm` file and check that it is whole. No code in the file is ever run."""
    return Flow(storage.read(path))


def as_flow(source: Flow | PathLike) -> Flow:
    """For adapters, which take a `Flow` or the path of one."""
    return source if isinstance(source, Flow) else load(source)
