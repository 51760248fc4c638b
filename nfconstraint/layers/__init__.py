"""Every layer that a file may hold. A new one is a module here and an entry in `AnyLayer`."""

from typing import Annotated

from pydantic import Field

from nfconstraint.layers.affine import Affine
from nfconstraint.layers.autoregressive import Autoregressive
from nfconstraint.layers.base import Layer
from nfconstraint.layers.bend import Bend
from nfconstraint.layers.coupling import Coupling
from nfconstraint.layers.shear import Shear
from nfconstraint.layers.triangular import Triangular

AnyLayer = Annotated[
    Affine | Autoregressive | Bend | Coupling | Shear | Triangular, Field(discriminator="type")
]

__all__ = [
    "Affine",
    "AnyLayer",
    "Autoregressive",
    "Bend",
    "Coupling",
    "Layer",
    "Shear",
    "Triangular",
]
