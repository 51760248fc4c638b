"""Give cabinetry's pre-fit values a flow's best fit and correlations.

By itself it puts each parameter at its modifier's nominal value, with no correlations, and so would
drop the constraint without a word. Models that have no flow are left as they are.
"""

import sys
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any

import numpy as np

from nfconstraint.adapters.pyhf.model import Model
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names

MODULE = "cabinetry.model_utils"


def install() -> None:
    """cabinetry is optional and slow to import, so it is mended only once the user imports it."""
    if MODULE in sys.modules:
        _mend(sys.modules[MODULE])
    else:
        sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == MODULE else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        _mend(module)


def _mend(utils: Any) -> None:
    def for_flows(replacement: Any) -> None:
        stock = getattr(utils, replacement.__name__)

        @wraps(stock)
        def either(model: Any, *args: Any, **options: Any) -> Any:
            if isinstance(model, Model) and model.flows:
                return replacement(stock, model, *args, **options)
            return stock(model, *args, **options)

        setattr(utils, replacement.__name__, either)

    @for_flows
    def asimov_parameters(stock: Any, model: Model) -> Floats:
        return model.prefit().bestfit

    @for_flows
    def prefit_uncertainties(stock: Any, model: Model) -> Floats:
        return model.prefit().uncertainty

    @for_flows
    def yield_stdev(
        stock: Any, model: Model, parameters: Floats, uncertainty: Floats, corr_mat: Floats
    ) -> Any:
        # Mending `prediction` instead would miss a user who has already imported it by name.
        prefit = model.prefit()
        uncorrelated = np.array_equal(corr_mat, np.eye(len(uncertainty)))
        if uncorrelated and np.array_equal(uncertainty, prefit.uncertainty):
            corr_mat = prefit.corr_mat
        return stock(model, parameters, uncertainty, corr_mat)

    @for_flows
    def match_fit_results(stock: Any, model: Model, fit_results: Any) -> Any:
        fitted = set(fit_results.labels)
        if lacking := [n for flow in model.flows.values() for n in flow.names if n not in fitted]:
            raise InputError(
                f"the fit results lack {quote_names(lacking)}, which would lose their correlations "
                "in the flow: fit a model that holds the constraint"
            )
        return stock(model, fit_results)
