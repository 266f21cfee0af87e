"""Seeded problems of any operation."""

import random

from warpwave.ops import parse_problem

# Each is tried on the operations that have such a field.
SETTINGS = {
    "dtype": ["bfloat16", "float16", "float32", "float64", "complex64", "complex128", "int32"],
    "weight_format": [None, "fp8", "int8", "int4", "mxfp4"],
    "x_format": [None, "fp8", "int8"],
    "format": ["fp8", "int8", "int4", "mxfp4"],
    "trans_a": "NT",
    "trans_b": "NT",
    "layout": ["nchw", "nhwc"],
    "gated": [False, True],
    "head_size": [64, 96, 128, 256],
    "bins": [7, 256, 30_000],
    "window": ["1x1", "3x3", "5x5", "11x11", "3x3x3"],
}


def drawn(op):
    """Its typical problem, and then ever more with other sizes and settings."""
    rng, typical = random.Random(op.name), op.typical.fields()
    yield op.typical
    while True:
        fields = {name: typical[name] for name in ("op", *op.typical.size_names())}
        for name, size in fields.items():
            if isinstance(size, int) and rng.random() < 0.7:
                fields[name] = max(round(size * 2 ** rng.uniform(-6, 2) / 8) * 8, 1)
        fields |= {name: rng.choice(values) for name, values in SETTINGS.items() if name in typical}
        try:
            op.require_supported(problem := parse_problem(fields))
        except ValueError:
            continue
        yield problem
