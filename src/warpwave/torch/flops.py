"""Tells `FlopCounterMode` the arithmetic of the operators whose PyTorch counterparts it counts."""

import math
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from warpwave.arrays.torch_internals import teach_active_flop_counters
from warpwave.torch.operators import OPERATORS


def _inner_size(name: str, arguments: dict[str, Any]) -> int:
    """The multiply-adds of one element of the result."""
    if name == "moe":  # for each id, the gate, up and down GEMMs
        return int(3 * arguments["expert_ids"].shape[-1] * (arguments["gate_up"].shape[1] // 2))
    if name.endswith("linear"):
        return int(arguments["x"].shape[-1] * (1 + arguments["gated"]))
    if name == "conv2d":
        return math.prod(arguments["weight"].shape[1:])
    is_transposed = arguments.get("trans_a", "N") != "N" and arguments["a"].ndim > 1
    return arguments["a"].shape[-1 - is_transposed]  # type: ignore[no-any-return]


def _formula(name: str) -> Any:
    def flops(*encoded: Any, out_val: torch.Tensor) -> Any:
        return 2 * out_val.numel() * _inner_size(name, OPERATORS[name].schema.decode(encoded))

    return flops


_FORMULAS = {
    getattr(torch.ops.warpwave, name): _formula(name)
    for name in ("linear", "quantized_linear", "grouped_linear", "moe", "matmul", "gemm", "conv2d")
}
for _operator, _flops in _FORMULAS.items():
    register_flop_formula(_operator, get_raw=True)(_flops)


def count_in_active_modes() -> None:
    """A counter copies the formulas when it is made, which may be before our first import."""
    teach_active_flop_counters(_FORMULAS)
