"""The constraint terms of a pyhf model: each flow's, and pyhf's own for what no flow covers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pyhf
from pyhf import probability
from pyhf.tensor.common import _TensorViewer

from nfconstraint.adapters.auxiliary import expected_auxiliary
from nfconstraint.adapters.evaluator import evaluator, tilted_log_prob
from nfconstraint.arrays import Array, Floats, namespace
from nfconstraint.errors import InputError
from nfconstraint.flow import Flow

# In σ: the step of the differences below, and how far rounding may carry a fit past a bound.
STEP = 1e-3
ROUNDING = 1e-9


class FlowTerm:
    """A flow as a distribution of its auxiliary data.

    pyhf's auxiliary data are measured values of the parameters, and ours read the same way: the
    mode, plus the tilt mapped from latent coordinates to parameters. For a Gaussian flow they are
    then exactly pyhf's, and cabinetry's goodness of fit finds the top of the term in them.
    """

    def __init__(self, flow: Flow, columns: list[int], units: Floats) -> None:
        self.flow, self.columns = flow, np.array(columns)
        sigma = np.sqrt(np.diag(flow.covariance))
        lower, upper = flow.model.parameters.limits
        self._lower, self._upper = lower - ROUNDING * sigma, upper + ROUNDING * sigma
        self._observed = flow.mode * units
        per_sigma = _latent_slopes(flow, sigma)
        self._to_tilt = per_sigma / (sigma * units)[:, None]
        self._from_tilt = np.linalg.inv(per_sigma) * (sigma * units)

    def log_prob(self, x: Array, auxdata: Array) -> Array:
        tilt = (auxdata - self._observed) @ self._to_tilt
        inside = ((x >= self._lower) & (x <= self._upper)).all(axis=-1)
        xp, density = namespace(x), self.flow.model.density
        if xp is np and x.ndim == tilt.ndim == 1:
            return np.float64(evaluator(density).value(x, tilt) if inside else -np.inf)
        x, tilt = xp.broadcast_arrays(x, tilt)
        rows = (-1, len(self.columns))
        density = density if xp is np else density.converted(jnp.asarray)
        values = tilted_log_prob(density, x.reshape(rows), tilt.reshape(rows))
        return xp.where(inside, values.reshape(x.shape[:-1]), -np.inf)

    def auxdata(self, x: Array, noise: Array = 0.0) -> Array:
        """The expected auxiliary data at each point, moved by unit Gaussian `noise` for a toy."""
        tilt = np.apply_along_axis(
            lambda row: expected_auxiliary(self.flow, row), -1, np.asarray(x)
        )
        return pyhf.tensorlib.astensor(self._observed + (tilt + noise) @ self._from_tilt)


def _latent_slopes(flow: Flow, sigma: Floats) -> Floats:
    """How the latent coordinates change at the mode with each parameter, per σ.

    This only sets the units of the auxiliary data, which is not worth compiling a derivative for.
    """
    steps = np.diag(STEP * sigma)
    log_terms, latents = flow.model.density.terms(flow.mode + np.vstack([steps, -steps]))
    up, down = np.split(latents[np.argmax(log_terms, axis=0), np.arange(2 * len(sigma))], 2)
    return (up - down) / (2 * STEP)


class FlowPdf(NamedTuple):
    """A `FlowTerm` at given parameter values, with the methods of pyhf's distributions."""

    term: FlowTerm
    x: Array

    def log_prob(self, auxdata: Array) -> Array:
        return self.term.log_prob(self.x, auxdata)

    def expected_data(self) -> Array:
        return self.term.auxdata(self.x)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Array:
        # Through pyhf's generator, so that one seed fixes the whole toy.
        backend = pyhf.tensorlib
        noise = backend.normal_dist(backend.zeros(self.x.shape), 1.0).sample(sample_shape)
        return self.term.auxdata(self.x, np.asarray(noise))


class Terms(pyhf.pdf._ConstraintModel):
    """pyhf's constraint model, with the flows in place of the terms of their parameters."""

    def __init__(
        self,
        config: Any,
        batch_size: int | None,
        flows: list[Flow],
        places: Mapping[str, tuple[int, float]],
    ) -> None:
        self.flows: list[FlowTerm] = []
        super().__init__(config, batch_size)
        # A slot is a place in the auxiliary data, and a column one in the parameters.
        names, slots = config.par_names, []
        own: dict[str, list[tuple[int, int, float]]] = {"normal": [], "poisson": []}
        slot = 0
        for paramset in map(config.param_set, config.auxdata_order):
            sizes = paramset.factors if paramset.pdf_type == "poisson" else paramset.width()
            for column, size in enumerate(sizes, config.par_slice(paramset.name).start):
                if names[column] not in places:
                    own[paramset.pdf_type].append((slot, column, size))
                slot += 1
        self._own = {}
        for kind, rows in own.items():
            if rows:
                mine, columns, sizes = map(np.array, zip(*rows, strict=True))
                self._own[kind] = columns, sizes
                slots.append(mine)
        position = {name: i for i, name in enumerate(names)}
        for flow in flows:
            mine, units = map(np.array, zip(*(places[name] for name in flow.names), strict=True))
            self.flows.append(FlowTerm(flow, [position[name] for name in flow.names], units))
            slots.append(mine)
        self.constraints_tv = _TensorViewer(slots, batch_size)

    def has_pdf(self) -> bool:
        return bool(self.flows) or super().has_pdf()

    def make_pdf(self, pars: Array) -> Any:
        backend = pyhf.tensorlib
        pars = backend.astensor(pars)
        if backend.name not in ("numpy", "jax") or pars.dtype != np.float64:
            raise InputError(
                "a flow constraint needs pyhf's numpy or jax backend in float64, "
                f"not {backend.name} in {pars.dtype}"
            )
        if self.batch_size:
            pars = pars.reshape(self.batch_size, -1)
        pdfs = []
        for kind, (columns, sizes) in self._own.items():
            x = pars[..., columns]
            pdf = (
                probability.Normal(x, sizes) if kind == "normal" else probability.Poisson(x * sizes)
            )
            pdfs.append(probability.Independent(pdf, self.batch_size))
        pdfs += [FlowPdf(term, pars[..., term.columns]) for term in self.flows]
        return probability.Simultaneous(pdfs, self.constraints_tv, self.batch_size)
