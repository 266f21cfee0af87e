"""Instructions by kind, in kinds that both vendors share."""

import functools
import re
from collections import Counter
from collections.abc import Iterable

from warpwave.tools.isa.listing import Line

# The first that matches the start of a mnemonic. NVIDIA's are in capitals, and AMD's are not.
_PATTERNS = {
    "matrix": r"\w*MMA\b|v_(mfma|wmma|smfmac|swmmac)",
    "waits and barriers": (
        r"\w*BAR(\b|_)|WARPSYNC|WARPGROUP|SYNCS|FENCE|NOP|YIELD|NANOSLEEP|ACQBULK|PREEXIT"
        r"|s_(wait|barrier|nop|delay|clause|sleep|setprio|sendmsg)|(buffer|global)_(gl|inv|wb)"
    ),
    "between lanes": (
        r"SHFL|VOTE|MATCH|C?REDUX|ELECT|ds_(b?permute|swizzle)|v_(read|write|perm)\w*lane"
    ),
    "constant memory": r"U?LDC|s_(buffer_)?load",
    "stack": r"(LD|ST)L\b|scratch_",
    "shared memory": r"(LD|ST)SM?\b|ATOMS|STAS|ds_",
    "global memory": (
        r"LD|ST|ATOM|RED|UTMA|UBLK|CCTL|TEX|TLD|SU(LD|ST)|global_|flat_|t?buffer_|image_"
    ),
    "branches": (
        r"BR[AX]|JM[PX]|CALL|RET|EXIT|BSSY|BSYNC|BREAK|BPT|s_(c?branch|setpc|swappc|endpgm|trap)"
    ),
    "scalar": r"U[A-Z]|S2UR|s_",
    "conversions": r"[FI]2[FI]|FRND|v_cvt",
    "moves": r"B?MOV|IMAD\.MOV|C?S2R|R2UR|[PR]2[PR]|v_(dual_)?mov|v_accvgpr|v_swap",
    "floating point": r"F(?!LO)|H\w+2|D(ADD|MUL|FMA|SETP|MNMX)|MUFU|v_\w*_b?f(16|32|64)",
    "integer and logic": "",
}
KINDS = (
    *("matrix", "floating point", "integer and logic", "conversions", "moves", "scalar"),
    *("global memory", "shared memory", "constant memory", "stack", "between lanes"),
    *("branches", "waits and barriers"),
)


def mnemonic(instruction: str) -> str:
    """With its modifiers, and without a predicate."""
    words = instruction.split(None, 2)
    return words[words[0].startswith("@")]


def instruction_mix(lines: Iterable[Line]) -> dict[str, int]:
    """As they stand in the listing, however often each runs."""
    counts = Counter(_kind(mnemonic(line.text)) for line in lines if not line.is_label)
    return {kind: counts[kind] for kind in KINDS if counts[kind]}


@functools.cache
def _kind(name: str) -> str:
    return next(kind for kind, pattern in _PATTERNS.items() if re.match(pattern, name))
