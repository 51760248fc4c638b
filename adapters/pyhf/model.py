"""A pyhf model with flow constraints."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyhf
from pyhf.tensor.common import _tensorviewer_from_sizes

from nfconstraint.adapters.pyhf import bins, names, parameters, specification
from nfconstraint.adapters.pyhf.terms import Terms
from nfconstraint.arrays import Floats
from nfconstraint.files import PathLike
from nfconstraint.flow import Flow


class Prefit(NamedTuple):
    """The parameters before the fit. cabinetry takes this wherever it takes `fit_results`."""

    bestfit: Floats
    uncertainty: Floats
    labels: list[str]
    corr_mat: Floats


class Model(pyhf.Model):
    """A `pyhf.Model` that knows the `nfconstraint` modifier, whose files are under `base_dir`.

    A modifier can only change rates, so the flows' densities enter here. `spec` keeps the
    modifiers, which makes plain pyhf refuse it and not fit it without them.
    """

    flows: dict[str, Flow]
    """The flow of each constraint, by the name of its modifiers."""

    def __init__(
        self,
        spec: specification.Spec,
        modifier_set: bins.ModifierSet | None = None,
        batch_size: int | None = None,
        validate: bool = True,
        *,
        base_dir: PathLike = ".",
        **options: Any,
    ) -> None:
        if validate:
            specification.validate(spec, "model.json", options)
        spec = specification.anchored(spec, Path(base_dir).expanduser())
        constraints = specification.constraints(spec)
        self.flows = {constraint.name: constraint.flow for constraint in constraints}
        if not constraints:
            super().__init__(spec, modifier_set, batch_size, validate=False, **options)
            return
        covered = {k: v for c in constraints for k, v in parameters.describe(c).items()}
        modifier_set = modifier_set or pyhf.modifiers.histfactory_set
        modifier_set = bins.extended(modifier_set, constraints, covered)
        super().__init__(spec, modifier_set, batch_size, validate=False, **options)
        config = self.config
        settings = {entry["name"]: entry for entry in spec.get("parameters", ())}
        names.check_settings(settings, config.par_map, covered)
        places = parameters.cover(config, covered, settings)
        self.constraint_model = Terms(config, batch_size, list(self.flows.values()), places)
        sizes = [config.nmaindata, config.nauxdata]
        self.fullpdf_tv = _tensorviewer_from_sizes(sizes, ["main", "aux"], batch_size)

    def prefit(self) -> Prefit:
        """What the constraint terms alone say, with each flow's mode and correlations."""
        config = self.config
        values, fixed = np.array(config.suggested_init(), float), np.array(config.suggested_fixed())
        variances = np.zeros(config.npars)
        for name in config.auxdata_order:
            paramset, columns = config.param_set(name), config.par_slice(name)
            centres = np.divide(paramset.auxdata, getattr(paramset, "factors", 1.0))
            values[columns] = np.where(fixed[columns], values[columns], centres)
            variances[columns] = np.square(paramset.width())
        covariance = np.diag(np.where(fixed, 0.0, variances))
        for term in self.constraint_model.flows if self.flows else ():
            # Fixing some of a flow's parameters moves and narrows the others.
            held, whole = fixed[term.columns], term.flow.covariance
            gain = np.linalg.solve(whole[np.ix_(held, held)], whole[held]).T
            offset = term.flow.model.parameters.separation(term.flow.mode, values[term.columns])
            mean = term.flow.mode + gain @ offset[held]
            free, rest = term.columns[~held], whole - gain @ whole[held]
            values[free], covariance[np.ix_(free, free)] = mean[~held], rest[np.ix_(~held, ~held)]
        sigma = np.sqrt(np.diag(covariance))
        divisor = np.where(sigma > 0, sigma, 1.0)
        correlation = covariance / np.outer(divisor, divisor)
        np.fill_diagonal(correlation, 1.0)
        return Prefit(values, sigma, config.par_names, correlation)
