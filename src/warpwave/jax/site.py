"""One custom call of a compiled program. Its text says all, so another process can run it too."""

import json
from dataclasses import astuple, dataclass
from typing import Any, Self

from warpwave.arrays import get_library
from warpwave.backends import Device
from warpwave.core import Plan, Tensor, round_up
from warpwave.jax.request import Description, Request
from warpwave.runtime.call import Call

# What PyTorch's allocator gives the scratch buffers. XLA promises less, so a site has some slack.
SCRATCH_ALIGNMENT = 512


@dataclass(frozen=True)
class Site:
    """Its operands are followed by the description's constants, and its results by the scratch."""

    request: Request
    operands: dict[str, Tensor]
    variant: str
    scratch_bytes: int

    @classmethod
    def parse(cls, text: bytes) -> Self:
        request, operands, variant, scratch_bytes = json.loads(text)
        tensors = {
            name: Tensor(tuple(shape), tuple(strides), *rest)
            for name, (shape, strides, *rest) in operands.items()
        }
        return cls(Request.parse(json.dumps(request)), tensors, variant, scratch_bytes)

    @property
    def text(self) -> bytes:
        operands = {name: astuple(tensor) for name, tensor in self.operands.items()}
        fields: list[Any] = [json.loads(self.request.text), operands, self.variant]
        return json.dumps([*fields, self.scratch_bytes]).encode()


def call_on(device: Device, request: Request, described: Description) -> Call:
    problem, tensors = described.problem, dict(described.tensors)
    return Call(
        request.op, get_library("jax"), device, problem, tensors, tensors, False, frozenset()
    )


def scratch_layout(plan: Plan) -> tuple[list[int], int]:
    """Where each of the plan's buffers starts, and the bytes to ask of XLA for them all."""
    starts, end = [], 0
    for _, nbytes in plan.scratch:
        starts.append(end)
        end += round_up(max(nbytes, 1), SCRATCH_ALIGNMENT)
    return starts, end and end + SCRATCH_ALIGNMENT
