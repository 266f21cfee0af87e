"""Triton's machine code gives right answers on the emulator, and raises no alarm."""

import re

import ml_dtypes
import numpy as np
import pytest

import warpwave as ww
from tests.support.amd_assembly import BYTE_FLOATS

pytest.importorskip("triton")
from tests.support import triton_kernels

TYPES = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32}
FP8_NAMES = {"gfx942": "fp8e4b8", "gfx950": "fp8e4nv", "gfx1201": "fp8e4nv"}
pytestmark = [
    pytest.mark.usefixtures("amd_extra"),
    pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"]),
    pytest.mark.parametrize("is_aligned", [False, True], ids=["ragged", "aligned"]),
    pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION"),
]


@pytest.fixture
def run(arch, is_aligned, tmp_path, compiled_kernels, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(compiled_kernels / "triton"))

    def launch(function, kind, grid, *arguments, **constants):
        kernel = triton_kernels.compiled(function, arch, f"*{kind}", is_aligned, **constants)
        (path := tmp_path / "kernel.co").write_bytes(kernel.asm["hsaco"])
        threads = kernel.metadata.num_warps * kernel.metadata.warp_size
        values = [np.int32(one) if isinstance(one, int) else one for one in arguments]
        loaded = ww.load(path, f"emu:{arch}")[function.__name__]
        # Triton appends two pointers to scratch, which these kernels do not use.
        return loaded.launch(grid, threads, *values, None, None, shared=kernel.metadata.shared)

    return launch


def normal(shape, kind):
    return np.random.default_rng(shape[0]).standard_normal(shape).astype(TYPES[kind])


def assert_near(result, exact, absolute):
    rounding = float(ml_dtypes.finfo(result.dtype).eps)
    np.testing.assert_allclose(result.astype(float), exact, rounding, absolute)


@pytest.mark.sweep
@pytest.mark.parametrize(("kind", "tile"), [("fp16", 64), ("bf16", 32), ("fp32", 32)])
def test_matmul(run, arch, is_aligned, kind, tile):
    m, n, k = (80, 96, 112) if is_aligned else (67, 75, 101)
    a, b, out = normal((m, k), kind), normal((k, n), kind), normal((m, n), kind)
    counts = run(triton_kernels.matmul, kind, (3, 3), a, b, out, m, n, k, TILE=tile, DEPTH=32)
    assert_near(out, a.astype(float) @ b.astype(float), 3e-5)
    assert counts.by_class["matrix"] or (kind == "fp32" and arch in ("gfx1100", "gfx1201"))


@pytest.mark.parametrize("kind", ["fp8", "i8"])
def test_matmul_of_bytes(run, arch, is_aligned, kind):
    if kind == "fp8" and arch not in FP8_NAMES:
        pytest.skip(f"{arch} has no 8-bit floats")
    dtype = np.int8 if kind == "i8" else BYTE_FLOATS[arch]["fp8"]
    a, b = (normal((2, 32, 128), "fp32") * 30).clip(-128, 127).astype(dtype)
    out, kind = np.zeros((32, 32), np.float32), "i8" if kind == "i8" else FP8_NAMES[arch]
    counts = run(triton_kernels.byte_matmul, kind, 1, a, b, out, TILE=32, DEPTH=128)
    assert_near(out, a.astype(float) @ b.astype(float).T, 0.01)
    assert any(re.match("v_(mfma|wmma).*(fp8|f8f6f4|i8|iu8)", name) for name in counts.by_mnemonic)


def test_softmax(run, is_aligned):
    x, out = normal((2, 3, 976 if is_aligned else 1001), "fp32")
    run(triton_kernels.softmax, "fp32", 3, x, out, x.shape[1], WIDTH=1024)
    powers = np.exp(x.astype(float))
    assert_near(out, powers / powers.sum(1, keepdims=True), 1e-8)


def test_layer_norm(run, is_aligned):
    x, scales, out = normal((3, 2, 976 if is_aligned else 1001), "fp16")
    run(triton_kernels.layer_norm, "fp16", 2, x, scales[0], out, x.shape[1], WIDTH=1024)
    centred = x - x.mean(1, float, keepdims=True)
    assert_near(out, centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * scales[0], 1e-5)
