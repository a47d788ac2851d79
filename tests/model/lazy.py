"""PyTensor's ifelse, which moved in version 3.4."""

try:
    from pytensor.conditional.op import ifelse
except ImportError:
    from pytensor.ifelse import ifelse

__all__ = ["ifelse"]
