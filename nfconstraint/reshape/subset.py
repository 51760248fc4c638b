"""A model of fewer parameters: the others integrated out, minimised over, or fixed.

The modules that import JAX or SciPy's optimisers are imported only where they are needed.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.model import Model
from nfconstraint.parameters import as_floats
from nfconstraint.reshape import gaussian, history, reach
from nfconstraint.reshape.part import join, split
from nfconstraint.reshape.restrict import restrict


def marginal(model: Model, names: Iterable[str], min_ress: float) -> Model:
    kept = _chosen(model, names)
    if len(kept) == len(model.parameters):
        return _reordered(model, kept)
    parameters, normal = model.parameters.subset(kept), gaussian.recognise(model)
    if normal and not reach.gaussian_bounds_matter(normal, model, kept, profiled=False):
        result = gaussian.build(normal.marginal(parameters.names), parameters)
        return _reduced(result, model, "marginal")
    parts = [restrict(p, [*kept, *reach.cuts_that_matter(model, p, kept)]) for p in split(model)]
    if all(len(part.order) == len(kept) for part in parts):
        from nfconstraint.assembly import assemble

        return _reduced(assemble(parameters, *join(parts)), model, "marginal")
    from nfconstraint.reshape import integral, refit

    result = refit.refit(integral.marginal_cost(model, parts, kept), "marginal", min_ress)
    refit.check_throws(result, model, kept)
    return _reduced(result, model, "marginal")


def profile(model: Model, names: Iterable[str], min_ress: float) -> Model:
    kept = _chosen(model, names)
    if len(kept) == len(model.parameters):
        return _reordered(model, kept)
    parameters, normal = model.parameters.subset(kept), gaussian.recognise(model)
    if (
        normal
        and reach.angles_are_narrow(normal, model.parameters)
        and not reach.gaussian_bounds_matter(normal, model, kept, profiled=True)
    ):
        result = gaussian.build(normal.marginal(parameters.names), parameters)
    else:
        from nfconstraint.reshape import refit, sections

        result = refit.refit(sections.profile_cost(model, kept), "profile", min_ress)
    return _reduced(result, model, "profile")


def condition(model: Model, values: Mapping[str, float], min_ress: float) -> Model:
    if not (fixed := _fixed(model, values)):
        return model
    kept = [i for i, name in enumerate(model.parameters.names) if name not in fixed]
    if not kept:
        raise InputError("the condition fixes every parameter; for that number, use log_prob")
    point, at = np.array(model.mode), model.parameters.positions(fixed)
    point[at] = list(fixed.values())
    normal = gaussian.recognise(model)
    if normal and reach.angles_are_narrow(normal.marginal(fixed), model.parameters):
        image = model.parameters.unwrapped(normal.mean, point)[at]
        left = normal.condition(dict(zip(fixed, image, strict=True)))
        result = gaussian.build(left, model.parameters.subset(kept))
    else:
        from nfconstraint.reshape import refit, sections

        result = refit.refit(sections.slice_cost(model, kept, point), "conditional", min_ress)
    prior = model.prior and model.prior.condition(fixed)
    return history.derived(result, model, prior, "condition", removed=fixed)


def _chosen(model: Model, names: Iterable[str]) -> list[int]:
    if not isinstance(names, Iterable):
        raise InputError(f"expected the names of the parameters to keep, not {names!r:.80}")
    if not (kept := model.parameters.positions(names)):
        raise InputError("name at least one parameter to keep")
    model.parameters.subset(kept)  # refuses a repeated name
    return kept


def _fixed(model: Model, values: Mapping[str, float]) -> dict[str, float]:
    if not hasattr(values, "keys"):
        raise InputError(f"condition takes a mapping such as {{'name': 1.0}}, not {values!r:.80}")
    fixed, (lower, upper) = dict(values), model.parameters.limits
    for name, i in zip(fixed, model.parameters.positions(fixed), strict=True):
        value = as_floats(fixed[name], f"the condition on {name!r}")
        if value.ndim or not np.isfinite(value):
            raise InputError(f"the condition on {name!r} must be one finite number")
        if not lower[i] <= value <= upper[i]:
            raise InputError(
                f"the condition {name!r} = {value} is outside its bounds [{lower[i]}, {upper[i]}]"
            )
        fixed[name] = float(value)
    return fixed


def _reduced(result: Model, parent: Model, operation: str) -> Model:
    """A Gaussian prior's marginal is also its profile."""
    names = result.parameters.names
    removed = dict.fromkeys(name for name in parent.parameters.names if name not in names)
    prior = parent.prior and parent.prior.marginal(names)
    return history.derived(result, parent, prior, operation, removed=removed)


def _reordered(model: Model, order: Sequence[int]) -> Model:
    density = model.density.reordered(order)
    return replace(
        model,
        parameters=density.parameters,
        architecture=density.architecture,
        mode=model.mode[list(order)],
        covariance=model.covariance[np.ix_(order, order)],
    )
