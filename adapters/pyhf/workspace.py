"""A pyhf workspace that keeps its flow constraints through every change, or refuses it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import jsonpatch
import pyhf

from nfconstraint.adapters.pyhf import specification
from nfconstraint.adapters.pyhf.model import Model
from nfconstraint.adapters.pyhf.names import set_name
from nfconstraint.adapters.pyhf.specification import TYPE, Spec
from nfconstraint.errors import InputError
from nfconstraint.files import PathLike
from nfconstraint.parameters import quote_names


class Workspace(pyhf.Workspace):
    """A `pyhf.Workspace` whose samples may carry `nfconstraint` modifiers.

    Their files are relative to `base_dir`: by default the current folder, or that of `spec` if it
    is a `Workspace` itself.
    """

    base_dir: Path

    def __init__(
        self, spec: Spec, base_dir: PathLike | None = None, validate: bool = True, **options: Any
    ) -> None:
        if validate:
            specification.validate(spec, "workspace.json", options)
        super().__init__(spec, validate=False, **options)
        self.base_dir = _folder(spec) if base_dir is None else Path(base_dir).expanduser().resolve()

    def model(
        self,
        measurement_name: str | None = None,
        measurement_index: int | None = None,
        patches: Iterable[Any] | None = None,
        **options: Any,
    ) -> Model:
        """The model of one measurement, after any JSON patches. Options are `pyhf.Model`'s."""
        config = self.get_measurement(measurement_name, measurement_index)["config"]
        spec = {"channels": self["channels"], "parameters": config["parameters"]}
        for patch in patches or ():
            spec = jsonpatch.JsonPatch(patch).apply(spec)
        _refuse_losses("the patches", _constraints(self), spec)
        return Model(spec, base_dir=self.base_dir, **{"poi_name": config["poi"], **options})

    def _prune_and_rename(self, **changes: Any) -> Self:
        """pyhf's `prune` and `rename` end here. It does the work, without our modifiers."""
        ours = _constraints(self)
        plain = pyhf.Workspace(specification.without_modifiers(self), validate=False)
        only_ours = ours - {name for name, _ in plain.modifiers}
        pruned = list(changes.pop("prune_modifiers", ()))
        types = list(changes.pop("prune_modifier_types", ()))
        renamed = dict(changes.pop("rename_modifiers", {}))
        self._refuse_renaming_covered(renamed, {name for name, _ in plain.modifiers})
        spec = plain._prune_and_rename(
            prune_modifiers=[name for name in pruned if name not in only_ours],
            prune_modifier_types=[kind for kind in types if kind != TYPE or not ours],
            rename_modifiers={old: new for old, new in renamed.items() if old not in only_ours},
            **changes,
        )
        kept = set() if TYPE in types else ours - set(pruned)
        samples = {(c["name"], s["name"]): s for c in spec["channels"] for s in c["samples"]}
        for channel, sample, index, modifier in specification.modifiers(self):
            place = (
                changes.get("rename_channels", {}).get(channel["name"], channel["name"]),
                changes.get("rename_samples", {}).get(sample["name"], sample["name"]),
            )
            if (name := modifier["name"]) in kept and place in samples:
                samples[place]["modifiers"].insert(
                    index, modifier | {"name": renamed.get(name, name)}
                )
        _refuse_losses("pruning", {renamed.get(name, name) for name in kept}, spec)
        return type(self)(dict(spec), self.base_dir)

    def _refuse_renaming_covered(self, renamed: Mapping[str, str], modifiers: set[str]) -> None:
        leaving = {old for old, new in renamed.items() if old != new} & modifiers
        if not leaving:
            return
        for constraint in specification.constraints(specification.anchored(self, self.base_dir)):
            names = constraint.flow.names
            if lost := leaving & {*names, *map(set_name, names)}:
                raise InputError(
                    f"renaming {quote_names(sorted(lost))} would take it out of the constraint "
                    f"{constraint.name!r}: first point that at a file written with flow.rename"
                )

    @classmethod
    def combine(
        cls, left: Spec, right: Spec, join: str = "none", merge_channels: bool = False
    ) -> Self:
        """As in pyhf. A constraint that both sides hold under one name counts once."""
        folders = {_folder(side) for side in (left, right) if _constraints(side)}
        if len(folders) > 1:
            left, right = (specification.anchored(side, _folder(side)) for side in (left, right))
        combined = super().combine(left, right, join, merge_channels)
        _refuse_losses(f"the join {join!r}", _constraints(left) | _constraints(right), combined)
        combined.base_dir = folders.pop() if len(folders) == 1 else _folder(left)
        return combined

    @classmethod
    def sorted(cls, workspace: Spec) -> Self:
        ordered = super().sorted(workspace)
        ordered.base_dir = _folder(workspace)
        return ordered

    @classmethod
    def build(
        cls, model: pyhf.Model, data: Any, name: str = "measurement", validate: bool = True
    ) -> Self:
        """As in pyhf, which keeps only the main part of `data`."""
        spec = dict(super().build(model, pyhf.tensorlib.tolist(data), name, validate=False))
        # pyhf forgets the configured widths and centres, without which `lumi` cannot be built.
        given = {entry["name"]: entry for entry in model.spec.get("parameters", ())}
        config = spec["measurements"][0]["config"]
        config["parameters"] = [given.get(p["name"], {}) | p for p in config["parameters"]]
        return cls(spec, validate=validate)


def _folder(spec: Spec) -> Path:
    return spec.base_dir if isinstance(spec, Workspace) else Path.cwd()


def _constraints(spec: Spec) -> set[str]:
    return {found.modifier["name"] for found in specification.modifiers(spec)}


def _refuse_losses(cause: str, expected: set[str], result: Spec) -> None:
    if lost := expected - _constraints(result):
        raise InputError(
            f"{cause} would drop the constraint {quote_names(sorted(lost))}: put its modifier on a "
            f"sample that stays, or remove it on purpose with prune(modifiers={sorted(lost)})"
        )
