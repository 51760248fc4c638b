"""The one layer that normflows lacks for the surrogate paper's hybrid flow."""

from collections.abc import Iterable
from typing import Any

import normflows
import torch


class Block(normflows.flows.Flow):
    """Apply normflows `layers` to some `columns`, given the `context` columns, which stay put."""

    def __init__(
        self, layers: Iterable[Any], columns: Iterable[int], context: Iterable[int] = ()
    ) -> None:
        super().__init__()
        self.flows = torch.nn.ModuleList(layers)
        self.columns, self.context = list(columns), list(context)

    def forward(self, z: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self._through([layer.forward for layer in self.flows], z)

    def inverse(self, z: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self._through([layer.inverse for layer in reversed(self.flows)], z)

    def _through(self, maps: list[Any], z: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        part, total = z[:, self.columns], z.new_zeros(len(z))
        given = {"context": z[:, self.context]} if self.context else {}
        for apply in maps:
            part, log_determinant = apply(part, **given)
            total = total + log_determinant
        return z.index_copy(1, torch.tensor(self.columns, device=z.device), part), total
