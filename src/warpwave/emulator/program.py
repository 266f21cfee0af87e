"""A code object in the emulator's memory. Its instructions are decoded when a wave reaches them."""

import functools
import re
import threading
from typing import NamedTuple

import numpy as np

from warpwave.compile.amd_disassembler import disassemble
from warpwave.compile.code_object import CodeObject
from warpwave.emulator.chips import CHIPS, Chip
from warpwave.emulator.matrix_instructions import lower_matrix
from warpwave.emulator.memory import Memory
from warpwave.emulator.memory_instructions import (
    lower_lds,
    lower_scalar_memory,
    lower_vector_memory,
)
from warpwave.emulator.scalar_instructions import lower_scalar
from warpwave.emulator.statement import Statement
from warpwave.emulator.steps import Lowered, Step, Unsupported
from warpwave.emulator.vector_instructions import lower_vector


class Instruction(NamedTuple):
    text: str
    category: str
    packed: np.ndarray  # aligned, as the core reads it


class Program:
    def __init__(self, code: CodeObject, memory: Memory) -> None:
        self.code, self.memory, self.chip = code, memory, CHIPS[code.arch]
        image = np.frombuffer(code.image, np.uint8).copy()
        self.region = memory.map(image)
        for offset, target in code.relocations:
            image[offset : offset + 8].view("<u8")[0] = self.region.start + target
        # Both by an instruction's word in the image.
        self.addresses = np.zeros(len(image) // 4, np.uint64)
        self.instructions: dict[int, Instruction] = {}
        self._decoding = threading.Lock()

    def decode_from(self, offset: int, wave_size: int) -> None:
        """Up to the next branch, beyond which there may be data."""
        image = self.code.image
        with self._decoding:
            while offset // 4 < len(self.addresses) and not self.addresses[offset // 4]:
                unknown = f".long {int.from_bytes(image[offset : offset + 4], 'little'):#010x}", 4
                text, size = disassemble(image, offset, self.chip.arch, wave_size) or unknown
                decoded = decode(text, image[offset : offset + size], self.chip, wave_size)
                self.instructions[offset // 4] = decoded
                self.addresses[offset // 4] = decoded.packed.ctypes.data
                if decoded.category in ("branch", "unsupported"):
                    return
                offset += size


@functools.lru_cache(maxsize=2**16)
def decode(text: str, code: bytes, chip: Chip, wave_size: int) -> Instruction:
    try:
        statements = [Statement.parse(part, chip, wave_size, code) for part in text.split("::")]
        lowered = _lower(*statements)
        for statement in statements:
            statement.require_understood()
        packed = lowered.packed(len(code))
    # An operand that is not understood leaves too few for the lowering to take apart.
    except (Unsupported, ValueError, LookupError):
        lowered = Lowered("unsupported", [Step("unsupported")])
        packed = lowered.packed(len(code))
    return Instruction(text, lowered.category, np.frombuffer(packed, np.uint64).copy())


def _lower(statement: Statement, second: Statement | None = None) -> Lowered:
    name = statement.name
    if re.match(r"v_(mfma|wmma)", name):
        return lower_matrix(statement)
    if name.startswith("v_"):
        return lower_vector(statement, second)
    if name.startswith("ds_"):
        return lower_lds(statement)
    if re.match(r"s_(buffer_)?(load|store|atomic)", name):
        return lower_scalar_memory(statement)
    return lower_scalar(statement) if name.startswith("s_") else lower_vector_memory(statement)
