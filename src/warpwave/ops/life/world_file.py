"""A world on disk: its side M and its time as little-endian uint64, then M³ bytes of 0 or 1."""

import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

_HEADER = struct.Struct("<QQ")
MAX_TIME = 2**64 - 1


def read_world(path: Path) -> tuple[NDArray[np.uint8], int]:
    """The cells, mapped from the file so that a bad one costs no memory, and the time."""
    if not path.is_file():
        reason = "it is not a regular file" if path.exists() else "there is no such file"
        raise ValueError(f"cannot read {path}: {reason}")
    size = path.stat().st_size
    if size < _HEADER.size:
        raise ValueError(f"{path} has {size} bytes, fewer than a world's header of {_HEADER.size}")
    memory = np.memmap(path, np.uint8, "r")
    side, time = _HEADER.unpack(memory[: _HEADER.size].tobytes())
    if size != (expected := _HEADER.size + side**3):
        raise ValueError(
            f"{path} has {size:,} bytes, but its header gives a side of {side:,},"
            f" which needs {expected:,}"
        )
    world = np.asarray(memory[_HEADER.size :]).reshape(side, side, side)
    for z, plane in enumerate(world):
        if plane.max() > 1:
            y, x = divmod(int((plane > 1).argmax()), side)
            raise ValueError(f"{path}: the cell at {(z, y, x)} is {plane[y, x]}, expected 0 or 1")
    return world, time


def write_world(file: BinaryIO, world: NDArray[np.uint8], time: int) -> None:
    file.write(_HEADER.pack(len(world), time))
    file.write(world.reshape(-1).data)
