"""TMA descriptors."""

import ctypes
from typing import Any

from cuda.bindings import driver

from warpwave.backends.cuda.driver import entry_point, failure
from warpwave.core import TensorMap, WindowMap
from warpwave.errors import DeviceError

# Any aligned address will do until the first call supplies the real one.
PLACEHOLDER_ADDRESS = 1 << 20
_Sizes, _Steps, _Corner = ctypes.c_uint64 * 4, ctypes.c_uint32 * 4, ctypes.c_int * 2


def encode_map(place: int, described: TensorMap | WindowMap) -> None:
    function, rank, *geometry = (
        _tiles(described) if isinstance(described, TensorMap) else _windows(described)
    )
    status = entry_point(function)(
        ctypes.c_void_p(place),
        int(driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16),
        rank,
        ctypes.c_void_p(PLACEHOLDER_ADDRESS),
        *geometry,
        int(driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
        int(driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B),
        int(driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B),
        int(driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
    )
    if status:
        raise DeviceError(f"{failure(status)} for {described}")


def _tiles(described: TensorMap) -> tuple[Any, ...]:
    items, item_bytes = described.batch or (0, 0)
    return (
        "cuTensorMapEncodeTiled",
        3 if described.batch else 2,
        _Sizes(*reversed(described.shape), items),
        _Sizes(described.pitch, item_bytes),
        _Steps(*reversed(described.box), 1),
        _Steps(1, 1, 1),
    )


def _windows(described: WindowMap) -> tuple[Any, ...]:
    return (
        "cuTensorMapEncodeIm2col",
        4,
        _Sizes(*reversed(described.shape)),
        _Sizes(*reversed(described.strides)),
        _Corner(*reversed(described.first)),
        _Corner(*reversed(described.last)),
        *reversed(described.box),
        _Steps(1, *reversed(described.steps), 1),
    )
