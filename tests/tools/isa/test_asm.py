"""`warpwave asm`."""

import itertools
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.cli import warpwave
from tests.support.machine_code import document_of, needs_compilers, storing, write_files
from warpwave.compile import clang, nvcc, nvrtc
from warpwave.compile.clang_users import UserSource
from warpwave.compile.code_object import read_code_object
from warpwave.ops import LINEAR, get_op
from warpwave.tools.isa import amd_assembly, builds
from warpwave.tools.isa.chips import CHIPS, is_nvidia, occupancy, typical_target
from warpwave.tools.isa.listing import Line, Resources
from warpwave.tools.isa.mix import instruction_mix

pytestmark = needs_compilers
SCALE = """#include "twice.cuh"
__global__ void scale(float *x) {
  __shared__ float held[100];
  held[threadIdx.x] = twice(x[threadIdx.x]);  // </script><script>document.title = "ran"</script>
  __syncthreads();
  x[threadIdx.x] = held[99 - threadIdx.x];
}
"""
TWICE = "__device__ float twice(float x) {\n  return x * 2.5f;\n}\n"
SPILLING = """
__device__ __noinline__ float helper(float x) { return x * x; }
__global__ void __launch_bounds__(1024, 2) spills(float *x, int n) {
  __shared__ float held[300];
  float own[40];
#define EACH _Pragma("unroll") for (int i = 0; i < 40; ++i)
  EACH own[i] = x[i * n];
  for (int round = 0; round < n; ++round) { EACH own[i] *= own[(i + 1) % 40]; }
  EACH x[i * n] = held[threadIdx.x + i] = own[i];
  x[-1] = held[n];
}
__global__ void calls(float *x) { if (*x) *x = helper(*x); }
"""


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"scale.cu": SCALE, "twice.cuh": TWICE}))


def instructions_of(column, place):
    return " ".join(line["text"] for line in column["listing"] if place in line["source"])


def test_a_variant_stands_side_by_side_with_its_own_launch():
    run = warpwave("asm", "linear", "--problem", "M=16,N=256,K=256")
    assert run.exit_code == 0, run.stderr
    assert re.search(r"occupancy +\d+%, \d+ of 64 warps +\d+%, \d+ of 32 waves", run.stdout)
    assert re.search(r"matrix +\d+ +\d+", run.stdout)
    assert re.search(r"^  LDC R1, .*\|   s_", run.stdout, re.MULTILINE)
    problem, target = LINEAR.typical, typical_target("sm_90a")
    variant = LINEAR.default(problem, target)
    launch = LINEAR.plan(variant, problem, LINEAR.operands(problem), target).launches[0]
    shown = document_of("asm", "linear", "--variant", variant.name, "--target", "sm_90a")
    (column,) = shown["kernels"][0]["columns"]
    assert (column["threads"], column["dynamic_shared_bytes"]) == (
        launch.threads,
        launch.shared_bytes,
    )


def test_on_a_page_every_target_gets_the_same_source():
    shown = document_of("asm", "linear", "--problem", "M=16,N=256,K=256", "--html", "p.html")
    nvidia, amd = shown["columns"]
    assert (nvidia["target"], amd["target"], nvidia["name"]) == ("sm_90a", "gfx942", amd["name"])


@pytest.mark.parametrize("arch", ["sm_90a", "gfx1100"])
def test_the_listing_is_of_the_code_that_runs(arch):
    op, target = get_op("transpose"), typical_target(arch)
    plan = op.plan(op.default(op.typical, target), op.typical, op.operands(op.typical), target)
    (shown,), (kernel,) = builds.build_plan("", plan, arch).kernels, plan.kernels
    path = Path("k.cubin" if is_nvidia(arch) else "k.co")
    compile_it = nvrtc.compile_cubin if is_nvidia(arch) else clang.compile_code_object
    path.write_bytes(compile_it(kernel, arch))
    ((decoded,),) = (build.kernels for build in builds.builds_in(path))
    assert instruction_mix(decoded.code.lines) == instruction_mix(shown.code.lines)
    assert decoded.code.resources == shown.code.resources
    assert {place.path for line in shown.code.lines for place in line.places} > {kernel.path}


