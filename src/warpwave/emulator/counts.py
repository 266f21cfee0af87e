"""What a launch did, counted."""

from collections import Counter
from dataclasses import dataclass, field

SPACES = ("global", "LDS", "private")


@dataclass
class Counts:
    """An instruction counts once for each wave that executes it."""

    by_class: Counter[str] = field(default_factory=Counter)
    by_mnemonic: Counter[str] = field(default_factory=Counter)
    bytes_read: Counter[str] = field(default_factory=Counter)  # by space
    bytes_written: Counter[str] = field(default_factory=Counter)
    bank_conflicts: int = 0  # the cycles that LDS would lose

    @property
    def instructions(self) -> int:
        return self.by_class.total()

    def add(self, other: "Counts") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    def __str__(self) -> str:
        rows = [("wave-instructions", self.instructions)]
        rows += [(f"  {name}", count) for name, count in self.by_class.most_common()]
        for verb, moved in (("read", self.bytes_read), ("written", self.bytes_written)):
            rows += [(f"{space} bytes {verb}", moved[space]) for space in SPACES if moved[space]]
        rows.append(("LDS bank conflicts", self.bank_conflicts))
        return "\n".join(f"{label:<22}{count:>15,}" for label, count in rows)
