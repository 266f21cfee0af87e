"""PyTorch: importing this registers every operation as `torch.ops.warpwave.<name>`."""

from warpwave.torch.modules import Linear, swap_linears

__all__ = ["Linear", "swap_linears"]
