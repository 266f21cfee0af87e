"""A plan, packed once, so that a call only patches addresses and enters the driver."""

import ctypes
import struct
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cuda.bindings import driver

from warpwave.backends.base import NO_NUMBERS, Numbers
from warpwave.backends.cuda.driver import (
    current,
    driver_release,
    entry_point,
    failure,
    has_edge_data,
    is_current_device,
)
from warpwave.backends.cuda.pdl_chain import PdlChain, Tip
from warpwave.backends.cuda.tensor_maps import PLACEHOLDER_ADDRESS, encode_map
from warpwave.core import NULL, Argument, EarlyRead, Launch, Number, Plan, Pointer, Scalar, round_up

# The size of a CUtensorMap, and the alignment that cuda.h declares for it.
_MAP_BYTES = 128
# In percent. An SM divides its storage between L1 and shared memory only while it is idle, which
# under PDL it never is. Unasked, it would keep a wgmma kernel's tiny L1 for all launches after it.
_SMALL_CARVEOUT = 20
_HAS_CARVEOUT = (12, 5)  # as an attribute of a launch
_pointer = ctypes.c_void_p.from_param


@dataclass(slots=True)
class _Map:
    pointer: Any  # to the encoded descriptor
    slot: int
    cell: ctypes.c_void_p  # that slot of the address table
    address: int = PLACEHOLDER_ADDRESS  # the one that the descriptor holds


class CudaRunner:
    def __init__(
        self,
        device: int,
        context: Any,
        plan: Plan,
        functions: Mapping[Launch, Any],
        names: Sequence[str],
    ) -> None:
        """`context` is the device's primary one, for a caller who has none on that device."""
        self._device, self._context = device, context
        self._context_id = int(context)
        self._callers_context = ctypes.c_void_p()
        self._callers_context_pointer = ctypes.byref(self._callers_context)
        self._get_context = entry_point("cuCtxGetCurrent")
        self._replace_address = entry_point("cuTensorMapReplaceAddress")
        self._launch = entry_point("cuLaunchKernelEx", may_block=True)
        self._slots = {name: slot for slot, name in enumerate(names)}
        # Pointer arguments point into this table, so one assignment updates every launch.
        self._table = (ctypes.c_uint64 * len(names))()
        self._pack_table = struct.Struct(f"{len(names)}Q").pack_into
        self._maps: list[_Map] = []
        self._numbers: list[tuple[Number, Any]] = []
        self._storage: list[Any] = []
        self._stream = 0
        self._chain = PdlChain(plan)
        # The driver reads the patched arguments with the interpreter's lock released.
        self._lock = threading.Lock()
        # A simulation repeats a few launches many times.
        self._configurations = list(map(_configuration, functions))
        steps = {
            one: (_pointer(config.getPtr()), _pointer(int(function)), self._parameters(one), None)
            for config, (one, function) in zip(self._configurations, functions.items(), strict=True)
        }
        self._steps = [steps[launch] for launch in plan.launches]
        self._launches = plan.launches

    def run(self, addresses: Sequence[int], stream: int, numbers: Numbers = NO_NUMBERS) -> None:
        with self._lock:
            if status := self._get_context(self._callers_context_pointer):
                raise failure(status)
            # Stream 0 is another stream in each context, so the caller's must stay current.
            if self._callers_context.value == self._context_id or is_current_device(self._device):
                self._pack_table(self._table, 0, *addresses)
                for number, cell in self._numbers:
                    cell.raw = number.packed(numbers[number.name])
                for tensor_map in self._maps:
                    if (address := addresses[tensor_map.slot]) != tensor_map.address:
                        if status := self._replace_address(tensor_map.pointer, tensor_map.cell):
                            raise failure(status)
                        tensor_map.address = address
                if stream != self._stream:
                    for configuration in self._configurations:
                        configuration.hStream = stream
                    self._stream = stream
                # The legacy default stream is never captured.
                if stream and (tip := self._chain.tip(stream)):
                    self._capture(addresses, stream, tip)
                    return
                for step in self._steps:
                    if status := self._launch(*step):
                        raise failure(status)
                return
        with current(self._context):
            self.run(addresses, stream, numbers)

    def _capture(self, addresses: Sequence[int], stream: int, tip: Tip) -> None:
        steps = list(self._steps)
        follows = self._chain.join(
            stream, tip, {name: addresses[at] for name, at in self._slots.items()}
        )
        if steps and not follows:
            # Behind a kernel that gives no early signal, PDL only adds a quarter microsecond.
            waiting = _configuration(replace(self._launches[0], pdl=False))
            waiting.hStream = stream
            steps[0] = (_pointer(waiting.getPtr()), *steps[0][1:])
        try:
            for step in steps:
                if status := self._launch(*step):
                    raise failure(status)
        finally:
            self._chain.clear_arguments()
        self._chain.extend(stream)

    def _parameters(self, launch: Launch) -> Any:
        pointers = [self._store(argument) for argument in launch.arguments]
        return _pointer(self._keep((ctypes.c_void_p * len(pointers))(*pointers)))

    def _store(self, argument: Argument) -> int:
        """Returns where on the host the argument's value will stand at each launch."""
        if isinstance(argument, Scalar):
            return self._keep(ctypes.create_string_buffer(argument.packed))
        if isinstance(argument, Number):
            self._numbers.append((argument, ctypes.create_string_buffer(argument.packed(0))))
            return ctypes.addressof(self._numbers[-1][1])
        if isinstance(argument, EarlyRead):
            return self._keep(self._chain.cell(argument))
        if argument == NULL:
            return self._keep(ctypes.c_void_p())
        slot = self._slots[argument.name]
        cell = ctypes.c_void_p.from_buffer(self._table, slot * ctypes.sizeof(ctypes.c_uint64))
        if isinstance(argument, Pointer):
            return ctypes.addressof(cell)
        # The bindings' own CUtensorMap lies inside a Python object, which is not aligned enough.
        place = round_up(self._keep(ctypes.create_string_buffer(2 * _MAP_BYTES)), _MAP_BYTES)
        encode_map(place, argument)
        self._maps.append(_Map(_pointer(place), slot, cell))
        return place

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
    # Under an older driver a graph cannot hold PDL, and the kernels are right without it.
    if launch.pdl and has_edge_data():
        early = driver.CUlaunchAttribute()
        early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        attributes.append(early)
    if launch.pdl and launch.needs_l1 and driver_release() >= _HAS_CARVEOUT:
        share = driver.CUlaunchAttribute()
        share.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
        share.value.sharedMemCarveout = _SMALL_CARVEOUT
        attributes.append(share)
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.threads, 1, 1
    config.sharedMemBytes = launch.shared_bytes
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config
