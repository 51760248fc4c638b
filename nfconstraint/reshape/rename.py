"""The same model under other names."""

from collections.abc import Mapping
from dataclasses import replace

from nfconstraint.errors import InputError
from nfconstraint.model import Model
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Prior
from nfconstraint.reshape import history


def rename(model: Model, new_names: Mapping[str, str]) -> Model:
    if not hasattr(new_names, "keys"):
        raise InputError(f"rename takes a mapping such as {{'old': 'new'}}, not {new_names!r:.80}")
    old, prior, new_names = model.parameters, model.prior, dict(new_names)
    old.positions(new_names)

    def renamed(names: tuple[str, ...]) -> list[str]:
        return [new_names.get(name, name) for name in names]

    return replace(
        model,
        parameters=Parameters(renamed(old.names), old.lower, old.upper, renamed(old.periodic)),
        prior=prior and Prior(renamed(prior.names), prior.mean, prior.covariance),
        about=history.recorded(model, "rename", names=new_names),
    )
