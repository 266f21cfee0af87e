"""The gradients of `linear` and `rms_norm`."""

import math
from collections.abc import Set
from typing import Any

from warpwave.gradients.base import Arguments, Framework, Gradient, Gradients


class RmsNorm(Gradient):
    others = ("x", "weight")

    def is_multilinear(self, call: Arguments) -> bool:
        return False

    def reads(self, call: Arguments, needed: Set[str]) -> Set[str]:
        return {"x", "weight"}

    def backward(self, fw: Framework, call: Arguments, grad: Any, needed: Set[str]) -> Gradients:
        wide, grads = fw.accumulator_type(call["x"].dtype), {}
        x, weight, grad = (fw.cast(one, wide) for one in (call["x"], call["weight"], grad))
        shrink = ((x * x).mean(-1, keepdims=True) + call["eps"]) ** -0.5
        unit = x * shrink
        if "x" in needed:
            weighted = grad * weight
            to_x = shrink * (weighted - unit * (weighted * unit).mean(-1, keepdims=True))
            grads["x"] = fw.cast(to_x, call["x"].dtype)
        if "weight" in needed:
            grads["weight"] = fw.sum_to(grad * unit, call["weight"])
        return grads


class Linear(Gradient):
    factors, addends, others = ("x", "weight"), ("bias", "residual"), ("rms_weight",)

    def is_multilinear(self, call: Arguments) -> bool:
        return not (call["activation"] or call["gated"]) and call["rms_weight"] is None

    def reads(self, call: Arguments, needed: Set[str]) -> Set[str]:
        if needed <= {"residual"} or self.is_multilinear(call):
            return super().reads(call, needed)
        return {"x", "weight", "rms_weight", "out" if _ends_in_relu(call) else "bias"}

    def backward(self, fw: Framework, call: Arguments, grad: Any, needed: Set[str]) -> Gradients:
        grads = {}
        if "residual" in needed:
            grads["residual"] = fw.cast(grad, call["residual"].dtype)
        if rest := needed - {"residual"}:
            formula = _dense if call["rms_weight"] is None else _normalizing
            grads |= formula(fw, call, grad, rest)
        return grads


def _normalizing(fw: Framework, call: Arguments, grad: Any, needed: Set[str]) -> Gradients:
    names = {"x": "x", "rms_weight": "weight"}  # as `rms_norm` calls them
    norm = {"x": call["x"], "weight": call["rms_weight"], "eps": call["rms_eps"]}
    normalized = fw.run("rms_norm", **norm)
    inner = {"x" if name in names else name for name in needed}
    grads = _dense(fw, call | {"x": normalized}, grad, inner)
    if outer := {name: names[name] for name in needed if name in names}:
        found = RmsNorm().backward(fw, norm, grads["x"], set(outer.values()))
        grads |= {name: found[theirs] for name, theirs in outer.items()}
    return grads


def _dense(fw: Framework, call: Arguments, grad: Any, needed: Set[str]) -> Gradients:
    x, weight, grads = call["x"], call["weight"], {}
    m, n, k = math.prod(x.shape[:-1]), math.prod(weight.shape[:-1]), x.shape[-1]
    # A gradient of another type would lose range or precision as the operands' type.
    working_type = x.dtype if grad.dtype == x.dtype else fw.accumulator_type(x.dtype)
    grad = _before_activation(fw, call, grad).reshape(m, n)
    rounded = fw.cast(grad, working_type)

    def product(left: Any, right: Any, like: Any) -> Any:
        result = fw.run("linear", x=left, weight=fw.cast(right, working_type).T)
        return fw.cast(result, like.dtype).reshape(like.shape)

    if "x" in needed:
        grads["x"] = product(rounded, weight.reshape(n, k), x)
    if "weight" in needed:
        grads["weight"] = product(rounded.T, x.reshape(m, k), weight)
    if "bias" in needed:
        grads["bias"] = fw.sum_to(grad, call["bias"])
    return grads


def _before_activation(fw: Framework, call: Arguments, grad: Any) -> Any:
    activation = call["activation"]
    if _ends_in_relu(call):
        return fw.through("relu", call["out"], grad)
    if not (activation or call["gated"]):
        return grad
    # The forward pass never stores its accumulators, so compute them again.
    wide = fw.accumulator_type(call["x"].dtype)
    operands = {name: call[name] for name in ("x", "weight", "bias")}
    accumulators, grad = fw.run("linear", **operands, out_dtype=wide), fw.cast(grad, wide)
    if not call["gated"]:
        return fw.through(activation, accumulators, grad)
    gate, up = accumulators[..., : grad.shape[-1]], accumulators[..., grad.shape[-1] :]
    halves = fw.through(activation, gate, grad * up), grad * fw.activated(activation, gate)
    return fw.joined(halves, -1)


def _ends_in_relu(call: Arguments) -> bool:
    """Then the result shows where the slope is zero."""
    return call["activation"] == "relu" and not call["gated"] and call["residual"] is None
