"""Checkpoints' packings, against tensors that each format's own library wrote."""

import functools
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import libraries_on
from tests.support.quantized import placed
from warpwave.arrays import library_of
from warpwave.ops.quantization.host import packed, unpacked

Q = ww.Quantized
FIXTURES = Path(__file__).with_name("packings")
READERS = {
    "gptqmodel": Q.from_gptq,
    "auto_gptq": Q.from_gptq,
    "autoawq": Q.from_awq,
    "compressed_tensors": Q.from_compressed_tensors,
}
# The block's columns, and whether zero points and an order remain.
CASES = {
    "gptqmodel v1": (32, True, False),
    "gptqmodel v2": (64, True, False),
    "gptqmodel symmetric": (32, False, False),
    "gptqmodel channel": (96, True, False),
    "gptqmodel partial": (64, True, False),
    "gptqmodel reordered": (64, True, True),
    "auto_gptq plain": (32, True, False),
    "auto_gptq reordered": (32, True, True),
    "autoawq groups": (32, True, False),
    "autoawq channel": (72, True, False),
    "compressed_tensors symmetric": (64, False, False),
    "compressed_tensors asymmetric": (32, True, False),
    "compressed_tensors channel": (75, True, False),
    "compressed_tensors reordered": (32, True, True),
}


def saved(case):
    """Its reader, the tensors by their names in a checkpoint, and the weight that they hold."""
    library, name = case.split()
    arrays = {
        key.partition(".")[2]: array
        for path in FIXTURES.glob(f"{library}-*.npz")
        for key, array in np.load(path).items()
        if key.startswith(f"{name}.")
    }
    read = functools.partial(READERS[library], **({"version": 2} if name == "v2" else {}))
    return read, arrays, arrays.pop("weight")


def exact(q):
    q = q.map(lambda part: library_of(type(part)).to_host(part))
    *_, rows, columns = q.shape
    codes = unpacked(q.values, columns)
    assert np.array_equal(packed(codes), q.values)

    def spread(grid):
        grid = grid.astype("d").repeat(q.block[0], -2).repeat(q.block[1], -1)
        return grid[..., :rows, :columns]

    if q.dtype == "mxfp4":
        return codes.view(ml_dtypes.float4_e2m1fn).astype("d") * 2 ** (spread(q.scale) - 127)
    stored = (codes - (8.0 if q.zero_point is None else spread(q.zero_point))) * spread(q.scale)
    return stored if q.order is None else stored[..., np.argsort(q.order)]


def words(codes):
    """Eight of the last axis in each, the first in the lowest nibble."""
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % 8)])
    eights = codes.reshape(*codes.shape[:-1], -1, 8).astype(np.uint32)
    return (eights << np.arange(0, 32, 4, dtype=np.uint32)).sum(-1, np.uint32).view(np.int32)


def mxfp4_arrays():
    rng = np.random.default_rng(0)
    blocks = rng.integers(256, size=(2, 6, 3, 16), dtype=np.uint8)
    return blocks, rng.integers(110, 140, (2, 6, 3), dtype=np.uint8)


def check_library(place):
    for case, (size, has_zero_points, has_order) in CASES.items():
        read, arrays, weight = saved(case)
        given = {name: place(array) for name, array in arrays.items()}
        q, like = read(**given), next(iter(given.values()))
        assert (q.dtype, q.shape, q.block) == ("int4", weight.shape, (1, size)), case
        assert (q.zero_point is not None, q.order is not None) == (has_zero_points, has_order), case
        assert np.array_equal(exact(q), weight), case
        for part in (q.values, q.scale, q.zero_point, q.order):
            if part is not None:
                assert type(part) is type(like)
                assert getattr(part, "device", None) == getattr(like, "device", None)
        for name, array in given.items():
            assert np.array_equal(library_of(type(array)).to_host(array), arrays[name]), case
    q = Q.from_mxfp4(*map(place, mxfp4_arrays()))
    assert type(q.values) is type(q.scale) is type(like)
    assert np.array_equal(exact(q), exact(Q.from_mxfp4(*mxfp4_arrays())))


