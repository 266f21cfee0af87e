"""What the tests of `gemm` share: seeded calls, an extended-precision reference, and the check."""

import math
import random
from dataclasses import dataclass

import numpy as np

import warpwave as ww
from tests.support.linear import BF16, F16, F32, NAN_BYTE, Guarded, Layout, libraries_on, shuffled
from warpwave.api import call_of
from warpwave.ops import GEMM

F64, C64, C128 = map(np.dtype, (np.float64, np.complex64, np.complex128))
WIDE_TYPES = (F32, F64, C64, C128)
ALL_TYPES = (BF16, F16, *WIDE_TYPES)
_SIZES = (0, 1, 1, 2, 7, 8, 24, 33, 64, 72, 130, 200, 264)
_BATCHES = ((), (), (), (3,), (2, 3), (2, 1, 2), (2, 2, 2, 2))


def normal(shape, dtype, seed=0):
    generator = np.random.default_rng(seed)
    values = generator.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * generator.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def extended(array):
    if array.dtype.kind == "c":
        return array.astype(np.clongdouble)
    return array.astype(np.float64).astype(np.longdouble)


def applied(array, letter):
    if letter == "N":
        return array
    return array.mT.conj() if letter == "C" else array.mT


def wrong_elements(result, a, b, c=None, *, alpha=1, beta=0, trans_a="N", trans_b="N"):
    """The indices at which it is further off than summing and one rounding can take it."""
    dtype = a.dtype
    a, b = applied(extended(a), trans_a), applied(extended(b), trans_b)
    addend = beta * extended(c) if beta else 0
    exact, reach = alpha * (a @ b) + addend, abs(alpha) * (abs(a) @ abs(b)) + abs(addend)
    assert (result.shape, result.dtype) == (np.shape(exact), dtype)
    summing = 2.0 ** (-52 if dtype in (F64, C128) else -23) * (4 + math.sqrt(a.shape[-1]) / 2)
    rounding = {BF16: 2**-8, F16: 2**-11}.get(dtype, 0) * (abs(exact) + 2**-14)
    return np.argwhere(~(abs(extended(result) - exact) <= summing * reach + rounding))


def assert_right(result, *arrays, **options):
    wrong = wrong_elements(np.asarray(result), *arrays, **options)
    assert not len(wrong), f"{len(wrong)} wrong, the first at {wrong[0]}"


def layout_of(shape, kind):
    """Row-major, column-major, either as part of a larger matrix, or with gaps everywhere."""
    *items, rows, columns = shape
    by_columns, gap, step, offset = {
        "rows": (False, 0, 1, 0),
        "columns": (True, 0, 1, 0),
        "rows of a larger": (False, 8, 1, 8),
        "unaligned rows": (False, 3, 1, 1),
        "unaligned columns": (True, 5, 1, 3),
        "gaps": (False, 1, 2, 0),
    }[kind]
    lines, length = (columns, rows) if by_columns else (rows, columns)
    pitch = step * length + gap
    strides = [step, pitch] if by_columns else [pitch, step]
    span = max(lines * pitch, 1)
    for size in reversed(items):
        strides.insert(0, span)
        span = span * size + gap
    return Layout(tuple(strides), offset)


@dataclass(frozen=True)
class Case:
    dtype: np.dtype
    m: int
    n: int
    k: int
    layouts: tuple = ("rows",) * 4  # of a, b, c and out, as they are stored
    trans: str = "NN"
    alpha: complex = 1
    beta: complex = 0
    batches: tuple = ((), ())  # of a and b
    in_place: bool = False

    @classmethod
    def drawn(cls, seed, dtypes=ALL_TYPES):
        draw = random.Random(seed)
        dtype, items = draw.choice(dtypes), draw.choice(_BATCHES)
        kinds = ("rows", "columns", "rows of a larger", "unaligned rows", "unaligned columns")
        factors = (0, 1, -0.75, 2.5) + ((0.5 - 1.25j,) * 2 if dtype.kind == "c" else ())
        alpha, beta = draw.choices(factors, k=2) if draw.random() < 0.6 else (1, 0)
        batches = [items, draw.choice((items, items, items[1:], (), (1,) * len(items)))]
        draw.shuffle(batches)
        return cls(
            *(dtype, *draw.choices(_SIZES[:9] if items else _SIZES, k=3)),
            tuple(draw.choices((*kinds, "rows", "columns", "gaps"), k=4)),
            *("".join(draw.choices("NTC", k=2)), alpha, beta, tuple(batches), draw.random() < 0.3),
        )

    @property
    def options(self):
        names = ("alpha", "beta", "trans_a", "trans_b")
        return dict(zip(names, (self.alpha, self.beta, *self.trans), strict=True))

    def values(self):
        """a, b and c as they are stored. Where beta is 0, c is full of NaN."""
        sides = zip(self.batches, ((self.m, self.k), (self.k, self.n)), self.trans, strict=True)
        shapes = [items + (side if letter == "N" else side[::-1]) for items, side, letter in sides]
        shapes.append((*np.broadcast_shapes(*self.batches), self.m, self.n))
        a, b, c = (normal(shape, self.dtype, seed) for seed, shape in enumerate(shapes))
        return a, b, c if self.beta else np.full_like(c, np.nan)


def variants_of(family, problem, target, seed=0):
    """Its most promising candidate, and one from all that accept the problem."""
    seen = GEMM.kernel_problem(problem)
    if not (family.runs_on(target) and family.serves(seen)):
        return []
    legal = [variant for variant in shuffled(family) if variant.fits(seen, target)]
    best = [v for v in GEMM.candidates(problem, target) if type(v) is family][:1]
    return list(dict.fromkeys(best + random.Random(seed).sample(legal, min(len(legal), 1))))


def failures_of(case, device, choose, library=None):
    """Runs the variants that `choose(problem)` gives, on operands with NaN all around them."""
    library, values = library or libraries_on(device)[0], case.values()
    blank = np.full_like(values[2], np.nan)

    def placed(array, kind):
        return Guarded(array, library, device, layout_of(array.shape, kind))

    def fresh_operands():
        a, b, c, out = map(placed, (*values, blank), case.layouts)
        return a, b, c, c if case.in_place else out

    *inputs, out = (guarded.array for guarded in fresh_operands())
    call = call_of(ww.gemm, *inputs, out=out, **case.options)
    failures = {}
    for variant in choose(call.problem):
        *inputs, out = fresh_operands()
        name, arrays = getattr(variant, "name", variant), [guarded.array for guarded in inputs]
        assert ww.gemm(*arrays, out=out.array, variant=name, **case.options) is out.array
        memory = out.download()
        wrong = wrong_elements(out.view(memory), *values, **case.options)
        out.view(memory).view(f"V{case.dtype.itemsize}")[...] = bytes(
            [NAN_BYTE] * case.dtype.itemsize
        )
        if len(wrong):
            failures[name] = f"{len(wrong)} wrong, from {wrong[0]} to {wrong[-1]}"
        elif (memory != NAN_BYTE).any():
            failures[name] = "wrote outside its result"
        elif any(g is not out and not np.array_equal(g.download(), g.initial) for g in inputs):
            failures[name] = "changed an input"
    return failures
