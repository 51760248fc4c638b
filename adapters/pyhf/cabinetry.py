"""Give cabinetry's pre-fit values a flow's best fit and correlations.

By itself it puts each parameter at its modifier's nominal value, with no correlations, and so would
drop the constraint without a word. Models that have no flow are left as they are.
"""

from functools import wraps
from typing import Any

import numpy as np

from nfconstraint.adapters.pyhf.model import Model
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names


def mend(utils: Any) -> None:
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