def test_each_library_gets_its_own_arrays_on_its_device(device):
    for library in libraries_on(device):
        check_library(functools.partial(placed, device=device, library=library))


def test_jax_gets_its_own_arrays():
    check_library(pytest.importorskip("jax.numpy").asarray)


def test_any_strides_and_byte_order():
    check_library(np.asfortranarray)
    check_library(lambda array: array.astype(array.dtype.newbyteorder()))
    torch = pytest.importorskip("torch")
    check_library(lambda array: torch.tensor(np.stack([array, array], -1))[..., 0])


def test_linear_multiplies_by_the_checkpoints_weight(device):
    for case in ("gptqmodel reordered", "autoawq groups", "compressed_tensors channel"):
        read, arrays, weight = saved(case)
        q = read(**{name: placed(array, device) for name, array in arrays.items()})
        result = ww.linear(placed(np.eye(weight.shape[1], dtype="e"), device), q, device=device)
        assert np.array_equal(library_of(type(result)).to_host(result), weight.T)


def test_mxfp4_is_what_transformers_reads():
    torch = pytest.importorskip("torch")
    mxfp4 = pytest.importorskip("transformers.integrations.mxfp4")
    blocks, scales = map(torch.tensor, mxfp4_arrays())
    theirs = mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).mT.numpy()
    for exponents in (scales, scales.view(torch.float8_e8m0fnu)):
        q = Q.from_mxfp4(blocks, exponents)
        assert (q.shape, q.block) == ((2, 6, 96), (1, 32))
        assert np.array_equal(exact(q), theirs)


def test_the_version_1_fixture_has_zero_points_that_borrow():
    read, arrays, _ = saved("gptqmodel v1")
    assert (read(**arrays).zero_point[:7] == 0).any()


def test_a_partial_group_is_found_without_g_idx():
    read, arrays, weight = saved("gptqmodel partial")
    assert np.array_equal(exact(read(**arrays | {"g_idx": None})), weight)


def test_group_size_settles_what_the_shapes_leave_open():
    arrays = np.zeros((8, 24), "i"), np.ones((8, 2), "e")
    with pytest.raises(ValueError, match=r"may have 96 columns each, or 128.*give group_size"):
        Q.from_compressed_tensors(*arrays)
    for size in (96, 128):
        assert Q.from_compressed_tensors(*arrays, group_size=size).block == (1, size)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (5, 37), (9, 200)])
