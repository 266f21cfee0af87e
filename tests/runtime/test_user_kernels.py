"""`ww.load`, and through it clang's output at every level on every emulated target."""

import functools
import itertools
import struct

import numpy as np
import pytest

import warpwave as ww
from tests.support import KERNELS
from tests.support.amd_assembly import wave_size
from tests.support.linear import Guarded, libraries_on
from tests.support.user_kernels import F32, I32, ORDINARY, assert_ordinary_kernels_are_right
from warpwave.arrays import library_of
from warpwave.compile.clang_users import UserSource
from warpwave.compile.cuda_users import compile_user_file

SAXPY_CL = """
__kernel void saxpy(float a, __global const float *x, __global float *y, int n) {
  if (get_global_id(0) < n) y[get_global_id(0)] += a * x[get_global_id(0)];
}
__kernel void reverse(__global int *x, __local int *held) {
  held[get_local_id(0)] = x[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  x[get_global_id(0)] = held[LAST - get_local_id(0)];
}
"""


@functools.cache
def ordinary(device, level="-O3"):
    return ww.load(ORDINARY, device, options=[level] * (device.target.api == "hip"))


@pytest.mark.sweep
@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2", "-O3"])
def test_clangs_output_is_right_and_raises_no_alarm(emulator, level):
    assert_ordinary_kernels_are_right(ordinary(emulator, level))


def test_the_same_file_on_a_gpu(device):
    if device.target.api == "opencl":
        pytest.skip("needs an NVIDIA or AMD GPU")
    assert_ordinary_kernels_are_right(ordinary(device))


def test_the_same_file_compiles_for_nvidia_with_its_parameters_known():
    pytest.importorskip("cuda.bindings")
    parameters = compile_user_file(ORDINARY.read_text(), ORDINARY, "sm_90a", []).kernels
    sizes = {symbol: [one.size for one in own] for symbol, own in parameters.items()}
    assert sizes["saxpy"] == [4, 8, 8, 4]
    assert sizes["_Z6narrowPK7__half25ScalePS_P13__nv_bfloat16"] == [8, 8, 8, 8]
    assert len(sizes) == 11


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "dtype"), [("float", "f4"), ("double", "f8")])
@np.errstate(all="ignore")
def test_divisions_and_roots_round_correctly_over_the_whole_range(emulator, name, dtype):
    info = np.finfo(dtype)
    edges = [
        0,
        -0.0,
        1,
        -3,
        np.inf,
        np.nan,
        info.max,
        info.tiny,
        info.smallest_subnormal,
        info.max / 3,
    ]
    a, b = (
        np.frombuffer(np.random.default_rng(0).bytes(2**16 * info.bits // 8), dtype)
        .reshape(2, -1)
        .copy()
    )
    a[:100], b[:100] = np.transpose(list(itertools.product(edges, edges)))
    ordinary(emulator)[f"quotients<{name}>"].launch(
        128, 256, a, b, out := np.zeros((a.size, 2), dtype)
    )
    np.testing.assert_array_equal(out.T, [a / b, np.sqrt(a)])


@pytest.mark.parametrize("arch", ["gfx900", "gfx1100"])
@np.errstate(all="ignore")
@pytest.mark.usefixtures("amd_extra")
def test_the_maths_functions(arch):
    special = pytest.importorskip("scipy.special")
    module, sizes = ww.load(KERNELS / "maths.cu", f"emu:{arch}"), np.geomspace(1e-9, 25, 254)
    names = "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh"
    functions = [*(getattr(np, name) for name in names.split()), special.erf, special.erfc]
    functions += [
        lambda x: x**3,
        lambda x: x**-1.5,
        lambda x: np.atan2(x, -2),
        lambda x: np.fmod(x, 0.75),
    ]
    for name, dtype, roundings in (("float", F32, 2), ("double", np.float64, 16)):
        x = np.array([*sizes, *-sizes, 0, 1, np.inf, np.nan], dtype)
        module[f"functions<{name}>"].launch(4, 128, x, out := np.zeros((512, 24), dtype))
        for result, function in zip(out.T, [*functions, np.floor, np.rint], strict=True):
            # SciPy's own erfc loses digits in its tail.
            slack = np.finfo(dtype).eps * roundings * (32 if function is special.erfc else 1)
            expected = function(x.astype(float)).astype(dtype)
            np.testing.assert_allclose(
                result, expected, slack, np.finfo(dtype).tiny, err_msg=str(function)
            )


def test_a_hip_file_sees_whole_waves(emulator, tmp_path):
    (path := tmp_path / "a file.hip").write_text(
        "#include <hip/hip_runtime.h>\n__global__ void lanes(long *out) {"
        " out[threadIdx.x] = __shfl_xor(threadIdx.x, warpSize - 1)"
        " + 100 * __popcll(__ballot(1)); }",
        encoding="utf-8-sig",
    )
    size, out = wave_size(emulator.target.arch), np.zeros(64, np.int64)
    ww.load(path, emulator)["lanes"].launch(1, 64, out)
    assert (out == (np.arange(64) ^ (size - 1)) + 100 * size).all()


@pytest.mark.usefixtures("amd_extra")
def test_kernels_are_found_by_their_plain_names():
    module = ordinary(ww.backends.get_device("emu:gfx942"))
    assert {"saxpy", "block_sums", "product<float, 16>", "quotients<double>"} < set(module)
    for name in ("tiles::product<float, 16>", "places(int*)", "_Z6placesPi"):
        assert name in module
    with pytest.raises(KeyError, match=r"any of: tiles::product<"):
        module["product"]
    with pytest.raises(KeyError, match=r"not among the kernels of .* saxpy"):
        module["sax"]


X = np.ones(8, F32)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ((1, 8, F32(2), X, X), {}, TypeError, "saxpy takes 4 arguments, and got 3"),
        ((1, 8, np.float64(2), X, X, I32(8)), {}, TypeError, "argument 0 of saxpy .* 8 bytes"),
        ((1, 8, F32(2), np.int64(0), X, I32(8)), {}, TypeError, "argument 1 .* expected an array"),
        ((1, 8, F32(2), X, X, X), {}, TypeError, "argument 3 of saxpy is an array"),
        ((1, 8, F32(2), X, X, 8), {}, TypeError, r"argument 3 is 8: .* np.int32"),
        ((1, 8, F32(2), X[::2], X, I32(4)), {}, ValueError, "argument 1 is not one run"),
        ((1, 8, F32(2), X[:6], X[2:], I32(6)), {}, ValueError, "overlap in part"),
        ((0, 8, F32(2), X, X, I32(8)), {}, ValueError, "grid=0"),
        ((1, 2048, F32(2), X, X, I32(8)), {}, ValueError, "at most 1024 threads"),
        ((1, 8, F32(2), X, X, I32(8)), {"shared": 2**20}, ValueError, "shared=1048576"),
    ],
)
@pytest.mark.usefixtures("amd_extra")
def test_wrong_arguments_are_refused_before_the_launch(arguments, options, error, words):
    with pytest.raises(error, match=words):
        ordinary(ww.backends.get_device("emu:gfx942"))["saxpy"].launch(*arguments, **options)
    assert (X == 1).all()


