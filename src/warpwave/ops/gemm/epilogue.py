"""The epilogue of every GEMM and convolution, as epilogue.h computes it."""

from dataclasses import dataclass

# activations.h knows each by its index.
ACTIVATIONS = (None, "relu", "gelu", "silu", "gelu_tanh")
# gpt-oss's gate also changes the up, so only a gated GEMM can have it.
GATES = (*ACTIVATIONS, "swiglu_oai")
SWIGLU_LIMIT, SWIGLU_ALPHA = 7, 1.702  # its constants, as in activations.h


@dataclass(frozen=True)
class Epilogue:
    """What happens to the accumulators before their one rounding, in the order of the fields."""

    is_scaled: bool = False  # by each call's `alpha`, and the residual by its `beta`
    bias: str | None = None  # the argument's name
    bias_per_row: bool = False  # and not per column
    activation: str | None = None
    is_gated: bool = False  # the first half of the columns is multiplied by the second
    residual: str | None = None  # the argument's name

    @property
    def macros(self) -> dict[str, int]:
        return {
            "SCALED": self.is_scaled,
            "HAS_BIAS": bool(self.bias),
            "BIAS_PER_ROW": bool(self.bias) and self.bias_per_row,
            "ACTIVATION": GATES.index(self.activation),
            "GATED": self.is_gated,
            "HAS_RESIDUAL": bool(self.residual),
        }