def test_sizes_that_fill_no_word(rows, columns):
    rng, groups = np.random.default_rng(columns), -(-columns // 32)
    codes, zeros = rng.integers(16, size=(rows, columns)), rng.integers(16, size=(rows, groups))
    scales = rng.uniform(1, 2, (rows, groups)).astype(ml_dtypes.bfloat16)
    g_idx = np.arange(columns) // 32

    def weight(g_idx):
        return (codes - zeros[:, g_idx]) * scales.astype("d")[:, g_idx]

    def awq(array):
        array = np.pad(array, [(0, 0), (0, -rows % 8)]).reshape(len(array), -1, 8)
        return words(array[..., [0, 2, 4, 6, 1, 3, 5, 7]])[..., 0]

    assert np.array_equal(exact(Q.from_awq(awq(codes.T), awq(zeros.T), scales.T)), weight(g_idx))
    g_idx = rng.permutation(g_idx)
    q = Q.from_gptq(words(codes).T, words(zeros.T), scales.T, g_idx, version=2)
    assert np.array_equal(exact(q), weight(g_idx))


def test_the_rest_of_compressed_tensors():
    read, arrays, weight = saved("compressed_tensors reordered")
    experts = {
        name: np.stack([arrays[name]] * 2) for name in ("weight_packed", "weight_zero_point")
    }
    experts["weight_scale"] = np.stack([arrays["weight_scale"], 2 * arrays["weight_scale"]])
    q = read(**experts, weight_g_idx=arrays["weight_g_idx"], weight_shape=(2, *weight.shape))
    assert np.array_equal(exact(q), [weight, 2 * weight])

    read, arrays, weight = saved("compressed_tensors symmetric")
    assert np.array_equal(exact(read(**arrays, weight_g_idx=np.full(128, -1))), weight)
    codes = np.random.default_rng(0).integers(16, size=(3, 40))
    q = read(words(codes), np.array([0.5], "e"), np.array([-3], "b"))
    assert np.array_equal(exact(q), (codes - 8 + 3) * 0.5)


@pytest.mark.parametrize(
    "case",
    ["gptqmodel 2_bits", "gptqmodel 3_bits", "auto_gptq 8_bits", "compressed_tensors 8_bits"],
)
def test_other_bit_widths_are_named(case):
    read, arrays, _ = saved(case)
    with pytest.raises(ValueError, match=f"has {case[-6]}-bit values.*only 4-bit"):
        read(**arrays)


GPTQ, AWQ, TENSORS = "gptqmodel v1", "autoawq groups", "compressed_tensors asymmetric"


@pytest.mark.parametrize(
    ("case", "change", "message"),
    [
        (GPTQ, {"version": 3}, "version=3"),
        (GPTQ, {"g_idx": np.minimum(np.arange(128) // 30, 3)}, "g_idx has unequal groups"),
        (GPTQ, {"g_idx": np.arange(128) // 64}, "g_idx has unequal groups"),
        (GPTQ, {"g_idx": np.arange(128) // 16}, "g_idx runs from 0 to 7"),
        (GPTQ, {"g_idx": np.arange(64) // 16}, r"g_idx has shape \(64,\)"),
        (GPTQ, {"g_idx": np.zeros(128)}, "g_idx has dtype float64"),
        (GPTQ, {"group_size": 64}, "group_size=64 makes 2 groups"),
        (GPTQ, {"group_size": 0}, "group_size=0"),
        (GPTQ, {"qweight": np.zeros((16, 32), "h")}, "qweight has dtype int16"),
        (GPTQ, {"qweight": np.zeros((128, 4), "i")}, r"scales has shape \(4, 32\)"),
        (GPTQ, {"qzeros": None}, "qzeros is of type NoneType"),
        (GPTQ, {"qzeros": np.zeros((3, 4), "i")}, r"qzeros has shape \(3, 4\)"),
        (GPTQ, {"scales": np.ones((4, 32))}, "scales has dtype float64"),
        (AWQ, {"qweight": np.zeros((64, 4), "i")}, "group size is 16"),
        (AWQ, {"qweight": np.zeros((32, 16), "i")}, "qweight has the wrong size.*gemm version"),
        (AWQ, {"qweight": np.zeros(640, "i")}, r"qweight has shape \(640,\)"),
        (TENSORS, {"weight_scale": np.ones((2, 3), "e")}, "blocks of several rows"),
        (TENSORS, {"weight_shape": (21, 96)}, r"weight_shape is \[21, 96\]"),
        (TENSORS, {"weight_zero_point": np.zeros((20, 3), "i")}, r"expected \(3, 3\)"),
        (TENSORS, {"weight_zero_point": np.full((20, 3), 9, "b")}, "outside -8 to 7"),
    ],
)
def test_bad_tensors_are_named(case, change, message):
    read, arrays, _ = saved(case)
    with pytest.raises((TypeError, ValueError), match=message):
        read(**arrays | change)


def test_bad_mxfp4_and_mixed_libraries_are_named():
    blocks, scales = mxfp4_arrays()
    with pytest.raises(ValueError, match=r"blocks has shape \(2, 6, 3, 8\)"):
        Q.from_mxfp4(blocks[..., :8], scales)
    with pytest.raises(ValueError, match=r"scales has shape \(6, 3\)"):
        Q.from_mxfp4(blocks, scales[0])
    with pytest.raises(TypeError, match="scales has dtype float8_e4m3fn"):  # NVFP4's
        Q.from_mxfp4(blocks, scales.view(ml_dtypes.float8_e4m3fn))
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match=r"scales is a torch array.*blocks is a numpy array"):
        Q.from_mxfp4(blocks, torch.tensor(scales))
