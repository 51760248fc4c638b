"""Count the prior once: replace it, or combine two constraints that both contain it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.model import Model
from nfconstraint.parameters import Parameters, quote_names
from nfconstraint.prior import Prior, as_prior
from nfconstraint.reshape import history
from nfconstraint.reshape.product import Quadratic, product

# Two priors are the same if they agree to this in σ, as single-precision copies do.
SAME = 1e-4


def replace_prior(model: Model, given: Prior | None, flat: Iterable[str], min_ress: float) -> Model:
    old, parameters = _recorded(model, "the constraint"), model.parameters
    new = Prior() if given is None else as_prior(given)
    new.check(parameters)
    freed = {parameters.names[i] for i in parameters.positions(flat)}
    if both := [name for name in new.names if name in freed]:
        raise InputError(f"{quote_names(both)} cannot both have a new prior and be flat")
    if not (changed := freed.union(new.names)):
        raise InputError("give a new prior, or name in flat= the parameters that lose theirs")
    stays = np.array([name not in changed for name in old.names], bool)
    if (tied := stays & old.covariance[~stays].any(axis=0)).any():
        raise InputError(
            f"the recorded prior correlates {Parameters(old.names).quote(tied)} with parameters "
            "whose prior is to change: cover them in the new prior too, or name them in flat="
        )
    untouched = old.marginal(name for name in old.names if name not in changed)
    whole = _multiplied(parameters, [new, untouched], [])
    result = product(parameters, [model], [whole], [old], min_ress)
    return history.derived(result, model, whole, "replace_prior")


def combine(first: Model, second: Model, given: Prior | None, min_ress: float) -> Model:
    parameters = _united(first.parameters, second.parameters)
    _check_removed(first, second)
    shared = [name for name in first.parameters.names if name in second.parameters.names]
    prior, own = None, []
    if shared or given is not None or (first.prior and second.prior):
        own = [_recorded(first, "the first constraint"), _recorded(second, "the second constraint")]
        common = own[0].marginal(shared)
        _require_same(common, own[1].marginal(shared), "the two constraints' priors")
        if given is None:
            prior = _multiplied(parameters, own, [common])
        else:
            prior = as_prior(given)
            prior.check(parameters)
            for model, recorded in zip((first, second), own, strict=True):
                part = prior.marginal(model.parameters.names)
                _require_same(part, recorded, "the joint prior and a constraint's own")
    result = product(parameters, [first, second], [prior] if prior else [], own, min_ress)
    other = second.about.model_dump(mode="json", exclude_none=True)
    removed = history.removed(second)
    return history.derived(result, first, prior, "combine", other=other, removed=removed)


def _recorded(model: Model, which: str) -> Prior:
    if model.prior is None:
        raise InputError(
            f"{which} does not record the prior that its likelihood contained: give it with "
            "with_prior(Prior(names, mean, covariance)), or with_prior(Prior()) if there was none"
        )
    return model.prior


def _require_same(first: Prior, second: Prior, which: str) -> None:
    if odd := sorted(set(first.names) ^ set(second.names)):
        raise InputError(f"{which} do not match: only one of them covers {quote_names(odd)}")
    second, sigma = second.marginal(first.names), first.sigma
    differences: dict[str, Any] = {
        "mean": abs(first.mean - second.mean) > SAME * sigma,
        "width": abs(sigma - second.sigma) > SAME * sigma,
        "correlations": (
            abs(first.covariance - second.covariance) > 2 * SAME * np.outer(sigma, sigma)
        ).any(axis=0),
    }
    for what, differs in differences.items():
        if differs.any():
            raise InputError(
                f"{which} do not match in the {what} of {Parameters(first.names).quote(differs)}: "
                "use replace_prior to give them the same one"
            )


def _multiplied(parameters: Parameters, times: Sequence[Prior], over: Sequence[Prior]) -> Prior:
    covered = {name for prior in times for name in prior.names}
    if not (names := [name for name in parameters.names if name in covered]):
        return Prior()
    centre = np.zeros(len(names))
    for prior in times:
        centre[Parameters(names).positions(prior.names)] = prior.mean
    gaussian = Quadratic.of(Parameters(names), centre, times, over).gaussian()
    return Prior(names, gaussian.mean, gaussian.covariance)


def _united(first: Parameters, second: Parameters) -> Parameters:
    """A shared parameter must lie within both pairs of bounds."""
    ranges = dict(zip(first.names, zip(first.lower, first.upper, strict=True), strict=True))
    for name, low, high in zip(second.names, second.lower, second.upper, strict=True):
        if name not in ranges:
            ranges[name] = low, high
            continue
        (lower, upper), angle = ranges[name], name in first.periodic
        conflict = f"the bounds of {name!r} conflict: [{lower}, {upper}] and [{low}, {high}]"
        if angle != (name in second.periodic):
            raise InputError(f"{conflict}, of which only one is periodic")
        if angle and not np.isclose(upper - lower, high - low, rtol=1e-6):
            raise InputError(f"{conflict} are different periods")
        if not angle:
            ranges[name] = max(lower, low), min(upper, high)
            if ranges[name][0] >= ranges[name][1]:
                raise InputError(f"{conflict} do not overlap")
    lowers, uppers = np.transpose(list(ranges.values()))
    return Parameters(ranges, lowers, uppers, first.periodic + second.periodic)


def _check_removed(first: Model, second: Model) -> None:
    """A parameter that one side has already settled by itself can no longer be shared."""
    for one, other in (first, second), (second, first):
        also = history.removed(other)
        lost = [
            name
            for name, value in history.removed(one).items()
            if name in other.parameters.names
            or (name in also and (value is None or value != also[name]))
        ]
        if lost:
            raise InputError(
                f"both constraints depended on {quote_names(lost)}, which one has since lost "
                "or fixed by itself: combine first and reshape afterwards. If they are different "
                "parameters of the same name, rename them before reshaping"
            )
