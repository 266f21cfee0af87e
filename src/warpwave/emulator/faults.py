"""Turns the status of a stopped launch into a KernelFault."""

import enum

import numpy as np

from warpwave.compile.code_object import KernelEntry
from warpwave.emulator import steps
from warpwave.emulator.native import Launch
from warpwave.emulator.program import Program
from warpwave.errors import KernelFault


class Status(enum.IntEnum):
    """As `Status` in machine.h."""

    DONE, PAUSED, UNDECODED, GLOBAL_BOUNDS, READ_ONLY, LDS_BOUNDS, PRIVATE_BOUNDS = range(7)
    REGISTER_BOUNDS, CODE_BOUNDS, RACE, LOAD_PENDING, LDS_PENDING, HAZARD = range(7, 13)
    TIMEOUT, UNSUPPORTED, TRAP = range(13, 16)


def fault_of(launch: Launch, program: Program, kernel: KernelEntry) -> KernelFault:
    def named(offset: int) -> str:
        program.decode_from(offset, launch.wave_size)
        return f"`{program.instructions[offset // 4].text}` at {offset - launch.entry:+#x}"

    first, second, third = launch.details
    match Status(launch.status):
        case Status.GLOBAL_BOUNDS:
            kind, reason = "bounds", f"{second} bytes at {first:#x} lie {_beside(first, program)}"
        case Status.READ_ONLY:
            kind, reason = "bounds", f"it writes to the read-only memory at {first:#x}"
        case Status.PRIVATE_BOUNDS if first >= 2**32:
            kind, reason = "bounds", "flat_scratch does not point at the wave's private memory"
        case Status.LDS_BOUNDS | Status.PRIVATE_BOUNDS as status:
            is_lds = status == Status.LDS_BOUNDS
            space, size = (
                ("LDS", launch.lds_bytes) if is_lds else ("private memory", launch.private_bytes)
            )
            kind, reason = (
                "bounds",
                f"{second} bytes at {first:,} lie outside the {size:,} of {space}",
            )
        case Status.REGISTER_BOUNDS:
            asked = f"{launch.vgprs} VGPRs and {launch.agprs} AGPRs"
            kind, reason = "bounds", f"the kernel's descriptor asks for only {asked}"
        case Status.CODE_BOUNDS:
            kind, reason = "bounds", "the next instruction lies outside the code"
        case Status.RACE:
            other = f"wave {third} used LDS byte {first:,} in {named(second)}"
            kind, reason = "race", f"{other}, and no barrier lies between"
        case Status.LOAD_PENDING | Status.LDS_PENDING as status:
            target = _register(first) if status == Status.LOAD_PENDING else f"LDS byte {first:,}"
            kind, reason = "waitcnt", f"no s_waitcnt covers the load of {target} by {named(second)}"
        case Status.HAZARD:
            needed, found = divmod(third, 2**32)
            kind = "hazard"
            wanted = f"{_register(first)} needs {needed} wait states after {named(second)}"
            reason = f"{wanted}, and has {found}"
        case Status.TIMEOUT:
            kind, reason = (
                "timeout",
                f"the workgroup passed its limit of {launch.limit:,} instructions",
            )
            reason += f", while {first} of its waves wait for {named(second)}" if first else ""
        case Status.TRAP:
            kind, reason = "trap", "the kernel trapped, as a failed assertion does"
        case _:
            kind, reason = "unsupported", "the emulator lacks this instruction, or this use of it"
    group = tuple(map(int, np.unravel_index(launch.group, launch.grid[::-1])[::-1]))
    location = f"workgroup {group}, wave {launch.wave}, lane {launch.lane}"
    return KernelFault(f"{kind} in {kernel.symbol}: {named(launch.pc)}, {location}: {reason}", kind)


def _beside(address: int, program: Program) -> str:
    if region := program.memory.nearest(address):
        return f"at offset {address - region.start:,} of a buffer of {region.contents.size:,} bytes"
    return "outside every buffer"


def _register(index: int) -> str:
    if index >= steps.FIRST_VGPR:
        return f"{'a' if index >= steps.FIRST_AGPR else 'v'}{index % 256}"
    names = {steps.VCC: "vcc", steps.M0: "m0", steps.EXEC: "exec"}
    return names.get(index & ~1, f"s{index}")
