from nfconstraint.neutrino.comparison.three_ways import FLOW, GAUSSIAN, Comparison

__all__ = ["FLOW", "GAUSSIAN", "Comparison"]
