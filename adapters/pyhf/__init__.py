"""The `nfconstraint` modifier for pyhf: a `Workspace` and a `Model` that know it."""

from nfconstraint.errors import needs_extra

with needs_extra("pyhf"):
    from nfconstraint.adapters.pyhf import fixes
    from nfconstraint.adapters.pyhf.model import Model
    from nfconstraint.adapters.pyhf.workspace import Workspace

__all__ = ["Model", "Workspace"]

fixes.install()
