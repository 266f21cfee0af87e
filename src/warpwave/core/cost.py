"""The form of every fitted cost model: named terms, and the weights that a fit gives them."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from warpwave.core.target import Target

# Written by benchmarks/fit_cost_models.py, from timings on an H100. Other GPUs use them too.
FITS_FILE = Path(__file__).with_name("h100_costs.json")
# Ends the name of a model's fit to timings of the H100 held to sm_86, without wgmma or PDL.
HELD = " as sm_86"
# The limit that a tile's own factor scales.
COMPUTE = "compute"
DEFAULT_POWER = 3.0


class Fit(NamedTuple):
    """A term or a tile that is not named here has a factor of 1."""

    weights: Mapping[str, float] = {}
    tiles: Mapping[str, float] = {}
    # Of the soft maximum: the lower it is, the less one limit hides behind another.
    power: float = DEFAULT_POWER


class Cost(NamedTuple):
    """What one launch spends its time on. Each term is a first guess in microseconds."""

    model: str  # the name of its fit
    serial: Mapping[str, float]  # these add up
    limits: Mapping[str, float] = {}  # these overlap, so the slowest counts most
    tile: str = ""  # compiled kernels differ in efficiency by more than a formula explains

    @classmethod
    def unfitted(cls, microseconds: float) -> Self:
        return cls("", {"": microseconds})

    def on(self, target: Target) -> Self:
        """With the fit that suits this target best."""
        is_held = target.capability not in (0, 90) and self.model + HELD in fits()
        return self._replace(model=self.model + HELD) if is_held else self

    @property
    def microseconds(self) -> float:
        weights, tiles, power = fits().get(self.model, _NO_FIT)
        total = slowest = 0.0
        for name, term in self.serial.items():
            total += weights.get(name, 1) * term
        for name, term in self.limits.items():
            factor = tiles.get(self.tile, 1) if name == COMPUTE else 1
            slowest += (factor * weights.get(name, 1) * term) ** power
        return float(total + slowest ** (1 / power))


_NO_FIT = Fit()


@functools.cache
def fits() -> dict[str, Fit]:
    stored: dict[str, Any] = json.loads(FITS_FILE.read_bytes())
    return {model: Fit(**fit) for model, fit in stored.items()}
