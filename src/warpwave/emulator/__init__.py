"""Runs AMD machine code on the CPU, and checks what hardware does not.

LLVM decodes an instruction to text, the `*_instructions` modules lower that to steps, and the C++
in `core` executes those.
"""

from warpwave.emulator.chips import CHIPS
from warpwave.emulator.counts import Counts
from warpwave.emulator.launch import run_kernel
from warpwave.emulator.memory import Memory
from warpwave.emulator.program import Program

__all__ = ["CHIPS", "Counts", "Memory", "Program", "run_kernel"]
