"""What is still running when a launch in a CUDA graph starts early under PDL.

In a graph, a launch starts early only behind one of ours. So all kernels in flight are known, and
an operand that none of them writes can be loaded before the wait.
"""

import ctypes
from collections.abc import Mapping
from typing import NamedTuple

from cuda.bindings import driver

from warpwave.backends.cuda.driver import entry_point, has_edge_data
from warpwave.core import EarlyRead, Plan

_CAPTURING = int(driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE)
# A capture's number and the graph's nodes that its stream's next launch would wait for.
Tip = tuple[int, ...]
# A half-open range of addresses.
_Span = tuple[int, int]
_ALL_MEMORY = (0, 2**64)
# Each launch is compared with them all. Past this many, a new chain begins.
_MOST_SPANS = 256


class _Chain(NamedTuple):
    tip: Tip
    written: frozenset[_Span]


# By stream, our last captured launches if they ended with one that lets the next start early.
_chains: dict[int, _Chain] = {}


class PdlChain:
    """Links one plan's captured launches to those before them."""

    def __init__(self, plan: Plan) -> None:
        self._ends_early = bool(plan.launches) and plan.launches[-1].pdl
        self._extents = dict(plan.extents) | {name: (0, size) for name, size in plan.scratch}
        self._outputs, self._written_inputs = ("out", *dict(plan.scratch)), plan.written
        self._cells: dict[str, ctypes.c_int32] = {}
        self._written: frozenset[_Span] = frozenset()
        self._query = entry_point("cuStreamGetCaptureInfo")
        self._stream, self._state = ctypes.c_void_p(), ctypes.c_int()
        self._capture, self._count = ctypes.c_uint64(), ctypes.c_size_t()
        self._nodes = ctypes.POINTER(ctypes.c_uint64)()
        graph, edges = ctypes.c_void_p(), [ctypes.c_void_p()] * has_edge_data()
        answers = (self._state, self._capture, graph, self._nodes, *edges, self._count)
        self._arguments = (self._stream, *map(ctypes.byref, answers))

    def cell(self, argument: EarlyRead) -> ctypes.c_int32:
        """It is 0 outside a graph, where nothing says what ran last."""
        return self._cells.setdefault(argument.name, ctypes.c_int32())

    def tip(self, stream: int) -> Tip | None:
        """None unless the stream is being captured."""
        self._stream.value = stream
        # If the query fails, so will the launch, which reports it.
        if self._query(*self._arguments) or self._state.value != _CAPTURING:
            return None
        return self._capture.value, *self._nodes[: self._count.value]

    def join(self, stream: int, tip: Tip, addresses: Mapping[str, int]) -> bool:
        """Sets the `EarlyRead` arguments, and says whether the first launch may start early."""
        before = _chains.pop(stream, _Chain((), frozenset()))
        follows = before.tip == tip and len(before.written) < _MOST_SPANS
        self._written = frozenset(self._span(name, addresses) for name in self._outputs)
        self._written |= before.written if follows else set()
        for name, cell in self._cells.items():
            low, high = self._span(name, addresses)
            cell.value = all(end <= low or high <= start for start, end in self._written)
        # A plan that reads such an input early itself keeps clear of what it writes.
        self._written |= {self._span(name, addresses) for name in self._written_inputs}
        return follows

    def clear_arguments(self) -> None:
        for cell in self._cells.values():
            cell.value = 0

    def extend(self, stream: int) -> None:
        """After the launches that `join` was called for."""
        if self._ends_early and (tip := self.tip(stream)):
            _chains[stream] = _Chain(tip, self._written)

    def _span(self, name: str, addresses: Mapping[str, int]) -> _Span:
        if name not in self._extents:
            return _ALL_MEMORY
        low, high = self._extents[name]
        return addresses[name] + low, addresses[name] + high
