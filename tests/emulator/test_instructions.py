"""Instructions and modifiers that compilers seldom use, against AMD's manuals."""

import subprocess
import sys

import numpy as np
import pytest

import warpwave as ww
from tests.support.amd_assembly import v2_after, wave_size
from tests.support.cli import warpwave
from warpwave.compile import clang
from warpwave.emulator import native

pytestmark = pytest.mark.usefixtures("amd_extra")

N = np.arange(64)
LOWER_ROWS = "s_mov_b64 exec, 0xffff"
RESOURCE = "s_mov_b32 s6, 12 | s_mov_b32 s7, 0x31027000"  # three words, from s[4:5] on
STORE_IDS = "v_add_u32 v3, 1, v0 | global_store_dword v1, v3, s[4:5]"
WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"


def bits(value):
    return int(np.float32(value).view(np.uint32))


def dpp(control):
    return f"v_mov_b32 v2, 99 | s_nop 4 | v_mov_b32_dpp v2, v0 {control}"


CASES = [
    # A comparison leaves zeros for inactive lanes.
    (
        "gfx900",
        f"s_mov_b64 vcc, -1 | {LOWER_ROWS} | v_cmp_ge_u32 vcc, v0, v0"
        " | s_mov_b64 exec, -1 | v_cndmask_b32 v2, 0, 1, vcc",
        N < 16,
    ),
    (
        "gfx1100",
        "s_mov_b32 exec_lo, 6 | v_cmp_le_u32 s6, 0, v0 | s_mov_b32 exec_lo, -1 | v_mov_b32 v2, s6",
        6,
    ),
    ("gfx1100", "v_mov_b32 v2, 7 | v_cmpx_gt_u32 3, v0 | v_mov_b32 v2, 1", np.where(N < 3, 1, 7)),
    # clamp
    ("gfx900", "v_add_f32 v2, 4.0, 1.0 clamp", bits(1)),
    ("gfx942", "v_mul_f32 v2, -4.0, 0.5 clamp", 0),
    ("gfx950", "v_mov_b32 v3, -1 | v_max_f32 v2, v3, v3 clamp", 0),
    ("gfx900", "v_sub_u32 v2, v0, 9 clamp", np.maximum(N - 9, 0)),
    ("gfx900", "v_add_co_u32 v2, vcc, v0, -9 clamp", np.minimum(N + 2**32 - 9, 2**32 - 1)),
    ("gfx1100", "v_mov_b32 v3, 0x7ffffffe | v_add_nc_i32 v2, v3, v0 clamp", 0x7FFFFFFE + (N > 0)),
    ("gfx900", "v_mov_b32 v3, 0xfff00001 | v_pk_add_u16 v2, v3, v3 clamp", 0xFFFF0002),
    # The output modifier counts only without denormals and outside IEEE mode.
    ("gfx900", "v_add_f32 v2, 1.0, 2.0 mul:4", bits(3)),
    (
        "gfx900",
        "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 6), 0 | v_add_f32 v2, 1.0, 2.0 div:2",
        bits(1.5),
    ),
    ("gfx900", "v_mul_f32 v2, 1.0, v0", N),
    ("gfx1100", "s_denorm_mode 12 | v_mul_f32 v2, 1.0, v0", 0),
    ("gfx900", "v_mov_b32 v3, -2.0 | v_fma_f32 v2, -|v3|, 4.0, -v3", bits(-6)),
    # DPP
    ("gfx900", dpp("row_shr:2"), np.where(N % 16 < 2, 99, N - 2)),
    ("gfx900", dpp("row_shl:1 bound_ctrl:0"), np.where(N % 16 == 15, 0, N + 1)),
    ("gfx900", dpp("row_bcast:15 row_mask:0xa"), np.where(N & 16, N // 16 * 16 - 1, 99)),
    ("gfx942", dpp("row_bcast:31 row_mask:0xc"), np.where(N < 32, 99, 31)),
    ("gfx900", dpp("wave_ror:1 bank_mask:0x5"), np.where(N & 4, 99, (N - 1) % 64)),
    ("gfx950", dpp("quad_perm:[3,3,0,1]"), N // 4 * 4 + np.array([3, 3, 0, 1])[N % 4]),
    ("gfx1100", dpp("row_xmask:5"), N ^ 5),
    ("gfx1100", dpp("dpp8:[7,6,5,4,3,2,1,0]"), N ^ 7),
    (
        "gfx900",
        "v_mov_b32 v2, 99 | s_mov_b64 exec, 6 | v_subrev_u32_dpp v2, v0, v1 row_shr:1",
        np.where(N == 2, 7, 99),
    ),
    # Other exchanges between lanes
    ("gfx900", f"ds_swizzle_b32 v2, v0 offset:swizzle(SWAP,4) | {WAIT}", N ^ 4),
    ("gfx942", f"v_add_u32 v3, 8, v1 | ds_permute_b32 v2, v3, v0 | {WAIT}", (N - 2) % 64),
    (
        "gfx950",
        "v_mov_b32 v2, v1 | s_nop 1 | v_permlane16_swap_b32 v2, v0",
        np.where(N & 16, N - 16, 4 * N),
    ),
    ("gfx1100", "s_mov_b32 s6, 0x76543210 | v_permlanex16_b32 v2, v0, s6, s6", (N ^ 16) & ~8),
    ("gfx900", "v_mov_b32 v2, 0 | v_writelane_b32 v2, 9, 33", 9 * (N == 33)),
    # SDWA, halves and pairs
    (
        "gfx900",
        "v_mov_b32 v2, -1 | v_mov_b32_sdwa v2, v0 dst_sel:BYTE_2 dst_unused:UNUSED_PRESERVE",
        0xFF00FFFF | N << 16,
    ),
    ("gfx900", "v_mov_b32 v3, 0x80ff | v_mov_b32_sdwa v2, sext(v3) src0_sel:BYTE_1", 0xFFFFFF80),
    ("gfx900", "v_mov_b32 v2, -1 | v_add_u16 v2, 1, v0", N + 1),
    ("gfx900", "v_mov_b32 v2, -1 | v_mad_u16 v2, v0, 2, 1", 0xFFFF0001 + 2 * N),
    ("gfx942", "v_mov_b32 v2, 0x50003 | v_mad_u16 v2, v2, 2, v2 op_sel:[1,0,0,1]", 0xD0003),
    (
        "gfx900",
        "v_mov_b32 v2, 0x40003c00"
        " | v_pk_add_f16 v2, v2, v2 op_sel:[1,0] op_sel_hi:[0,0] neg_hi:[1,0]",
        0x4200,
    ),
    (
        "gfx1100",
        "v_mov_b32 v2, 1 | v_mov_b32 v3, 2 | v_dual_mov_b32 v3, v2 :: v_dual_mov_b32 v2, v3",
        2,
    ),
    (
        "gfx950",
        "v_mov_b32 v3, 0xaa | v_mov_b32 v4, 0xcc | v_mov_b32 v5, 0xf0"
        " | v_bitop3_b32 v2, v5, v4, v3 bitop3:0x1e",
        0x1E,
    ),
    # Registers by index
    (
        "gfx900",
        "v_mov_b32 v5, 7 | s_mov_b32 s6, 2 | s_set_gpr_idx_on s6, gpr_idx(SRC0)"
        " | v_mov_b32 v2, v3 | s_set_gpr_idx_off",
        7,
    ),
    ("gfx1100", "s_mov_b32 m0, 1 | v_movreld_b32 v1, 7", 7),
    # A buffer's range
    (
        "gfx942",
        f"{STORE_IDS} | {RESOURCE} | buffer_load_dwordx2 v[2:3], v1, s[4:7], 0 offen"
        f" | {WAIT} | v_add_u32 v2, v2, v3",
        np.pad([3, 5, 3], (0, 61)),
    ),
    (
        "gfx900",
        f"{STORE_IDS} | v_mov_b32 v2, 7 | global_load_short_d16_hi v2, v1, s[4:5] | {WAIT}",
        (N + 1) << 16 | 7,
    ),
    (
        "gfx900",
        "ds_write_b32 v1, v0 | v_mov_b32 v3, 5 | ds_cmpst_rtn_b32 v2, v1, v3, v1"
        f" | ds_read_b32 v2, v1 | {WAIT}",
        np.where(N == 5, 20, N),
    ),
]


@pytest.mark.parametrize(("arch", "code", "expected"), CASES)
def test_the_result_in_each_lane(tmp_path, arch, code, expected):
    expected = np.broadcast_to(expected, 64)[: wave_size(arch)]
    assert v2_after(tmp_path, arch, code).tolist() == expected.tolist()


OLD_HEADER = """
.hsa_code_object_version 2,1
.hsa_code_object_isa 9,0,0,"AMD","AMDGPU"
.set POINTER, 0
.p2align 8
.amdgpu_hsa_kernel number
number:
  .amd_kernel_code_t
    enable_sgpr_kernarg_segment_ptr = 1  // in s[0:1]
    enable_sgpr_workgroup_id_x = 1
    compute_pgm_rsrc2_user_sgpr = 2
    float_mode = 192
    kernarg_segment_byte_size = 12
    workitem_vgpr_count = 1
  .end_amd_kernel_code_t
  s_load_dword s3, s[0:1], 8
  s_load_dwordx2 s[0:1], s[0:1], POINTER
  v_lshl_add_u32 v0, s2, 6, v0
  v_lshlrev_b32 v5, 2, v0
  s_waitcnt lgkmcnt(0)
  v_add_u32 v0, s3, v0
  global_store_dword v5, v0, s[0:1]
  s_endpgm
"""


def test_assembly_with_the_old_header(tmp_path):
    (path := tmp_path / "old.s").write_text(OLD_HEADER, newline="\r\n")
    kernel, out = ww.load(path, "emu:gfx900")["number"], np.zeros(128, np.int32)
    kernel.launch(2, 64, out, np.int32(5))
    assert out.tolist() == list(range(5, 133))
    with pytest.raises(TypeError, match="takes 12 bytes of arguments, and got 8"):
        kernel.launch(2, 64, out)
    path.write_text(OLD_HEADER.replace("s_endpgm", "s_endpgm\nmisspelt"))
    with pytest.raises(ww.CompileError, match=f":{OLD_HEADER.count(chr(10)) + 1}:1: error"):
        ww.load(path, "emu:gfx900")


def test_the_emulator_is_never_timed_and_never_the_default(tmp_path):
    x = np.ones(9, np.float32)
    with pytest.raises(ww.DeviceError, match="is an emulator"):
        ww.tune(ww.reduce, x, device="emu:gfx942")
    (shapes := tmp_path / "shapes.csv").write_text("M,N,K\n1,8,8\n")
    for command in (("tune", shapes), ("bench", "gemm")):
        run = warpwave(*command, "--device=emu:gfx942")
        assert (run.exit_code, "is an emulator" in run.stderr) == (2, True)
    assert not ww.backends.default_device().is_emulated


GEMM_AT_A_LEVEL = """
import sys, numpy as np, warpwave as ww
from warpwave.emulator import native
native.host_levels = lambda: [sys.argv[1:]]
x = np.arange(-32, 32, dtype=np.float16).reshape(8, 8) / 4
assert (ww.linear(x, x, device="emu:gfx942") == x @ x.T).all()
"""


@pytest.mark.slow
@pytest.mark.parametrize("level", clang.HOST_LEVELS, ids=" ".join)
def test_the_core_builds_for_every_cpu_feature_level(level):
    assert clang.compile_host_library(native.SOURCE, level).startswith(b"\x7fELF")
    if level not in clang.host_levels():
        pytest.skip("this CPU cannot run what was built")
    subprocess.run([sys.executable, "-c", GEMM_AT_A_LEVEL, *level], check=True)
