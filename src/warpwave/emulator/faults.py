"""Turns what the core has noted of faults into a KernelFault.

A message has first what the author of the source needs, and in its last line the machine's view.
"""

import math
import re
from collections.abc import Sequence

from warpwave.compile.code_object import KernelEntry
from warpwave.compile.symbols import kernel_name
from warpwave.emulator import steps
from warpwave.emulator.buffer_names import BufferNames, Spot
from warpwave.emulator.checks import KINDS, MOST_FAULTS
from warpwave.emulator.memory import Region
from warpwave.emulator.native import Fault, Launch, Status
from warpwave.emulator.places import source_of
from warpwave.emulator.program import Program
from warpwave.emulator.statement import FIRST_TTMP
from warpwave.errors import KernelFault

# As `Consequence` in undefined.h, and `Space` and `Access` in machine.h.
_CONSEQUENCES = ("a branch", "an address", "a value that goes to global memory")
_GLOBAL, _LDS, _PRIVATE, _FLAT = range(4)
_VERBS = ("read", "wrote", "updated")
_TTMPS = 16


class Diagnosis:
    """Of one launch, whose buffers must still be in memory."""

    def __init__(
        self,
        program: Program,
        kernel: KernelEntry,
        launch: Launch,
        arguments: bytes,
        regions: Sequence[Region],
        error: str,
    ) -> None:
        """`error` is what the kernel wrote to stderr."""
        self._program, self._launch, self._error = program, launch, error
        self._regions = regions
        self._kernel = kernel_name(kernel.symbol)
        self._buffers = BufferNames(program, kernel, arguments, launch.lds_bytes)

    def fault(self, noted: Sequence[Fault]) -> KernelFault:
        """It lists the first of each kind at each source line, or else at each instruction."""
        distinct: dict[object, Fault] = {}
        for one in noted:
            source = source_of(self._program, one.pc, one.part)
            distinct.setdefault(
                (KINDS[Status(one.status)], source.place if source else one.pc), one
            )
        first, *others = faults = [self._described(one) for one in distinct.values()]
        if not others:
            return first
        heading = f"{len(faults)} faults"
        if len(noted) == MOST_FAULTS:
            heading += f", and the launch was stopped at {MOST_FAULTS:,} faulting instructions"
        message = "\n".join([f"{heading}:", *map(str, faults)])
        return KernelFault(message, first.kind, first.file, first.line, faults)

    def _described(self, fault: Fault) -> KernelFault:
        kind, source = KINDS[Status(fault.status)], source_of(self._program, fault.pc, fault.part)
        thread = f"blockIdx {self._block(fault.group)}, {self._thread(fault.wave, fault.lane)}"
        where = f"{self._kernel} {source}" if source else self._kernel
        lines = [f"{kind} in {where}, {thread}: {self._reason(fault)}"]
        lines += (f"  called at {file}:{line}" for file, line in (source.callers if source else ()))
        lines.append(f"  {self._instruction(fault.pc)}, wave {fault.wave}, lane {fault.lane}")
        file, line = source.place if source else (None, None)
        return KernelFault("\n".join(lines), kind, file, line)

    def _reason(self, fault: Fault) -> str:
        launch, buffers, other = self._launch, self._buffers, self._other
        first, second, third, fourth = fault.details
        access = f"it {self._verb(fault.pc)} {second} byte{'s' * (second != 1)} at"
        match status := Status(fault.status):
            case Status.GLOBAL_BOUNDS:
                spot = self._meant(fault, first) or buffers.in_global_memory(first)
                return f"{access} {spot.with_size}"
            case Status.READ_ONLY:
                return f"it writes to the read-only memory at {first:#x}"
            case Status.PRIVATE_BOUNDS if first >= 2**32:
                return "flat_scratch does not point at the wave's private memory"
            case Status.PRIVATE_BOUNDS:
                size = launch.private_bytes
                return f"{access} byte {first:,}, outside the {size:,} of private memory"
            case Status.LDS_BOUNDS | Status.ARRAY_BOUNDS:
                beyond = Spot(f"{first:,}, outside the {launch.lds_bytes:,} of LDS")
                return f"{access} {(self._meant(fault, first) or beyond).with_size}"
            case Status.MISALIGNED:
                where = self._in_space(first, fourth)
                what = "they start a vector whose address" if third > second else "their address"
                return f"{access} {where}, and {what} must be a multiple of {third}"
            case Status.REGISTER_BOUNDS:
                asked = f"{launch.vgprs} VGPRs and {launch.agprs} AGPRs"
                return f"the kernel's descriptor asks for only {asked}"
            case Status.CODE_BOUNDS:
                return "the next instruction lies outside the code"
            case Status.LDS_RACE:
                earlier = f"{self._wave(third)} {_VERBS[fourth]} that byte {other(second)}"
                own = f"it {self._verb(fault.pc)} {buffers.in_lds(first)}"
                return f"{own}; {earlier}, and no barrier lies between"
            case Status.GLOBAL_RACE:
                wave = f"{self._wave(third % 256)} of blockIdx {self._block(third // 256)}"
                own = f"it {self._verb(fault.pc)} {buffers.in_global_memory(first)}"
                earlier = f"{wave} {_VERBS[fourth]} that byte {other(second)}"
                return f"{own}; {earlier}, and nothing orders the two"
            case Status.LOAD_PENDING | Status.LDS_PENDING:
                target = (
                    _register(first) if status == Status.LOAD_PENDING else buffers.in_lds(first)
                )
                wait = "wait" if self._program.chip.is_rdna4 else "s_waitcnt"
                return f"no {wait} covers the load of {target} {other(second)}"
            case Status.HAZARD:
                needed, found = divmod(third, 2**32)
                wanted = f"{_register(first)} needs {needed} wait states after the instruction"
                return f"{wanted} {other(second)}, and has {found}"
            case Status.UNDEFINED:
                if third == _FLAT:
                    value: object = f"a part of {buffers.name_of(self._regions[fourth])}"
                else:
                    value = self._in_space(fourth, third) if third else _register(fourth)
                read = f"which nobody had written when it was read {other(second)}"
                return f"{_CONSEQUENCES[first]} depends on {value}, {read}"
            case Status.SKIPPED_BARRIER:
                thread = self._thread(second, third)
                return f"{thread} came here without reaching the barrier {other(first)}"
            case Status.OTHER_BARRIER:
                return f"{self._wave(second)} waits at another barrier {other(first)}"
            case Status.TIMEOUT:
                waiting = first and f", while {first} of its waves wait for {self._barrier(second)}"
                passed = f"the workgroup passed its limit of {launch.limit:,} instructions"
                return f"{passed}{waiting or ''}"
            case Status.TRAP if text := self._program.annotations.assertions.get(fault.pc):
                return f"assertion `{text}` failed"
            case Status.TRAP:
                return self._error or "the kernel trapped"
            case _:
                return "the emulator lacks this instruction, or this use of it"

    def _meant(self, fault: Fault, address: int) -> Spot | None:
        """The address in the variable that the source indexed, if the compiler knew it."""
        parts = self._program.annotations.parts.get(fault.pc)
        targets = parts[min(fault.part, len(parts) - 1)].targets if parts else None
        is_global = address >= 2**33
        fitting = [one for one in targets or () if (one.space == "global") == is_global]
        if not fitting or (is_global and len(fitting) > 1):
            return None
        return self._buffers.in_variables(address, fitting)

    def _in_space(self, address: int, space: int) -> Spot:
        if space == _PRIVATE:
            return Spot(f"byte {address:,} of private memory")
        return (self._buffers.in_lds if space == _LDS else self._buffers.in_global_memory)(address)

    def _text(self, pc: int) -> str:
        self._program.decode_from(pc, self._launch.wave_size)
        return self._program.instructions[pc // 4].text

    def _verb(self, pc: int) -> str:
        mnemonic = self._text(pc).partition(" ")[0]
        if re.search("_load|_read", mnemonic):
            return "reads"
        return "writes" if re.search("_store_|_write", mnemonic) else "updates"

    def _instruction(self, pc: int) -> str:
        return f"`{self._text(pc)}` at {pc - self._launch.entry:+#x}"

    def _other(self, pc: int) -> str:
        """An instruction that is not the faulting one, and so may be either of two merged lines."""
        sources = list(dict.fromkeys(source_of(self._program, pc, part) for part in (0, 1)))
        if not all(sources):
            return f"in {self._instruction(pc)}"
        return f"{' or '.join(dict.fromkeys(map(str, sources)))} ({self._instruction(pc)})"

    def _barrier(self, pc: int) -> str:
        source = source_of(self._program, pc)
        return f"{self._instruction(pc)} ({source})" if source else self._instruction(pc)

    def _block(self, index: int) -> tuple[int, ...]:
        return _coordinates(index, self._launch.grid)

    def _thread(self, wave: int, lane: int) -> str:
        # Assembly may turn on lanes that are no threads.
        index = min(wave * self._launch.wave_size + lane, math.prod(self._launch.block) - 1)
        return f"threadIdx {_coordinates(index, self._launch.block)}"

    def _wave(self, wave: int) -> str:
        last = self._thread(wave, self._launch.wave_size - 1).removeprefix("threadIdx ")
        return f"wave {wave} ({self._thread(wave, 0)} to {last})"


def _coordinates(index: int, sides: Sequence[int]) -> tuple[int, ...]:
    return index % sides[0], index // sides[0] % sides[1], index // (sides[0] * sides[1])


def _register(index: int) -> str:
    if index >= steps.FIRST_VGPR:
        return f"{'a' if index >= steps.FIRST_AGPR else 'v'}{index % 256}"
    if index == steps.SCC:
        return "scc"
    if 0 <= index - FIRST_TTMP < _TTMPS:
        return f"ttmp{index - FIRST_TTMP}"
    names = {steps.VCC: "vcc", steps.M0: "m0", steps.EXEC: "exec"}
    names[steps.FLAT_SCRATCH] = "flat_scratch"
    return names.get(index & ~1, f"s{index}")
