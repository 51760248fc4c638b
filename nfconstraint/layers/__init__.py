"""Every layer that a file may hold. A new one is a module here and an entry in `AnyLayer`."""

from typing import Annotated

from pydantic import Field

from nfconstraint.layers.affine import Affine
from nfconstraint.layers.affine_coupling import AffineCoupling
from nfconstraint.layers.autoregressive import Autoregressive
from nfconstraint.layers.base import Layer
from nfconstraint.layers.bend import Bend
from nfconstraint.layers.coupling import Coupling
from nfconstraint.layers.linear import Linear
from nfconstraint.layers.shear import Shear
from nfconstraint.layers.spline import Spline
from nfconstraint.layers.triangular import Triangular

AnyLayer = Annotated[
    Affine
    | AffineCoupling
    | Autoregressive
    | Bend
    | Coupling
    | Linear
    | Shear
    | Spline
    | Triangular,
    Field(discriminator="type"),
]

__all__ = [
    "Affine",
    "AffineCoupling",
    "AnyLayer",
    "Autoregressive",
    "Bend",
    "Coupling",
    "Layer",
    "Linear",
    "Shear",
    "Spline",
    "Triangular",
]
