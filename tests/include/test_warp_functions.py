"""Shuffles, votes and matches: PTX's in a .cu file on either vendor, and HIP's in a .hip file."""

import functools

import numpy as np
import pytest

import warpwave as ww
from tests.support import KERNELS
from tests.support.amd_assembly import wave_size
from warpwave.compile import nvrtc

CUDA, HIP = (KERNELS / name for name in ("warps.cu", "waves.hip"))
MODES = ("idx", "up", "down", "xor")
OPERANDS = [*range(-2, 67), 95, 255, 1000, -33]
BYTES = {"float": 4, "double": 8, "long long": 8, "__half": 2, "__half2": 4}
BYTES |= {"__nv_bfloat16": 2, "__nv_bfloat162": 4}
# Below 8 in the first warp and in a few eights of the second, so that some groups agree.
X = np.random.default_rng(0).integers(0, 8, 64, np.int32)
X[40:44] += 8
X[56:] += 8
LANES = np.arange(64) % 32
# Each thread's mask, or 0 if it leaves. There are as many threads as masks.
MASKS = {
    "whole warps": np.full(64, 2**32 - 1),
    "a block that ends within a warp": np.full(45, 2**32 - 1),
    "threads that have left": np.where(np.arange(64) % 3, 2**32 - 1, 0),
    "eights": 0xFF << LANES // 8 * 8,
    "odd and even lanes": 0x55555555 << LANES % 2,
}
loaded = functools.cache(ww.load)


@pytest.fixture(params=["gfx942", "gfx1100", "cuda"])
def gpu(request):
    if request.param == "cuda":
        return request.getfixturevalue("cuda")
    request.getfixturevalue("amd_extra")
    return f"emu:{request.param}"


@pytest.fixture
def kernels(gpu):
    return loaded(CUDA, gpu)


def ptx_source(mode, thread, b, width):
    """`shfl.sync`, with the operand c that CUDA's headers make of the width."""
    lane, b, segment_mask = thread % 32, b & 31, 32 - width
    lowest = lane & segment_mask
    bound = lowest | (0 if mode == "up" else 31) & ~segment_mask
    j = {"idx": lowest | b & ~segment_mask, "up": lane - b, "down": lane + b, "xor": lane ^ b}[mode]
    return thread - lane + (j if (j >= bound if mode == "up" else j <= bound) else lane)


def hip_source(mode, thread, b, width, lanes):
    """As amd_warp_functions.h has it. `ds_bpermute` takes the lane modulo the wave."""
    lane = thread % lanes
    start = lane - lane % width
    j, is_outside = {
        "idx": (start + b % width, False),
        "up": (lane - b, lane - b < start),
        "down": (lane + b, lane % width + b >= width),
        "xor": (lane ^ b, lane ^ b >= start + width),
    }[mode]
    return thread if is_outside else thread - lane + j % lanes


def assert_shuffles(kernel, widths, block, source):
    cases = [(width, b) for width in widths for b in OPERANDS]
    out = np.zeros((len(cases), 64, 4), np.int32)
    kernel.launch(len(cases), block, np.array(cases, np.int32), out)
    for (width, b), found in zip(cases, out.tolist(), strict=True):
        expected = [[source(mode, thread, b, width) for mode in MODES] for thread in range(64)]
        assert found == expected, f"width {width}, operand {b}"


def bits(lanes):
    return sum(1 << int(lane) for lane in lanes)


