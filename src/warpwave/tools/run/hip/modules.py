"""The program's code objects, with their kernels and variables."""

from pathlib import Path
from typing import NamedTuple

from warpwave.compile.bundles import code_objects_at, code_objects_in
from warpwave.compile.code_object import KernelEntry, read_code_object
from warpwave.compile.symbols import kernel_name, readable
from warpwave.emulator import Program
from warpwave.tools.run.hip.allocations import Allocation, Allocations
from warpwave.tools.run.hip.calls import Code, Handles, Int, Refused, exported
from warpwave.tools.run.hip.host import Host


class Function(NamedTuple):
    program: Program
    entry: KernelEntry

    def __str__(self) -> str:
        return kernel_name(self.entry.symbol)


class Modules:
    def __init__(self, host: Host, allocations: Allocations, arch: str) -> None:
        self._host, self._allocations, self._arch = host, allocations, arch
        self._modules, self.functions = Handles[Program]("module"), Handles[Function]("function")
        # Both by the address that stands for them in host code.
        self._kernels: dict[int, Function] = {}
        self._variables: dict[int, tuple[str, range]] = {}
        self._managed: list[Allocation] = []
        self._unset: set[int] = set()  # constants that are zeros, and that no call has named

    def kernel(self, address: int) -> Function:
        if address not in self._kernels:
            raise Refused(Code.InvalidDeviceFunction, "it was given something that is no kernel")
        return self._kernels[address]

    def variable(self, address: int) -> tuple[str, range]:
        if address not in self._variables:
            raise Refused(
                Code.InvalidSymbol, "its symbol is no __device__ or __constant__ variable"
            )
        self._unset.discard(self._variables[address][1].start)
        return self._variables[address]

    def unset_constants(self, function: Function) -> list[str]:
        """Those that the kernel's own code reads."""
        (program, entry), start = function, function.program.region.start
        if not self._unset:
            return []
        first, entries = (
            entry.descriptor.entry,
            (k.descriptor.entry for k in program.code.kernels.values()),
        )
        code = range(
            first, min((at for at in entries if at > first), default=len(program.code.image))
        )
        parts = (
            part for at, own in program.annotations.parts.items() if at in code for part in own
        )
        read = {one for part in parts for one in part.targets or () if one.space == "global"}
        return sorted(readable(one.symbol) for one in read if start + one.first in self._unset)

    def _loaded(self, binaries: list[bytes]) -> int:
        found = {(code := read_code_object(binary)).arch: (code, binary) for binary in binaries}
        if self._arch not in found:
            reason = f"the module is for {', '.join(found)}, and the device is a {self._arch}"
            raise Refused(Code.NoKernelImageForDevice, reason)
        code, binary = found[self._arch]
        return self._modules.add(Program(code, self._allocations.memory, binary))

    def _loaded_from(self, image: int) -> int:
        read = self._host.channel.read
        return self._loaded(code_objects_at(lambda start, size: read(image + start, size)))

    def _addresses(self, module: int, symbol: str) -> range | None:
        program = self._modules[module]
        offsets, start = program.code.variables.get(symbol), program.region.start
        return None if offsets is None else range(start + offsets.start, start + offsets.stop)

    @exported("__hipRegisterFatBinary")
    def register(self, wrapper: int) -> int:
        _, bundle = self._host.channel.read_words(wrapper, 2)
        return self._loaded_from(bundle)

    @exported("__hipUnregisterFatBinary")
    def unregister(self) -> None:
        self._host.print_now()

    @exported("__hipRegisterFunction")
    def register_kernel(self, module: int, address: int, name: int) -> None:
        program = self._modules[module]
        if entry := program.code.kernels.get(self._host.channel.read_string(name)):
            self._kernels[address] = Function(program, entry)

    @exported("__hipRegisterVar")
    def register_variable(
        self, module: int, address: int, name: int, _: int, __: Int, ___: int, is_constant: Int
    ) -> None:
        symbol = self._host.channel.read_string(name)
        if (addresses := self._addresses(module, symbol)) is not None:
            self._variables[address] = readable(symbol), addresses
            if (
                is_constant
                and not self._allocations.memory.view(addresses.start, len(addresses)).any()
            ):
                self._unset.add(addresses.start)

    @exported("__hipRegisterManagedVar")
    def register_managed(self, module: int, pointer: int, _: int, name: int, nbytes: int) -> None:
        """Both sides reach it through a pointer, and the device's leads to its first value."""
        symbol, view = self._host.channel.read_string(name), self._allocations.memory.view
        self._managed.append(one := self._allocations.allocate("managed", nbytes))
        start = one.addresses.start
        if addresses := self._addresses(module, symbol):
            devices = view(addresses.start, 8).view("<u8")
            view(start, nbytes)[:] = view(int(devices[0]), nbytes)
            devices[0] = start
        self._host.give(pointer, "Q", start)
        self._variables[start] = readable(symbol), one.addresses

    @exported("hipGetSymbolAddress")
    def symbol_address(self, result: int, symbol: int) -> None:
        self._host.give(result, "Q", self.variable(symbol)[1].start)

    @exported("hipGetSymbolSize")
    def symbol_size(self, result: int, symbol: int) -> None:
        self._host.give(result, "Q", len(self.variable(symbol)[1]))

    @exported("hipDeviceReset")
    def reset(self) -> None:
        self._host.print_now()
        self._allocations.free_all_but(self._managed)

    @exported("hipModuleLoad")
    def load_file(self, result: int, name: int) -> None:
        path = Path(self._host.channel.read_string(name))
        try:
            # From the program's working folder, which may no longer be ours.
            module = self._loaded(
                code_objects_in(Path(f"/proc/{self._host.thread}/cwd", path).read_bytes())
            )
        except OSError as error:
            advice = f"If {path.stem}.s is its source, name that among the program's files"
            raise Refused(
                Code.FileNotFound, f"cannot read {path}: {error.strerror}. {advice}"
            ) from None
        except ValueError as error:
            raise Refused(Code.InvalidKernelImage, f"cannot load {path}: {error}") from None
        self._host.give(result, "Q", module)

    @exported("hipModuleLoadData")
    def load(self, result: int, image: int) -> None:
        try:
            self._host.give(result, "Q", self._loaded_from(image))
        except ValueError as error:
            raise Refused(Code.InvalidKernelImage, f"cannot load the image: {error}") from None

    @exported("hipModuleUnload")
    def unload(self, module: int) -> None:
        self._modules.remove(module)

    @exported("hipModuleGetFunction")
    def function(self, result: int, module: int, name: int) -> None:
        program, symbol = self._modules[module], self._host.channel.read_string(name)
        if symbol not in (kernels := program.code.kernels):
            raise Refused(
                Code.SymbolNotFound, f"{symbol} is not among the kernels: {', '.join(kernels)}"
            )
        self._host.give(result, "Q", self.functions.add(Function(program, kernels[symbol])))

    @exported("hipModuleGetGlobal")
    def global_variable(self, start: int, size: int, module: int, name: int) -> None:
        symbol = self._host.channel.read_string(name)
        if (addresses := self._addresses(module, symbol)) is None:
            raise Refused(Code.SymbolNotFound, f"the module has no variable {symbol}")
        for result, value in ((start, addresses.start), (size, len(addresses))):
            if result:
                self._host.give(result, "Q", value)
