"""The emulated device's address space. Buffers lie far apart, so an overrun hits nothing."""

import threading
import weakref
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warpwave.core import round_up
from warpwave.errors import DeviceError

POISON = 0xFF  # as in machine.h
_FIRST_ADDRESS = 2**40
_GAP = 2**24


@dataclass(frozen=True, eq=False)
class Region:
    """It leaves the address space when it is dropped."""

    start: int
    contents: NDArray[np.uint8]
    is_writable: bool


class Memory:
    def __init__(self) -> None:
        self._regions = weakref.WeakValueDictionary[int, Region]()
        self._end = _FIRST_ADDRESS
        self._lock = threading.Lock()

    def map(self, contents: NDArray[np.uint8], is_writable: bool = True, skew: int = 0) -> Region:
        """Adds a region, which starts `skew` bytes past an aligned address."""
        with self._lock:
            region = self._regions[self._end] = Region(self._end + skew, contents, is_writable)
            self._end = round_up(region.start + contents.size + _GAP, _GAP)
            return region

    def regions(self) -> list[Region]:
        """In the order of their addresses."""
        with self._lock:
            return list(self._regions.values())

    def nearest(self, address: int) -> Region | None:
        near = (
            r
            for r in self.regions()
            if -_GAP < 2 * (address - r.start) < 2 * r.contents.size + _GAP
        )
        return next(near, None)

    def view(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        region = self.nearest(address)
        if not region or not 0 <= address - region.start <= region.contents.size - nbytes:
            raise DeviceError(f"{nbytes:,} bytes at {address:#x} lie in no buffer")
        return region.contents[address - region.start :][:nbytes]