@pytest.mark.parametrize("absent", [None, "gcc", "nvcc"])
def test_instructions_know_their_lines_through_inlining(absent, monkeypatch):
    monkeypatch.setattr(builds, "has_host_compiler", lambda: absent != "gcc")
    monkeypatch.setattr(builds.nvcc, "is_installed", lambda: absent != "nvcc")
    shown = document_of("asm", "scale.cu", "--threads", 100, "--shared", 30000)
    assert shown["columns"][0]["tool"].startswith("NVRTC" if absent else "nvcc")
    nvidia, amd = shown["kernels"][0]["columns"]
    for place in ("twice.cuh:2", "scale.cu:4"):
        assert "FMUL" in instructions_of(nvidia, place)
        assert "v_mul_f32" in instructions_of(amd, place)
    assert "BAR.SYNC" in instructions_of(nvidia, "scale.cu:5")
    assert "s_barrier" in instructions_of(amd, "scale.cu:5")
    assert (nvidia["shared_bytes"], amd["shared_bytes"]) == (400, 400)
    assert nvidia["occupancy"] == {
        "blocks": 7,
        "warps": 28,
        "max_warps": 64,
        "limits": ["shared memory"],
    }
    assert (amd["occupancy"]["blocks"], amd["mix"]["shared memory"]) == (2, 2)


def test_a_hip_program_compiles_for_both_vendors():
    Path("it's.hip").write_text(
        "#include <hip/hip_runtime.h>\n#include <hip/hip_fp16.h>\n#include <vector>\n"
        "template <int N> __global__ void k(half *x) {"
        " x[hipThreadIdx_x] = __shfl_xor(1.f * threadIdx.x, N); }\n"
        "int main() { half *x; hipError_t e = hipMalloc(&x, 8); hipDeviceProp_t p;\n"
        "  hipLaunchKernelGGL(k<WIDTH>, 1, 64, 0, 0, x); k<1><<<1, 1>>>(x);"
        " return e != hipSuccess; }"
    )
    (kernel,) = document_of("asm", "it's.hip", "-DWIDTH=4", "--kernel", "k<4>")["kernels"]
    assert kernel["signature"] == "k<4>(__half*)"
    assert [column["mix"]["between lanes"] > 0 for column in kernel["columns"]] == [True, True]


def test_one_target_may_fail_and_the_other_is_shown():
    Path("ptx.cu").write_text('__global__ void k() { asm volatile("membar.gl;"); }')
    shown = document_of("asm", "ptx.cu", status=1)
    assert [column["target"] for column in shown["columns"]] == ["sm_90a"]
    assert "invalid instruction: membar.gl" in shown["failed"][0]


