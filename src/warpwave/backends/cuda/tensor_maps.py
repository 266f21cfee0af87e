"""TMA descriptors."""

import ctypes
from typing import Any

from cuda.bindings import driver

from warpwave.backends.cuda.driver import entry_point, failure
from warpwave.core import Im2colMap, TensorMap
from warpwave.core.dtypes import itemsize
from warpwave.errors import DeviceError

# Any aligned address will do until the first call supplies the real one.
PLACEHOLDER_ADDRESS = 1 << 20
_Sizes, _Steps, _Corner = ctypes.c_uint64 * 5, ctypes.c_uint32 * 5, ctypes.c_int * 2
# TMA only moves bytes, so an element's size is all that matters.
_TYPES = {
    size: getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * size}")
    for size in (1, 2, 4, 8)
}
_SWIZZLES = {
    nbytes: getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{name}")
    for nbytes, name in {0: "NONE", 32: "32B", 64: "64B", 128: "128B"}.items()
}
_PROMOTIONS = {
    128: driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
    256: driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
}


def encode_map(place: int, described: TensorMap) -> None:
    function, *geometry = _geometry(described)
    size = itemsize(described.dtype)
    status = entry_point(function)(
        ctypes.c_void_p(place),
        int(_TYPES[size]),
        len(described.shape),
        ctypes.c_void_p(PLACEHOLDER_ADDRESS),
        _Sizes(*reversed(described.shape)),
        _Sizes(*(size * stride for stride in reversed(described.strides))),
        *geometry,
        int(driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
        int(_SWIZZLES[described.swizzle]),
        int(_PROMOTIONS[described.l2_promotion]),
        int(driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
    )
    if status:
        raise DeviceError(f"{failure(status)} for {described}")


def _geometry(described: TensorMap) -> tuple[Any, ...]:
    """The driver's function, and the arguments in which the two differ."""
    if not isinstance(described, Im2colMap):
        return "cuTensorMapEncodeTiled", _Steps(*reversed(described.box)), _Steps(1, 1, 1, 1, 1)
    return (
        "cuTensorMapEncodeIm2col",
        _Corner(*reversed(described.first)),
        _Corner(*reversed(described.last)),
        *reversed(described.box),
        _Steps(1, *reversed(described.steps), 1),
    )
