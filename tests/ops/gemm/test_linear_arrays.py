"""`linear` on the arrays of each library, on another device, and from several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import (
    BF16,
    F16,
    F32,
    ONE_EACH,
    Guarded,
    Layout,
    assert_right,
    check,
    libraries_on,
    operands,
    variant_names,
)


@pytest.fixture(params=["numpy", "torch", "cupy", "pyopencl"])
def library(request, device):
    if request.param not in libraries_on(device):
        pytest.skip(f"{request.param} arrays do not live on {device}")
    return request.param


def placed(arrays, library, device):
    return [Guarded(array, library, device).array for array in arrays]


def to_numpy(array):
    if isinstance(array, np.ndarray):
        return array
    if hasattr(array, "get"):
        return array.get()
    return array.float().cpu().numpy().astype(str(array.dtype).removeprefix("torch."))


@pytest.mark.parametrize("dtype", [BF16, F16], ids=str)
def test_the_result_is_an_array_of_the_same_kind(device, library, dtype):
    values = operands((2, 5), 72, 136, dtype)
    arrays = placed(values, library, device)
    result = ww.linear(*arrays)
    assert type(result) is type(arrays[0])
    assert result.dtype == arrays[0].dtype
    assert_right(to_numpy(result), *values)


def test_views_of_each_library(device, library):
    layouts = {"x": Layout((140, 1), 3), "weight": Layout((1, 72)), "out": Layout((150, 2), 1)}
    check(device, *operands(12, 72, 136), library=library, layouts=layouts, sampling=ONE_EACH)


@pytest.mark.parametrize(
    ("rows", "n", "k"), [((0,), 8, 16), ((4,), 0, 16), ((2, 0, 3), 8, 16), ((0,), 0, 0)], ids=str
)
def test_an_empty_result_has_the_right_shape(device, library, rows, n, k):
    arrays = placed(operands(rows, n, k), library, device)
    for variant in (None, *variant_names(*arrays)):
        assert tuple(ww.linear(*arrays, variant=variant).shape) == (*rows, n)
    assert ww.explain(ww.linear, *arrays).variant in ww.variants(ww.linear, *arrays)
    ww.prepare(ww.linear, *arrays)


def test_an_empty_sum_leaves_the_bias(device, library):
    values = operands(3, 8, 0)
    result = to_numpy(ww.linear(*placed(values, library, device)))
    assert np.array_equal(result, np.broadcast_to(values[2], (3, 8)))


def test_a_warm_call_reads_its_own_arrays_and_makes_a_new_result(device, library):
    values = [operands(12, 72, 136, seed=seed) for seed in range(3)]
    arrays = [placed(each, library, device) for each in values]
    results = [ww.linear(*each) for each in arrays]
    for result, each in zip(results, values, strict=True):
        assert_right(to_numpy(result), *each)


def test_a_warm_call_notices_another_alignment_or_stride(device, library):
    x, weight, bias = operands(12, 72, 136)
    others = placed((weight, bias), library, device)
    for layout in (Layout(), Layout(offset=1), Layout((1, 12)), Layout((144, 1)), Layout()):
        result = ww.linear(Guarded(x, library, device, layout).array, *others)
        assert_right(to_numpy(result), x, weight, bias)


@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu"])
def test_the_vendors_routine_means_the_same(device, library, activation):
    values = operands((2, 5), 24, 40, F16)
    arrays = placed(values, library, device)
    options = {"activation": activation, "out_dtype": F32, "variant": "vendor"}
    if library == "pyopencl":
        with pytest.raises(ValueError, match="variant='vendor': pyopencl has no linear"):
            ww.linear(*arrays, **options)
    else:
        assert_right(to_numpy(ww.linear(*arrays, **options)), *values, activation)


def test_host_arrays_go_to_a_device_and_come_back(device):
    x, weight, bias = operands((3, 4), 72, 136)
    x, weight, bias = x[::-1, :, ::-1], np.asfortranarray(weight), bias[::-1]
    for name in (device, str(device)):
        result = ww.linear(x, weight, bias, device=name)
        assert isinstance(result, np.ndarray)
        assert_right(result, x, weight, bias)
    roomy = np.full((3, 4, 144), 7, BF16)
    ww.linear(x, weight, bias, device=device, out=roomy[..., ::2])
    assert np.array_equal(roomy[..., ::2], result)
    assert (roomy[..., 1::2] == 7).all()


@pytest.mark.parametrize(("rows", "k"), [((), 8), ((0,), 8), ((3,), 0)], ids=str)
def test_degenerate_host_arrays_go_to_a_device(device, rows, k):
    x, weight, bias = operands(rows, 1, k)
    assert_right(ww.linear(x, weight, bias, device=device), x, weight, bias)
    assert_right(ww.linear(x, weight[0], bias[0, ...], device=device), x, weight[0], bias[0])


def test_torch_host_tensors_go_to_a_device_and_come_back(device):
    torch = pytest.importorskip("torch")
    values = operands(12, 72, 136)
    tensors = [torch.from_numpy(array.astype(F32)).bfloat16() for array in values]
    result = ww.linear(*tensors, device=device)
    assert result.device.type == "cpu"
    assert_right(to_numpy(result), *values)


def test_weights_may_be_mapped_read_only_from_a_file(cpu, tmp_path):
    x, weight, bias = operands(12, 72, 136, F16)
    np.save(tmp_path / "weight.npy", weight)
    mapped = np.load(tmp_path / "weight.npy", mmap_mode="r")
    assert_right(ww.linear(x, mapped, bias), x, weight, bias)


def test_out_may_interleave_with_an_input(cpu):
    x, weight, bias = operands(12, 40, 40)
    both = np.stack([x, x], axis=-1)
    ww.linear(both[..., 0], weight, bias, out=both[..., 1])
    assert np.array_equal(both[..., 0], x)
    assert_right(both[..., 1], x, weight, bias)


@pytest.mark.parametrize("spelling", [np.float32, F32, "float32"], ids=repr)
def test_out_dtype_may_be_a_type_or_its_name(cpu, spelling):
    assert ww.linear(*operands(12, 72, 136), out_dtype=spelling).dtype == F32


def test_pyopencl_arrays_in_the_users_context_wait_for_their_events(cpu):
    import pyopencl as cl
    import pyopencl.array

    context = cl.Context([cpu.handle])
    queue, other_queue = cl.CommandQueue(context), cl.CommandQueue(context)
    values = operands(12, 72, 136, F16)
    x, weight, bias = (pyopencl.array.to_device(queue, array) for array in values)
    late_x = pyopencl.array.to_device(queue, np.zeros_like(values[0]))
    ww.linear(late_x, weight, bias).get()
    gate = cl.UserEvent(context)
    late_x.add_event(cl.enqueue_copy(other_queue, late_x.data, x.data, wait_for=[gate]))
    try:
        result = ww.linear(late_x, weight, bias)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_right(result.get(other_queue), *values)


def test_threads_share_cold_and_warm_calls(device):
    threads = 4
    start = threading.Barrier(threads, timeout=60)

    def work(seed):
        values = operands(12, 72, 131, seed=seed)  # an odd K, for the families with scratch
        start.wait()
        results = [ww.linear(*values, device=device) for _ in range(25)]
        assert_right(results[0], *values)
        return len({result.tobytes() for result in results})

    with ThreadPoolExecutor(threads) as pool:
        assert list(pool.map(work, range(threads))) == [1] * threads