def members_of(thread, masks):
    warp = [other for other in range(len(masks)) if other // 32 == thread // 32]
    return np.array([other for other in warp if masks[other] and masks[thread] >> other % 32 & 1])


def test_an_exclusive_or_reads_an_earlier_segment(gpu, tmp_path):
    (path := tmp_path / "k.cu").write_text(
        "__global__ void k(int *out)"
        " { out[threadIdx.x] = __shfl_xor_sync(0xffff, threadIdx.x, 8, 8); }"
    )
    ww.load(path, gpu)["k"].launch(1, 16, out := np.zeros(16, np.int32))
    assert out.tolist() == 2 * list(range(8))


def test_every_shuffle_at_every_width(kernels):
    assert_shuffles(kernels["shuffles"], (1, 2, 4, 8, 16, 32), (16, 4), ptx_source)


@pytest.mark.parametrize(("name", "size"), BYTES.items())
def test_a_shuffle_keeps_every_bit(kernels, name, size):
    x = np.random.default_rng(0).integers(0, 2 ** (8 * size), 64, f"u{size}")
    x[::5] |= np.iinfo(x.dtype).max - 1  # NaNs, which a detour through float would change
    raw, out = x.view(np.uint8), np.zeros((64, 4 * size), np.uint8)
    kernels[f"values<{name}>"].launch(1, 64, raw, out)
    widths = dict(zip(MODES, (8, 16, 32, 8), strict=True))
    sources = [[ptx_source(mode, t, 11, widths[mode]) for mode in MODES] for t in range(64)]
    np.testing.assert_array_equal(out.view(x.dtype), x[sources])


@pytest.mark.parametrize("masks", MASKS.values(), ids=MASKS)
def test_votes_matches_and_reductions(kernels, masks):
    out = np.zeros((len(masks), 16), np.int64)
    kernels["votes"].launch(1, len(masks), masks.astype(np.uint32), X, out)
    for thread in np.flatnonzero(masks):
        members = members_of(thread, masks)
        lanes, own, x = members % 32, X[thread], X[members].astype(np.int64)
        agree = len(set(x // 8)) == 1
        assert out[thread].tolist() == [
            *(bits(lanes[x % 2 == 1]), any(x > 7), all(x < 8), agree),
            *(bits(lanes[x == own]), bits(lanes[x == own]), bits(lanes[x % 2 == own % 2])),
            *(bits(lanes) * agree, agree, sum(x > 2), sum(100 + x), min(-x), max(-x % 2**32)),
            *(np.bitwise_or.reduce(-x % 2**32), np.bitwise_and.reduce(~x % 2**32)),
            np.bitwise_xor.reduce(x),
        ], f"thread {thread}"


def assert_group(out, masks):
    for thread in np.flatnonzero(masks):
        members = members_of(thread, masks)
        x, rank, ranks = X[members], members.tolist().index(thread), np.arange(len(members))
        agree = len(set(x // 8)) == 1
        assert out[thread].tolist() == [
            *(rank, len(x), bits(ranks[x % 2 == 1]), any(x > 7), all(x < 8)),
            *(bits(ranks[x == x[rank]]), bits(ranks) * agree, agree),
            *(x[-1], x[rank - 2 * (rank >= 2)], x[min(rank + 1, len(x) - 1)]),
            x[0],  # NVIDIA's scan has the earlier threads as its second operand
        ], f"thread {thread}"


def test_a_tile(kernels):
    kernels["tiles"].launch(1, 64, X, out := np.zeros((64, 12), np.int64))
    assert_group(out, MASKS["eights"])


@pytest.mark.parametrize("name", ["whole warps", "threads that have left"])
def test_the_active_lanes(kernels, name):
    out = np.zeros((64, 12), np.int64)
    kernels["coalesced"].launch(1, 64, MASKS[name].astype(np.uint32), X, out)
    assert_group(out, MASKS[name])


def test_the_last_tile_of_a_variable_size_has_the_threads_that_are_left(kernels):
    kernels["tiles_by_a_variable"].launch(1, 45, np.int32(8), out := np.zeros((45, 3), np.int32))
    assert out.tolist() == [[t % 8, 8 if t < 40 else 5, t // 8 * 8] for t in range(45)]


def test_the_same_file_compiles_for_nvidia():
    pytest.importorskip("cuda.bindings")
    assert nvrtc.compile_user_source(CUDA.read_text(), CUDA, "sm_90", [])[0].startswith(b"\x7fELF")


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_hips_shuffles_and_votes_span_the_wave(amd_extra, arch):
    module, lanes = ww.load(HIP, f"emu:{arch}"), wave_size(arch)
    source = functools.partial(hip_source, lanes=lanes)
    assert_shuffles(module["shuffles"], (1, 2, 4, 8, 16, 32, 64), 64, source)
    module["votes"].launch(1, 64, X, out := np.zeros((64, 5), np.uint64))
    for thread, found in enumerate(out.tolist()):
        x = X.reshape(-1, lanes)[thread // lanes]
        odd, same = (bits(np.flatnonzero(holds)) for holds in (x % 2, x == X[thread]))
        assert found == [2**64 - 1 - odd, same, 2**lanes - 1, 2**lanes - 1, odd]
