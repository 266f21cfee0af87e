"""PyTorch: importing this registers the operator `torch.ops.warpwave.linear`."""

from warpwave.torch.modules import Linear, swap_linears

__all__ = ["Linear", "swap_linears"]