@pytest.mark.parametrize("arch", ["sm_80", "sm_100"])
def test_a_cubins_resources_are_those_that_ptxas_reports(arch):
    Path("k.cu").write_text(SPILLING)
    command = [nvcc._tool("nvcc"), f"-arch={arch}", "-cubin", "-Xptxas=-v", "k.cu"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    pattern = r"for _Z6spills\w+\s+(\d+) bytes stack frame, (\d+) .*\n.*Used (\d+) .* (\d+) bytes s"
    stack, spilled, registers, shared = map(int, re.search(pattern, said).groups())
    (column,) = document_of("asm", "k.cubin", "--kernel", "spills")["kernels"][0]["columns"]
    figures = ("stack_bytes", "spilled_bytes", "registers", "shared_bytes", "threads", "target")
    assert [column[name] for name in figures] == [stack, spilled, registers, shared, 1024, arch]
    assert spilled > 0


def test_a_code_object_has_labels_and_callees_alone_or_in_a_bundle():
    (path := Path("k.cu")).write_text(SPILLING)
    Path("k.co").write_bytes(binary := UserSource(path, "gfx900").code_object())
    name, start = b"hipv4-amdgcn-amd-amdhsa--gfx900", 4096
    entries = struct.pack("<4Q4s3Q", 2, start, 0, 4, b"host", start, len(binary), len(name)) + name
    Path("b.co").write_bytes((b"__CLANG_OFFLOAD_BUNDLE__" + entries).ljust(start, b"\0") + binary)
    alone, bundled = (document_of("asm", name, "--kernel", "calls") for name in ("k.co", "b.co"))
    assert alone["kernels"] == bundled["kernels"]
    listing = [line["text"] for line in alone["kernels"][0]["columns"][0]["listing"]]
    (branch,) = (text for text in listing if text.startswith("s_cbranch"))
    assert listing[listing.index(branch.split()[1] + ":") + 1] == "s_endpgm"
    assert "v_mul_f32_e32 v0, v0, v0" in listing[listing.index("_Z6helperf:") :]
    descriptor = read_code_object(binary).kernels["_Z5callsPf"].descriptor
    symbol = binary.rindex(struct.pack("<Q", descriptor.entry))
    Path("b.co").write_bytes(
        binary[: symbol + 8] + struct.pack("<Q", 2**30) + binary[symbol + 16 :]
    )
    assert "longer than the file" in warpwave("asm", "b.co").stderr
    assert "is for gfx900, not for gfx942" in warpwave("asm", "k.co", "--target", "gfx942").stderr


def test_assembly_without_metadata_gives_its_descriptors_figures():
    source = ROOT / "examples" / "atomic_add.s"
    (column,) = document_of("asm", source, "--target", "gfx900")["kernels"][0]["columns"]
    assert (column["wave_size"], column["listing"][-1]["text"]) == (64, "s_endpgm")
    assert column["registers"] >= 4


def test_two_files_differ_in_their_instructions_and_not_in_their_registers():
    kept = storing(1, "kept")
    files = {
        "a.cu": storing("*out + 77", "before") + kept,
        "b.cu": kept + storing("*out ^ 77", "after"),
    }
    write_files(Path(), files)
    changed, same = document_of("asm", "a.cu", "b.cu", "--target", "gfx942")["kernels"]
    assert same["diff"] == []
    differing = [line.split()[:2] for line in changed["diff"] if line[0] in "+-"]
    assert [(sign, name[:5]) for sign, name in differing] == [("-", "s_add"), ("+", "s_xor")]


def test_two_variants_are_compared():
    op, target = get_op("transpose"), typical_target("gfx1100")
    (_, naive), *_, (_, tiled) = op.ladder(op.typical, target)
    variants = "--variant", naive.name, "--variant", tiled.name
    printed = warpwave("asm", "transpose", *variants, "--target", "gfx1100").stdout
    assert re.search(rf"{naive.name} +{tiled.name}", printed)
    assert re.search(r"\d+ lines removed and \d+ added", printed)
    assert re.search(r"^\+  s_barrier", printed, re.MULTILINE)


@pytest.mark.parametrize(
    ("kind", "instructions"),
    [
        ("matrix", "HGMMA.64x8x16.F32 HMMA.16816 DMMA.884 v_mfma_f32_16x16x16_f16 v_wmma_f32_16"),
        (
            "floating point",
            "FFMA HFMA2.MMA DADD MUFU.EX2 v_fmac_f32_e32 v_pk_add_f16 v_dual_mul_f32",
        ),
        ("integer and logic", "IMAD.WIDE LOP3.LUT FLO.U32 LEA v_add_u32 v_perm_b32"),
        ("global memory", "LDG.E LDGSTS.E UTMALDG.2D REDG.E.ADD global_load_b32 buffer_store_b32"),
        ("shared memory", "LDS.128 STSM.16 LDSM.16 ATOMS.ADD ds_read_b32"),
        ("between lanes", "SHFL.BFLY REDUX.SUM VOTEU.ANY ds_bpermute_b32 v_readfirstlane_b32"),
        ("waits and barriers", "BAR.SYNC LDGDEPBAR UCGABAR_ARV s_waitcnt buffer_gl0_inv"),
        ("stack", "STL.64 LDL.LU scratch_load_b32"),
    ],
)
def test_the_kinds_of_instructions(kind, instructions):
    lines = [Line(f"{'@!P0 ' * name.isupper()}{name} x, y") for name in instructions.split()]
    assert instruction_mix([Line(".L_x_0:"), *lines]) == {kind: len(lines)}


def test_occupancy_is_that_of_nvidias_calculator():
    arches = [arch for arch in CHIPS if is_nvidia(arch) and arch[-1] != "a"]
    cases = list(
        itertools.product(arches, (16, 40, 72, 168, 255), (32, 96, 256, 1024), (0, 9999, 49000))
    )
    rows = "".join(
        f"{{{arch[3:]}, {CHIPS[arch].max_warps}, {CHIPS[arch].shared_bytes},"
        f" {CHIPS[arch].reserved_shared}, {registers}, {threads}, {shared}}},"
        for arch, registers, threads, shared in cases
    )
    Path("cases.h").write_text(rows)
    headers = Path(nvcc._tool("nvcc")).parents[1] / "include"
    source = Path(__file__).with_name("occupancy.cc")
    subprocess.run(["g++", "-I.", f"-I{headers}", source, "-o", "calculator"], check=True)
    theirs = map(int, subprocess.check_output(["./calculator"]).split())
    for (arch, registers, threads, shared), blocks in zip(cases, theirs, strict=True):
        ours = occupancy(arch, Resources(registers, shared, 0, 0), threads)
        assert ours.blocks == blocks, (arch, registers, threads, shared)


@pytest.mark.parametrize("arch", [arch for arch in CHIPS if not is_nvidia(arch)])
def test_occupancy_is_that_of_clang(arch):
    cases = itertools.product((20, 50, 70, 100, 130, 200), (1, 3000, 7000))
    Path("k.hip").write_text(
        "".join(
            f'extern "C" __attribute__((global, amdgpu_flat_work_group_size(256, 256)))'
            f" void k{register}_{words}() {{ __attribute__((shared)) int held[{words}];"
            f' asm volatile("" :: "v"(held) : "v{register}"); }}\n'
            for register, words in cases
        )
    )
    command = [*clang.command("clang"), *clang.device_only(arch), "-O1", "-S", "k.hip", "-o", "-"]
    assembly = subprocess.check_output(command, text=True)
    ours = [
        occupancy(arch, k.resources, 256).warps for k in amd_assembly.kernels_in(assembly, arch)
    ]
    theirs = [4 * int(waves) for waves in re.findall(r"; Occupancy: (\d+)", assembly)]
    in_block = 256 // CHIPS[arch].wave_size  # clang counts the waves of a block that does not fit
    assert ours == [waves - waves % in_block for waves in theirs]
    assert len(set(ours)) > 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nothing"], "nothing"),
        (["absent.cu"], "no such file"),
        (["twice.cuh"], "expected a file that ends in .cu"),
        (["scale.cu", "--target", "gfx1"], "expected one of sm_75"),
        (["scale.cu", "--variant", "own"], "for an operation"),
        (["scale.cu", "--html", "scale.cu"], "it is the input"),
        (["scale.cu", "--target", "gfx942", "--kernel", "x"], "not among: scale(float*)"),
        (["scale.cu", "scale.cu", "--target", "sm_80", "--target", "gfx942"], "one --target"),
        (["bad.cu", "--target", "gfx942"], "bad.cu:2:1: error"),
        (["gemm", "-DN=1"], "for a file"),
        (["gemm", "--variant", "x"], "cannot run"),
        (["bad.cubin"], "cannot read bad.cubin"),
        (["bad.co"], "cannot read bad.co"),
        (["cut.co"], "damaged bundle"),
    ],
)
def test_bad_input_is_named(arguments, words):
    files = dict.fromkeys(["bad.cu", "bad.cubin", "bad.co"], "\nmisspelt x;")
    write_files(Path(), files | {"cut.co": b"__CLANG_OFFLOAD_BUNDLE__" + b"\xff" * 20})
    run = warpwave("asm", *arguments)
    assert (run.exit_code, run.stdout) == (2, "")
    assert words in run.stderr


