"""One row's time budget, and how many rounds of timing it can afford."""

import math
import time

from warpwave.tuning.config import SearchConfig


class Budget:
    """Runs from its creation. `seconds` is None where there is no limit."""

    def __init__(self, seconds: float | None, config: SearchConfig) -> None:
        self._seconds = math.inf if seconds is None else seconds
        self._config, self._started = config, time.monotonic()

    def seconds_spent(self) -> float:
        return time.monotonic() - self._started

    def seconds_left(self, share: float = 1) -> float:
        return share * self._seconds - self.seconds_spent()

    def rounds(self, round_us: float) -> int:
        seconds = min(self._config.rounds_seconds, self.seconds_left() / 2)
        return clamped(1e6 * seconds / round_us, self._config.rounds)


def clamped(count: float, most: int) -> int:
    return int(max(1, min(count, most)))
