"""The conversions to and from floats of 8 and 4 bits, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.amd_assembly import BYTE_FLOATS, run_assembly

pytestmark = pytest.mark.usefixtures("amd_extra")

each_format = pytest.mark.parametrize(
    ("arch", "name"), [(arch, name) for arch, names in BYTE_FLOATS.items() for name in names]
)
WIDE_TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
# Each byte of these words takes every value, and no two agree.
BYTES = ((np.arange(256)[:, None] + 67 * np.arange(4)) % 256).astype(np.uint8)


def results(folder, arch, instruction, first, second=0):
    """v4 and v5 after it, a row for each lane. v2 and v3 are the sources, and v4 starts as -1."""
    registers = np.full((-(-len(first) // 64) * 64, 4), 2**32 - 1, np.uint32)
    registers[: len(first), 0] = first.view(np.uint32).ravel()
    registers[: len(first), 1] = np.asarray(second, np.float32).view(np.uint32)
    code = (
        "v_lshl_add_u32 v1, s2, 6, v0 | v_lshlrev_b32 v1, 4, v1"
        f" | global_load_dwordx4 v[2:5], v1, s[4:5] | s_waitcnt vmcnt(0) | {instruction}"
        " | s_nop 1 | global_store_dwordx4 v1, v[2:5], s[4:5]"
    )
    run_assembly(folder, arch, code, registers, blocks=len(registers) // 64)
    return registers[: len(first), 2:].copy()


def assert_same(result, expected):
    """With the signs of zeros, but not those of NaNs."""
    result, expected = result.astype(float), expected.astype(float)
    np.testing.assert_array_equal(result, expected)
    assert (np.signbit(result) == np.signbit(expected))[~np.isnan(expected)].all()


@each_format
def test_widening_every_code_from_every_byte(tmp_path, arch, name):
    exact = BYTES.view(BYTE_FLOATS[arch][name])
    for at, suffix in [(0, ""), *((at, f"src0_sel:BYTE_{at}") for at in range(4))]:
        words = results(tmp_path, arch, f"v_cvt_f32_{name} v4, v2 {suffix}", BYTES)
        assert_same(words.view(np.float32)[:, 0], exact[:, at])
    for at, suffix in ((0, ""), (2, "src0_sel:WORD_1")):
        words = results(tmp_path, arch, f"v_cvt_pk_f32_{name} v[4:5], v2 {suffix}", BYTES)
        assert_same(words.view(np.float32), exact[:, at : at + 2])


@each_format
@pytest.mark.parametrize("half", [0, 1])
def test_narrowing_rounds_to_even_and_does_not_saturate(tmp_path, arch, name, half):
    dtype = BYTE_FLOATS[arch][name]
    # Every value and every tie, their neighbours, and more beyond both ends of the range.
    grid = np.ldexp(np.arange(16, 32)[:, None], np.arange(-26, 16)).astype(np.float32).ravel()
    special = np.float32([0, 1e-45, 3e38, np.inf, np.nan])
    sizes = np.concatenate([grid, np.nextafter(grid, 0), np.nextafter(grid, np.inf), special])
    instruction = f"v_cvt_pk_{name}_f32 v4, v2, v3 op_sel:[0,0,{half}]"
    halves = results(tmp_path, arch, instruction, sizes, -sizes).view(np.uint8).reshape(-1, 4, 2)
    assert_same(halves[:, half].view(dtype), np.stack([sizes, -sizes], 1).astype(dtype))
    assert (halves[:, 1 - half] == 0xFF).all()


@pytest.mark.parametrize("wide", WIDE_TYPES)
@pytest.mark.parametrize("name", ["fp8", "bf8", "fp4"])
def test_widening_with_a_scale_takes_only_its_exponent(tmp_path, name, wide):
    if name == "fp4":
        nibbles = np.stack([BYTES & 15, BYTES >> 4], -1)
        pairs = nibbles.view(ml_dtypes.float4_e2m1fn)
    else:
        pairs = BYTES.view(BYTE_FLOATS["gfx950"][name]).reshape(-1, 2, 2)
    powers, result = 2.0 ** -(np.arange(256) % 7), "v[4:5]" if wide == "f32" else "v4"
    for at in range(pairs.shape[1]):
        selection = f"op_sel:[{at % 2},{at // 2},0]"
        instruction = f"v_cvt_scalef32_pk_{wide}_{name} {result}, v2, v3 {selection}"
        words = results(tmp_path, "gfx950", instruction, BYTES, 1.75 * powers)
        exact = pairs[:, at].astype(float) * powers[:, None]
        assert_same(words.view(WIDE_TYPES[wide])[:, :2], exact)
