"""A plan, packed once, so that a call only patches addresses and enters the driver."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from warpwave.backends.cuda.driver import check, current
from warpwave.model import Launch, Pointer, Scalar, TensorMap

# Any aligned address will do until the first call supplies the real one.
_PLACEHOLDER_ADDRESS = 1 << 20
_launch_kernel = driver.cuLaunchKernelEx
_replace_address = driver.cuTensorMapReplaceAddress
_current_context = driver.cuCtxGetCurrent


class CudaRunner:
    def __init__(
        self, context: Any, launches: Sequence[tuple[Launch, Any]], names: Sequence[str]
    ) -> None:
        self._context = context
        self._context_id = int(context)
        self._slots = {name: slot for slot, name in enumerate(names)}
        # Pointer arguments point into this table, so one assignment updates every launch.
        self._addresses = (ctypes.c_uint64 * len(names))()
        self._pack_addresses = struct.Struct(f"{len(names)}Q").pack_into
        self._maps: list[tuple[Any, int]] = []
        self._storage: list[Any] = []
        self._stream = 0
        # The driver reads the patched arguments with the interpreter's lock released.
        self._lock = threading.Lock()
        self._steps = [
            (_configuration(launch), function, self._parameters(launch))
            for launch, function in launches
        ]

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        if int(_current_context()[1]) != self._context_id:
            with current(self._context):
                return self(addresses, stream)
        with self._lock:
            self._pack_addresses(self._addresses, 0, *addresses)
            for tensor_map, slot in self._maps:
                if (status := _replace_address(tensor_map, addresses[slot]))[0]:
                    check(status)
            if stream != self._stream:
                self._stream = stream
                for configuration, _, _ in self._steps:
                    configuration.hStream = stream
            for configuration, function, parameters in self._steps:
                if (status := _launch_kernel(configuration, function, parameters, 0))[0]:
                    check(status)
        return None

    def _parameters(self, launch: Launch) -> int:
        pointers = [self._store(argument) for argument in launch.arguments]
        return self._keep((ctypes.c_void_p * len(pointers))(*pointers))

    def _store(self, argument: Pointer | Scalar | TensorMap) -> int:
        """Returns where on the host the argument's value will stand at each launch."""
        if isinstance(argument, Scalar):
            return self._keep(
                ctypes.create_string_buffer(struct.pack(argument.format, argument.value))
            )
        slot = self._slots[argument.name]
        if isinstance(argument, Pointer):
            return ctypes.addressof(self._addresses) + slot * ctypes.sizeof(ctypes.c_uint64)
        tensor_map = _encode(argument)
        self._maps.append((tensor_map, slot))
        return int(tensor_map.getPtr())

    def _keep(self, value: Any) -> int:
        self._storage.append(value)
        return ctypes.addressof(value)


def _configuration(launch: Launch) -> Any:
    attributes = []
    if launch.cluster > 1:
        cluster = driver.CUlaunchAttribute()
        cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = cluster.value.clusterDim
        size.x, size.y, size.z = launch.cluster, 1, 1
        attributes.append(cluster)
    if launch.overlap:
        early = driver.CUlaunchAttribute()
        early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        attributes.append(early)
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.threads, 1, 1
    config.sharedMemBytes = launch.shared_bytes
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config


def _encode(described: TensorMap) -> Any:
    return check(
        driver.cuTensorMapEncodeTiled(
            driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,
            2,
            _PLACEHOLDER_ADDRESS,
            [driver.cuuint64_t(size) for size in reversed(described.shape)],
            [driver.cuuint64_t(described.pitch)],
            [driver.cuuint32_t(size) for size in reversed(described.box)],
            [driver.cuuint32_t(1), driver.cuuint32_t(1)],
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