def test_in_a_browser_a_source_line_highlights_every_column(tmp_path):
    api = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (browser := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on PATH")
    targets = "--target", "sm_80", "--target", "gfx942", "--target", "gfx1100"
    assert warpwave("asm", "scale.cu", *targets, "--html", "p.html", "--no-listing").exit_code == 0
    with api.sync_playwright() as playwright:
        page, heard = playwright.chromium.launch(executable_path=browser).new_page(), []
        page.on("request", lambda request: heard.append(request.url))
        page.on("console", lambda message: heard.append(message.text))
        page.on("pageerror", heard.append)
        page.goto(address := (tmp_path / "p.html").as_uri())

        def lit():
            """By their colour, as the reader sees it."""
            return page.locator(".listing").evaluate_all(
                """listings => listings.map(listing => [...listing.children]
                    .filter(one => getComputedStyle(one).backgroundColor == "rgb(255, 229, 138)")
                    .map(one => one.textContent).join())"""
            )

        assert lit() == ["", "", ""]
        page.get_by_text("__syncthreads();").click()
        assert [bool(re.search("BAR.SYNC|s_barrier", one)) for one in lit()] == [True] * 3
        assert not re.search("FMUL|v_mul_f32", str(lit()))
        page.get_by_text("return x * 2.5f;").press("Enter")
        assert [re.findall("BAR|s_barrier|FMUL|v_mul_f32", one) for one in lit()] == [
            ["FMUL"], ["v_mul_f32"], ["v_mul_f32"],
        ]  # fmt: skip
        page.get_by_text("global_store_b32").click()
        assert "held[99 - threadIdx.x]" in page.locator("[aria-pressed=true]").inner_text()
        assert "STG" in lit()[0]
        assert '</script><script>document.title = "ran"' in page.locator("#source").inner_text()
        assert (page.title(), heard) == ("scale.cu · warpwave", [address])
