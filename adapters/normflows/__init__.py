"""Import a flow that was trained with normflows."""

from nfconstraint.errors import needs_extra

with needs_extra("normflows"):
    from nfconstraint.adapters.normflows.block import Block
    from nfconstraint.adapters.normflows.importing import from_normflows

__all__ = ["Block", "from_normflows"]
