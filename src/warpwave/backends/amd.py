"""What HIP and the emulator share: code objects, and the layout of their kernels' arguments."""

import functools
import operator
import struct
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from warpwave.backends.base import NO_NUMBERS, Device, Numbers, Runner, Stream
from warpwave.backends.user_kernel import (
    AMD_SUFFIXES,
    Geometry,
    Parameter,
    UserFile,
    UserKernel,
    UserVariable,
    read_source,
    require_suffix,
)
from warpwave.compile import clang, folded_grid
from warpwave.compile.clang_users import KEEP_NAMES, UserSource
from warpwave.compile.code_object import CodeObject, KernelEntry, read_code_object
from warpwave.compile.old_assembly import modernised
from warpwave.compile.programs import with_host_if_needed
from warpwave.compile.symbols import declared_types, is_nameable, parameter_types
from warpwave.core import NULL, Argument, Kernel, Number, Plan, Pointer, Scalar, round_up
from warpwave.errors import DeviceError

# Launches one kernel, given its packed kernarg segment.
Dispatcher = Callable[[Geometry, bytes, Stream], Any]
# Compiles a source file again with more text at its end, to learn its types. Machine code has none.
_Probe = Callable[[str], str] | None
_pack_address = struct.Struct("<Q").pack


class LoadedModule(NamedTuple):
    dispatchers: dict[str, Dispatcher]  # by symbol
    locate: Callable[[str], int]  # a variable, as `UserVariable.locate` does


class AmdDevice(Device):
    @abstractmethod
    def _load_module(self, binary: bytes, code: CodeObject) -> LoadedModule: ...

    def _load_kernel(self, kernel: Kernel) -> UserKernel:
        return self._kernels_in(clang.compile_code_object(kernel, self.target.arch))[kernel.entry]

    def load(self, plan: Plan, names: Sequence[str]) -> Runner:
        steps = []
        for one in plan.launches:
            source, grids = folded_grid.folded(one)
            geometries = (Geometry(grid, (one.threads, 1, 1), one.shared_bytes) for grid in grids)
            steps += [(self.kernel(source), geometry, one.arguments) for geometry in geometries]

        def run(addresses: Sequence[int], stream: Stream, numbers: Numbers = NO_NUMBERS) -> None:
            buffers = dict(zip(names, addresses, strict=True))
            for kernel, geometry, arguments in steps:
                kernel.launch(
                    geometry, [_value(one, buffers, numbers) for one in arguments], stream
                )

        return run

    def load_file(self, path: Path, options: Sequence[str]) -> UserFile:
        suffix = require_suffix(path, self, *AMD_SUFFIXES)
        try:
            binary, probe = self._built(path, suffix, options)
            code, module = self._loaded(binary)
        except ValueError as error:
            raise ValueError(f"cannot load {path}: {error}") from None
        types, kernels = parameter_types(list(code.kernels), probe), _user_kernels(code, module)
        typed = [kernel.with_types(types.get(symbol, ())) for symbol, kernel in kernels.items()]
        return UserFile(typed, _user_variables(code, module, probe))

    def _built(self, path: Path, suffix: str, options: Sequence[str]) -> tuple[bytes, _Probe]:
        def compiled(with_host: bool) -> tuple[bytes, _Probe]:
            source = UserSource(path, self.target.arch, [KEEP_NAMES, *options], with_host)
            return source.code_object(annotate=self.is_emulated), source.followed_by

        if suffix in (".cu", ".hip"):
            return with_host_if_needed(path, compiled)
        if suffix == ".s":
            text = modernised(read_source(path))
            return clang.assemble(text, path, self.target.arch, options), None
        return path.read_bytes(), None

    def _kernels_in(self, binary: bytes) -> dict[str, UserKernel]:
        return _user_kernels(*self._loaded(binary))

    def _loaded(self, binary: bytes) -> tuple[CodeObject, LoadedModule]:
        code = read_code_object(binary)
        # Our table of architectures lacks the newest ones, so for those the runtime decides.
        if code.arch != self.target.arch and (code.arch.startswith("gfx") or self.is_emulated):
            raise ValueError(f"it is for {code.arch}, and {self} is a {self.target.arch}")
        return code, self._load_module(binary, code)


def _user_kernels(code: CodeObject, module: LoadedModule) -> dict[str, UserKernel]:
    return {name: _user_kernel(code.kernels[name], one) for name, one in module.dispatchers.items()}


def _user_variables(
    code: CodeObject, module: LoadedModule, probe: _Probe
) -> dict[str, UserVariable]:
    names, variables = list(filter(is_nameable, code.variables)), {}
    types = declared_types(names, probe) if probe else {}
    for name in names:
        locate = functools.partial(module.locate, name)
        variables[name] = UserVariable(len(code.contents_of(name)), types.get(name, ""), locate)
    return variables


def _value(argument: Argument, buffers: dict[str, int], numbers: Numbers) -> bytes | int:
    if isinstance(argument, Pointer):
        return 0 if argument == NULL else buffers[argument.name]
    if isinstance(argument, Number):
        return argument.packed(numbers[argument.name])
    assert isinstance(argument, Scalar), "the others are for CUDA"
    return argument.packed


def _user_kernel(entry: KernelEntry, dispatch: Dispatcher) -> UserKernel:
    own = entry.parameters
    parameters = [Parameter(a.size, a.kind == "global_buffer", name=a.name) for a in own]
    hidden = [a.offset for a in entry.arguments or () if a.kind.startswith("hidden_")]
    offsets = None if entry.arguments is None else [a.offset for a in own]
    return UserKernel(
        entry.symbol,
        None if offsets is None else parameters,
        entry.max_threads,
        entry.descriptor.lds_bytes,
        functools.partial(_launch, entry, offsets, dispatch),
        offsets,
        max([min(hidden, default=entry.argument_bytes), *(a.offset + a.size for a in own)]),
    )


def _launch(
    entry: KernelEntry,
    offsets: list[int] | None,
    dispatch: Dispatcher,
    geometry: Geometry,
    values: Sequence[Any],
    stream: Stream,
) -> Any:
    grid, block, _ = geometry
    if max(map(operator.mul, grid, block)) > folded_grid.MAX_THREADS:
        raise DeviceError(
            f"{grid} blocks of {block} threads: on AMD, each dimension of a grid has at most"
            f" {folded_grid.MAX_THREADS:,} threads"
        )
    segment = b""
    for at, value in enumerate(values):
        packed = value if isinstance(value, bytes) else _pack_address(value)
        alignment = min(len(packed) & -len(packed), 8)
        offset = round_up(len(segment), alignment) if offsets is None else offsets[at]
        segment = segment.ljust(offset, b"\0") + packed
    declared = entry.argument_bytes
    if offsets is None and declared and declared not in (len(segment), round_up(len(segment), 8)):
        raise TypeError(
            f"{entry.symbol} takes {declared} bytes of arguments, and got {len(segment)}"
        )
    return dispatch(geometry, segment, stream)
