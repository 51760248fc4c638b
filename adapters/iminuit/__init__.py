"""A flow in an iminuit fit."""

from nfconstraint.adapters.iminuit.constraint import NFConstraint

__all__ = ["NFConstraint"]
