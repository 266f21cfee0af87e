"""Every family of `linear` on operands of any strides and alignment, with NaN all around them."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests import sweeps
from tests.support.linear import F32, ONE_EACH, Layout, check, operands

MATRIX_LAYOUTS = {
    "one element in": lambda rows, columns: Layout(offset=1),
    "8 bytes in": lambda rows, columns: Layout(offset=4),
    "padded rows": lambda rows, columns: Layout((columns + 8, 1)),
    "odd pitch": lambda rows, columns: Layout((columns + 1, 1)),
    "transposed": lambda rows, columns: Layout((1, rows)),
    "every other column": lambda rows, columns: Layout((2 * columns, 2)),
    "rows reversed": lambda rows, columns: Layout((-columns, 1)),
    "both reversed": lambda rows, columns: Layout((-columns, -1)),
}
OVERLAPPING_LAYOUTS = {
    "one row repeated": lambda rows, columns: Layout((0, 1)),
    "one column repeated": lambda rows, columns: Layout((1, 0)),
    "sliding window": lambda rows, columns: Layout((8, 1)),
}
SIZES = [(12, 72, 136), (133, 136, 72)]


@pytest.mark.sweep
@pytest.mark.parametrize("operand", ["x", "weight"])
@pytest.mark.parametrize("layout", MATRIX_LAYOUTS | OVERLAPPING_LAYOUTS)
def test_input_layouts(device, operand, layout):
    lay_out = (MATRIX_LAYOUTS | OVERLAPPING_LAYOUTS)[layout]
    for m, n, k in SIZES:
        layouts = {operand: lay_out(m if operand == "x" else n, k)}
        check(device, *operands(m, n, k), layouts=layouts)


@pytest.mark.parametrize("layout", MATRIX_LAYOUTS)
def test_out_layouts_keep_their_gaps(device, layout):
    for m, n, k in SIZES:
        check(device, *operands(m, n, k), layouts={"out": MATRIX_LAYOUTS[layout](m, n)})


@pytest.mark.parametrize("layout", ["one element in", "odd pitch", "transposed"])
def test_float32_out_layouts(device, layout):
    for m, n, k in SIZES:
        layouts = {"out": MATRIX_LAYOUTS[layout](m, n)}
        check(device, *operands(m, n, k), layouts=layouts, out_dtype=F32, sampling=ONE_EACH)


@pytest.mark.parametrize(
    "layout", [Layout(offset=1), Layout((3,)), Layout((-1,)), Layout((0,))], ids=str
)
def test_bias_layouts(device, layout):
    for m, n, k in SIZES:
        check(device, *operands(m, n, k), layouts={"bias": layout})


@pytest.mark.parametrize(("n", "k"), [(75, 131), (76, 132), (73, 129)])
def test_aligned_rows_that_end_within_a_vector(device, n, k):
    """A whole vector at the end of a row would load NaN, or store into the gap."""
    layouts = {"x": Layout((136, 1)), "weight": Layout((136, 1)), "out": Layout((80, 1))}
    for m in (12, 133):
        check(device, *operands(m, n, k), layouts=layouts)


@pytest.mark.parametrize("rows", [(3, 4), (2, 3, 2), (2, 2, 3, 2, 2)], ids=str)
def test_leading_axes_that_no_single_stride_steps_through(device, rows):
    def leading_axes_reversed(columns):
        strides = [columns]
        for size in rows[:-1]:
            strides.append(strides[-1] * size)
        return Layout((*strides, 1))

    layouts = {"x": leading_axes_reversed(40), "out": leading_axes_reversed(24)}
    check(device, *operands(rows, 24, 40), layouts=layouts, sampling=ONE_EACH)


def test_an_empty_sum_over_misaligned_operands(device):
    layouts = {"x": Layout((9, 1), 1), "weight": Layout((1, 24), 3)}
    check(device, *operands(5, 24, 0), layouts=layouts, sampling=ONE_EACH)


@st.composite
def any_layout(draw, shape, may_repeat=True):
    """The axes in any order, each perhaps padded, reversed or broadcast."""
    strides, stride = [0] * len(shape), 1
    for axis in draw(st.permutations(range(len(shape))[::-1])):
        strides[axis] = stride * draw(st.sampled_from([1, 1, -1, 0] if may_repeat else [1, 1, -1]))
        stride = stride * max(shape[axis], 1) + draw(st.sampled_from([0, 0, 1, 8]))
    return Layout(tuple(strides), draw(st.sampled_from([0, 0, 1, 4])))


@settings(
    max_examples=sweeps.draws(60),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(
    rows=st.lists(st.integers(1, 6), max_size=3).map(tuple),
    n=st.integers(1, 150),
    k=st.integers(0, 200),
    data=st.data(),
)
def test_any_sizes_in_any_layout(device, rows, n, k, data):
    shapes = {"x": (*rows, k), "weight": (n, k), "bias": (n,), "out": (*rows, n)}
    layouts = {
        name: data.draw(any_layout(shape, may_repeat=name != "out"), label=name)
        for name, shape in shapes.items()
    }
    check(device, *operands(rows, n, k), layouts=layouts, sampling=ONE_EACH)
