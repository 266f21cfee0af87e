"""The gradients of sums, of their scans, and of `transpose`."""

from collections.abc import Set
from typing import Any

from warpwave.gradients.base import Arguments, Framework, Gradient, Gradients


class _Sum(Gradient):
    factors = ("x",)

    def gap(self, name: str, call: Arguments) -> str | None:
        return None if call["op"] == "sum" else f"op={call['op']!r}"


class Reduce(_Sum):
    def backward(self, fw: Framework, call: Arguments, grad: Any, needed: Set[str]) -> Gradients:
        x, axis = call["x"], call["axis"]
        if axis is not None and (rank := len(x.shape)):
            axes = {one % rank for one in (axis if isinstance(axis, tuple) else (axis,))}
            grad = grad.reshape([1 if at in axes else size for at, size in enumerate(x.shape)])
        return {"x": fw.broadcast(fw.cast(grad, x.dtype), x.shape)}


class Scan(_Sum):
    def backward(self, fw: Framework, call: Arguments, grad: Any, needed: Set[str]) -> Gradients:
        """The same scan from the other end."""
        x, axis = call["x"], call["axis"] or 0
        wide = fw.xp.promote_types(x.dtype, grad.dtype)
        flipped = fw.xp.flip(grad, (axis,))
        sums = fw.run("scan", x=flipped, axis=axis, exclusive=call["exclusive"], dtype=wide)
        return {"x": fw.cast(fw.xp.flip(sums, (axis,)), x.dtype).reshape(x.shape)}


class Transpose(Gradient):
    factors = ("x",)

    def backward(self, fw: Framework, call: Arguments, grad: Any, needed: Set[str]) -> Gradients:
        axes, rank = call["axes"], len(grad.shape)
        inverse = tuple(sorted(range(rank), key=lambda at: axes[at] % rank)) if axes else None
        return {"x": fw.run("transpose", x=grad, axes=inverse)}