@pytest.mark.usefixtures("amd_extra")
def test_a_code_object_and_the_files_that_are_none(tmp_path):
    binary, path = UserSource(ORDINARY, "gfx900").code_object(), tmp_path / "k.co"
    path.write_bytes(binary)
    ww.load(path, "emu:gfx900")["saxpy"].launch(1, 8, F32(2), X, y := X.copy(), I32(8))
    assert (y == 3).all()
    with pytest.raises(ValueError, match="it is for gfx900, and emu:gfx950 is a gfx950"):
        ww.load(path, "emu:gfx950")
    for damaged in (b"", binary[:999], binary[:18] + struct.pack("<H", 62) + binary[20:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"cannot load .*k\.co: it is no"):
            ww.load(path, "emu:gfx900")


@pytest.mark.usefixtures("amd_extra")
def test_files_that_cannot_be_loaded_say_why(cpu, tmp_path):
    with pytest.raises(ValueError, match="no such file"):
        ww.load(tmp_path / "absent.cu", "emu:gfx900")
    with pytest.raises(ValueError, match=r"cpu takes files that end in \.cl"):
        ww.load(ORDINARY, cpu)
    for name, device in (("k.cu", "emu:gfx900"), ("k.s", "emu:gfx900"), ("k.cl", cpu)):
        (tmp_path / name).write_text("\n\nmisspelt x;")
        with pytest.raises(ww.CompileError, match=r":3:\d+: .*(misspelt|invalid instruction)"):
            ww.load(tmp_path / name, device)


def test_opencl_files(device, tmp_path):
    if device.target.api != "opencl":
        pytest.skip("needs an OpenCL device")
    (path := tmp_path / "k.cl").write_text(SAXPY_CL)
    module = ww.load(path, device, options=["-DLAST=3"])
    for library in {"numpy", *libraries_on(device)}:
        x, y = (Guarded(values, library, device).array for values in (X, X))
        module["saxpy"].launch(2, 4, F32(2), x, y, I32(7))
        assert library_of(type(y)).to_host(y).tolist() == [3] * 7 + [1]
    module["reverse"].launch(2, 4, places := np.arange(8, dtype=I32), shared=16)
    assert places.tolist() == [3, 2, 1, 0, 7, 6, 5, 4]
    with pytest.raises(TypeError, match="argument 0 of saxpy has dtype float64"):
        module["saxpy"].launch(2, 4, np.float64(2), X, X, I32(7))
    with pytest.raises(TypeError, match="takes 4 arguments"):
        module["saxpy"].launch(2, 4, X)


@pytest.mark.usefixtures("amd_extra")
def test_rocms_clang_is_used_where_it_is_installed(tmp_path, monkeypatch):
    (folder := tmp_path / "llvm" / "bin").mkdir(parents=True)
    (folder / "clang").write_text("#!/bin/sh\necho the installed clang >&2\nexit 1\n")
    (folder / "clang").chmod(0o755)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    with pytest.raises(ww.CompileError, match="the installed clang"):
        ww.load(ORDINARY, "emu:gfx900")
