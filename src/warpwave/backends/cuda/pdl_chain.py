"""Whether a graph that is being captured has a launch right behind a PDL launch of ours."""

import ctypes
from collections.abc import Sequence

from cuda.bindings import driver

from warpwave.backends.cuda.driver import entry_point
from warpwave.core import Launch, PdlOnly

_CAPTURING = int(driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE)
# A capture's number and the graph's nodes that its stream's next launch would wait for.
_Tip = tuple[int, ...]
# By stream, where a capture stood after our last PDL launch.
_our_tips: dict[int, _Tip] = {}


class PdlChain:
    """One plan's `PdlOnly` arguments. Outside a graph they are 0: nothing says what ran last."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self._first = launches[0] if launches else None
        self._ends_early = bool(launches) and launches[-1].pdl
        self._cells: list[tuple[ctypes.c_int32, int]] = []
        self._follows_pdl = False
        self._query = entry_point("cuStreamGetCaptureInfo")
        self._stream, self._state = ctypes.c_void_p(), ctypes.c_int()
        self._capture, self._count = ctypes.c_uint64(), ctypes.c_size_t()
        self._nodes = ctypes.POINTER(ctypes.c_uint64)()
        graph, edges = ctypes.c_void_p(), ctypes.c_void_p()
        answers = (self._state, self._capture, graph, self._nodes, edges, self._count)
        self._arguments = (self._stream, *map(ctypes.byref, answers))

    def cell(self, argument: PdlOnly, launch: Launch) -> ctypes.c_int32:
        cell = ctypes.c_int32()
        if launch is self._first and launch.pdl:
            self._cells.append((cell, argument.value))
        return cell

    def join(self, stream: int) -> bool:
        """Sets the arguments for the launches to come. True if a graph will capture them."""
        tip = self._tip(stream) if stream else None  # the legacy default stream is never captured
        follows_pdl = tip is not None and tip == _our_tips.get(stream)
        if follows_pdl != self._follows_pdl:
            self._follows_pdl = follows_pdl
            for cell, value in self._cells:
                cell.value = value * follows_pdl
        return tip is not None

    def extend(self, stream: int) -> None:
        """After the captured launches."""
        if self._ends_early and (tip := self._tip(stream)):
            _our_tips[stream] = tip

    def _tip(self, stream: int) -> _Tip | None:
        self._stream.value = stream
        # If the query fails, so will the launch, which reports it.
        if self._query(*self._arguments) or self._state.value != _CAPTURING:
            return None
        return self._capture.value, *self._nodes[: self._count.value]
