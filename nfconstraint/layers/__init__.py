"""Every layer that a file may hold. A new one is a module here and an entry in `AnyLayer`."""

from typing import Annotated

from pydantic import Field

from nfconstraint.layers.affine import Affine
from nfconstraint.layers.affine_coupling import AffineCoupling
from nfconstraint.layers.asinh import Asinh
from nfconstraint.layers.autoregressive import Autoregressive
from nfconstraint.layers.base import Layer
from nfconstraint.layers.bend import Bend
from nfconstraint.layers.coupling import Coupling
from nfconstraint.layers.linear import Linear
from nfconstraint.layers.logit import Logit
from nfconstraint.layers.shear import Shear
from nfconstraint.layers.spline import Spline
from nfconstraint.layers.triangular import Triangular

AnyLayer = Annotated[
    Affine
    | AffineCoupling
    | Asinh
    | Autoregressive
    | Bend
    | Coupling
    | Linear
    | Logit
    | Shear
    | Spline
    | Triangular,
    Field(discriminator="type"),
]

__all__ = [
    "Affine",
    "AffineCoupling",
    "AnyLayer",
    "Asinh",
    "Autoregressive",
    "Bend",
    "Coupling",
    "Layer",
    "Linear",
    "Logit",
    "Shear",
    "Spline",
    "Triangular",
]
