"""ONNX files for C++ programs: a flow's density, its gradient and its sampler, in float64."""

from nfconstraint.errors import needs_extra

with needs_extra("onnx"):
    from nfconstraint.adapters.onnx.exporting import export

__all__ = ["export"]
