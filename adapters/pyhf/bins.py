"""Our entry in pyhf's `modifier_set`. It declares the flow-only parameters and applies `bins`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyhf

from nfconstraint.adapters.pyhf.names import check_links
from nfconstraint.adapters.pyhf.parameters import Covered
from nfconstraint.adapters.pyhf.specification import TYPE, Constraint
from nfconstraint.arrays import Array

ModifierSet = Mapping[str, tuple[Callable[..., Any], Callable[..., Any]]]


def extended(
    modifier_set: ModifierSet, constraints: list[Constraint], covered: Mapping[str, Covered]
) -> ModifierSet:
    """`modifier_set` with our modifier last, so that it sees what the others have declared."""
    others: list[Any] = []

    def recorded(builder: Callable[..., Any], config: Any) -> Any:
        others.append(builder(config))
        return others[-1]

    entries = {kind: (partial(recorded, b), applier) for kind, (b, applier) in modifier_set.items()}
    return {**entries, TYPE: (lambda config: Builder(constraints, covered, others), BinWeights)}


class Builder:
    is_shared = True

    def __init__(
        self, constraints: list[Constraint], covered: Mapping[str, Covered], others: list[Any]
    ) -> None:
        self._constraints, self._covered, self._others = constraints, covered, others
        self.required_parsets: dict[str, list[dict[str, Any]]] = {}

    def append(self, *_: Any) -> None:
        """pyhf's walk skips a second modifier of one name on a sample, so ours are read apart."""

    def finalize(self) -> list[Constraint]:
        own = dict.fromkeys(
            name if needs["is_scalar"] else f"{name}[{i}]"
            for builder in self._others
            for name, (needs, *_) in builder.required_parsets.items()
            for i in range(needs["n_parameters"])
        )
        for constraint in self._constraints:
            check_links(constraint, own, self._covered)
        for name, covered in self._covered.items():
            if name not in own:
                # `parameters.cover` constrains it, with the workspace's own parameters.
                self.required_parsets[name] = [
                    {
                        "paramset_type": "unconstrained",
                        "n_parameters": 1,
                        "is_scalar": True,
                        "inits": (covered.mode,),
                        "bounds": (tuple(covered.wide),),
                        "fixed": False,
                    }
                ]
        return self._constraints


class BinWeights:
    name = TYPE
    op_code = "multiplication"

    def __init__(
        self, modifiers: Any, pdfconfig: Any, builder_data: list[Constraint], batch_size: int | None
    ) -> None:
        position = {name: i for i, name in enumerate(pdfconfig.par_names)} | {None: -1}
        lists: dict[tuple[str, str], list[list[int]]] = {}
        for constraint in builder_data:
            for channel, sample, names in constraint.bins:
                lists.setdefault((channel, sample), []).append([position[name] for name in names])
        depth = max(map(len, lists.values()), default=0)
        # pyhf's axes: modifier, sample, batch, bin.
        columns = np.full((depth, len(pdfconfig.samples), 1, pdfconfig.nmaindata), -1)
        for (channel, sample), found in lists.items():
            row, bins = pdfconfig.samples.index(sample), pdfconfig.channel_slices[channel]
            columns[: len(found), row, 0, bins] = found
        self._index = columns + pdfconfig.npars * np.arange(batch_size or 1)[:, None]
        self._used = columns >= 0

    def apply(self, pars: Array) -> Array | None:
        if not len(self._index):
            return None
        backend = pyhf.tensorlib
        return backend.where(self._used, backend.ravel(pars)[self._index], 1.0)
