"""How the emulated targets differ, apart from their instructions' names and wait states."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Chip:
    arch: str
    lds_bytes: int = 64 * 1024
    lds_banks: int = 32
    is_cdna: bool = False
    is_rdna: bool = False


CHIPS = {
    chip.arch: chip
    for chip in (
        Chip("gfx900"),
        Chip("gfx942", is_cdna=True),
        Chip("gfx950", 160 * 1024, 64, is_cdna=True),
        Chip("gfx1100", is_rdna=True),
    )
}
