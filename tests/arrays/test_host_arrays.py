"""NumPy arrays that no kernel can read where they lie, and NumPy's names of types."""

import tracemalloc

import numpy as np
import pytest

import warpwave as ww
from tests.support.calls import CALLS, GRID, converted, first_result
from warpwave.arrays import get_library
from warpwave.runtime import dispatch


def big_endian(array):
    return array.astype(array.dtype.newbyteorder(">"))


def field_of_a_record(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def at_an_odd_address(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(
        array.shape
    )


each_form = pytest.mark.parametrize("form", [big_endian, field_of_a_record, at_an_odd_address])


@each_form
@pytest.mark.parametrize("name", CALLS)
def test_each_operation_gives_what_it_gives_for_a_plain_array(device, name, form):
    function, *arguments = CALLS[name]
    expected = first_result(function(*arguments, device=device))
    odd = converted(name, form)[1:]
    for _ in range(2):
        np.testing.assert_array_equal(first_result(function(*odd, device=device)), expected)
    if name not in ("histogram", "quantize", "top_experts"):
        out = form(np.zeros_like(expected))
        assert function(*arguments, out=out, device=device) is out
        np.testing.assert_allclose(out, expected, 2e-3, 1e-4)


@each_form
def test_views_and_writing_in_place(cpu, form):
    values = np.arange(24).reshape(4, 6)
    x = form(values)
    assert ww.scan(x[::-1, ::2].T, axis=1).tolist() == values[::-1, ::2].T.cumsum(1).tolist()
    assert ww.scan(x, axis=1, out=x).tolist() == values.cumsum(1).tolist()
    x.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        ww.scan(values, axis=1, out=x)


def test_a_broadcast_array_is_copied_only_once(cpu):
    x = np.broadcast_to(big_endian(np.arange(8, dtype=np.int32)), (1 << 20, 8))
    ww.reduce(x, "max", 0)
    tracemalloc.start()
    try:
        assert ww.reduce(x, "max", 0).tolist() == list(range(8))
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 8
    finally:
        tracemalloc.stop()


def test_a_few_columns_of_a_file_that_no_buffer_can_span(cpu, tmp_path):
    torch = pytest.importorskip("torch")
    shape = (20, cpu.handle.max_mem_alloc_size // 32)  # the file has holes, so it takes no room
    mapped = np.memmap(tmp_path / "huge", np.float32, "w+", shape=shape)
    mapped[:, :4] = values = GRID[0, :, :4]
    for view in (mapped[:, :4], torch.from_numpy(mapped)[:, :4]):
        np.testing.assert_array_equal(ww.transpose(view), values.T)
        np.testing.assert_array_equal(ww.reduce(view, "max", 0), values.max(0))
    ww.scan(mapped[:, :4], "max", 0, out=mapped[:, 4:8])
    np.testing.assert_array_equal(mapped[:, 4:8], np.maximum.accumulate(values))
    with pytest.raises(ww.DeviceError, match=r"cpu cannot use [\d.,]+ GiB"):
        ww.reduce(mapped)


@pytest.mark.parametrize("name", ["f8", "i8", "<f4", "d", "u2", "float", "int", "f2"])
def test_a_type_is_spelt_as_for_numpy(cpu, name):
    x = np.full(4, 100, np.uint8)
    found, expected = ww.reduce(x, dtype=name), x.sum(dtype=name)
    assert (found.dtype, found) == (expected.dtype, expected)


def test_out_dtype_too(cpu):
    x = np.ones((2, 8), np.float16)
    for name, dtype in (("f4", "float32"), ("fp32", "float32"), ("bf16", "bfloat16")):
        assert ww.linear(x, x, out_dtype=name).dtype.name == dtype


def test_new_sizes_make_no_kernel_objects_and_leave_a_bounded_count_of_calls(cpu, monkeypatch):
    import pyopencl as cl

    x, made, new_kernel = np.ones(2100, np.float32), [], cl.Kernel
    ww.reduce(x[:1000])
    monkeypatch.setattr(cl, "Kernel", lambda *given: made.append(given) or new_kernel(*given))
    assert all(ww.reduce(x[:length]) == length for length in range(1000, len(x)))
    assert len(made) < 16
    assert len(dispatch._warm) <= 1024


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float16"])
def test_a_tensor_reaches_the_host_in_its_own_type(dtype):
    """`module.set` uploads those bytes."""
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[1.5, -2], [0.25, 4]]).to(getattr(torch, dtype)).requires_grad_()
    for view, expected in ((tensor.T, [[1.5, 0.25], [-2, 4]]), (tensor[0, 1], -2)):
        values = get_library("torch").to_host(view)
        assert (values.dtype.name, values.astype(float).tolist()) == (dtype, expected)
