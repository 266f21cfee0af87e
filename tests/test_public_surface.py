"""What programs may rely on. A release may add to these, and change none."""

import dataclasses
import inspect
import json
import pickle
from unittest import mock

import numpy as np
import pytest
import typer.main

import warpwave as ww
from tests.support.cli import json_rows, warpwave
from tests.support.machine_code import document_of, needs_compilers, storing, write_files
from tests.support.signatures import SIGNATURES
from warpwave.cli import app
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.emulator.checks import KINDS
from warpwave.ops import all_ops, get_op
from warpwave.ops.life.world_file import write_world
from warpwave.runtime.launchers import plan_for
from warpwave.runtime.modules import Module
from warpwave.tools.autotune.kernel import TunedKernel
from warpwave.tools.autotune.result import TuningResult
from warpwave.tools.bench.counters import LaunchFigures

ERRORS = ("Error", "DeviceError", "CompileError", "KernelFault", "StoreError", "TuningError")
COMMANDS = {
    "devices": "--json",
    "tune": "shapes --device --budget --retune --dry-run --out --format --scheduler --json --html"
    " --every-size",
    "import": "table --replace --json",
    "bench": "op --device --shapes --problem --variant --ladder --json --html",
    "profile": "op --problem --variant --device --out -o --json",
    "source": "op --language --problem --variant --target --device",
    "asm": "inputs --target --problem --variant --kernel -I -D --std --threads --shared --listing"
    " --json --html",
    "pairs": "folder --out -o --nvidia --amd -I -D --std --jobs --timeout --memory --scheduler"
    " --json",
    "run": "files --device -I -D --std -L -l --ignore --all-faults --limit",
    "life": "source result steps --device --birth --survive --picture --json",
}
_ATTENTION = "sequences heads kv_heads positions head_size dtype aligned length_dtype start_dtype"
FIELDS = {
    "linear": "M N K dtype out_dtype bias activation x_layout weight_layout gated residual rms_norm"
    " wide_x",
    "gemm": "M N K dtype trans_a trans_b batch epilogue",
    "reduce": "length outer inner dtype reduction out_dtype",
    "scan": "length outer inner dtype reduction out_dtype exclusive",
    "histogram": "length bins dtype edge_dtype spacing values",
    "transpose": "shape axes dtype",
    "conv2d": "images channels height width filters window stride padding dilation groups dtype"
    " layout bias",
    "correlate": "height width window dtype mode",
    "stencil": "height width depth window points steps boundary dtype",
    "life": "depth height width steps birth survive",
    "rms_norm": "rows width dtype wide_x",
    "decode_attention": _ATTENTION,
    "fused_decode_attention": f"{_ATTENTION} qk_norm",
    "quantize": "rows width dtype array_format block zero_points batch rms_norm wide_x",
    "dequantize": "rows width dtype array_format block zero_points batch scale_dtype reordered",
    "quantized_linear": "M N K dtype weight_format weight_block weight_scale_dtype zero_points"
    " reordered x_format x_block x_scale_dtype",
    "grouped_linear": "M N K groups dtype out_dtype bias activation gated x_layout weight_layout"
    " weight_format weight_block weight_scale_dtype zero_points",
    "moe": "tokens hidden intermediate experts top_k dtype out_dtype activation gate_up_bias"
    " down_bias residual routing_dtype weight_layout weight_format weight_block down_block"
    " weight_scale_dtype zero_points",
    "top_experts": "tokens experts top_k dtype normalize",
}
METHODS = {
    ww.Quantized: "values, scale, block=None",
    ww.Quantized.from_gptq: "qweight, qzeros, scales, g_idx=None, version=1, *, group_size=None",
    ww.Quantized.from_awq: "qweight, qzeros, scales, *, group_size=None",
    ww.Quantized.from_compressed_tensors: "weight_packed, weight_scale, weight_zero_point=None, *,"
    " weight_g_idx=None, weight_shape=None, group_size=None",
    ww.Quantized.from_mxfp4: "blocks, scales",
    ww.Quantized.from_packed: "dtype, shape, block, values, scale, zero_point=None, order=None",
    ww.Quantized.map: "self, change",
    Module.set: "self, name, value",
    Module.get: "self, name, dtype=None",
    TunedKernel.__call__: "self, *arguments",
    TunedKernel.config: "self, *arguments",
    TunedKernel.tune: "self, *arguments, expected=None, budget=None, rtol=None, atol=None,"
    " seed=None",
}
TUNING = "hardware variant us own_variant own_us error vendor vendor_us peer_us speedup disturbance"


def spelled(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return str(inspect.Signature(bare))[1:-1]


def test_the_functions_and_the_errors():
    assert sorted(dir(ww)) == sorted([*SIGNATURES, *ERRORS, "Quantized"])
    assert {name: spelled(getattr(ww, name)) for name in SIGNATURES} == SIGNATURES
    assert all(issubclass(getattr(ww, name), ww.Error) for name in ERRORS)


def test_the_methods_and_attributes():
    assert {method: spelled(method) for method in METHODS} == METHODS
    assert " ".join(field.name for field in dataclasses.fields(TuningResult)) == (
        "kernel hardware config us disturbance seconds failed passed"
    )
    q = ww.Quantized(np.ones((2, 8), np.int8), np.ones((2, 1), np.float32))
    assert (q.dtype, q.shape, q.block, q.zero_point, q.order) == (
        "int8",
        (2, 8),
        (1, 8),
        None,
        None,
    )
    assert (q.values.shape, q.scale.shape) == ((2, 8), (2, 1))


def test_what_the_errors_carry():
    fault = ww.KernelFault("message", "race", "k.cu", 7)
    assert (fault.kind, fault.file, fault.line, fault.faults) == ("race", "k.cu", 7, [fault])
    assert (ww.CompileError("message", "log").log, ww.TuningError("message").failed) == ("log", [])
    assert " ".join(sorted(set(KINDS.values()))) == (
        "barrier bounds hazard misaligned race timeout trap uninitialized unsupported waitcnt"
    )


def test_pdl_can_be_switched_off(monkeypatch):
    problem, target = get_op("linear").typical, TYPICAL_TARGETS[0]
    device = mock.Mock(target=target, is_proven=True)
    tensors = get_op("linear").operands(problem)
    call = mock.Mock(op=get_op("linear"), problem=problem, tensors=tensors, device=device)
    variant = call.op.default(problem, target)
    assert all(launch.pdl for launch in plan_for(call, variant).launches)
    monkeypatch.setenv("WARPWAVE_OVERLAP", "0")
    assert not any(launch.pdl for launch in plan_for(call, variant).launches)


def test_those_for_pytorch():
    pytest.importorskip("torch")
    from warpwave import torch

    assert torch.__all__ == [
        "Linear",
        "QuantizedLinear",
        "Report",
        "always_serve",
        "from_pretrained",
        "optimize",
        "report",
        "restore",
        "swap_linears",
    ]
    assert spelled(torch.swap_linears) == "model, max_m=None"
    assert spelled(torch.optimize) == "model, *, quantize=None"
    assert spelled(torch.report) == spelled(torch.restore) == "model"
    assert (
        spelled(torch.from_pretrained) == "name_or_path, device=None, *, quantize=None, **options"
    )
    assert torch.Report({"decoding": 3}, {"float64": 1}).share == 0.75


def test_the_names_in_a_pickle_of_a_swapped_model():
    nn = pytest.importorskip("torch.nn")
    from warpwave.torch import Linear

    def named(name):
        return pickle.loads(f"cwarpwave.torch.modules\n{name}\n.".encode())

    assert named("Linear") is Linear
    subclass = nn.modules.linear.NonDynamicallyQuantizableLinear
    assert type(named("_blank_layer")(subclass)).__bases__ == (subclass, Linear)


def test_the_commands():
    found = {
        name: " ".join(word for parameter in command.params for word in parameter.opts)
        for name, command in typer.main.get_command(app).commands.items()
    }
    assert found == COMMANDS


def test_the_fields_of_problems():
    assert FIELDS.keys() == {op.typical.op for op in all_ops()}
    for op, released in FIELDS.items():
        present = [name for name in get_op(op).typical.field_names() if name in released.split()]
        assert " ".join(present) == released


def test_what_calls_return_and_commands_print(cpu, tmp_path):
    x, shapes, table = np.ones((2, 8), np.float16), tmp_path / "shapes.csv", tmp_path / "table.csv"
    with ww.record(shapes):
        ww.linear(x, x)
    assert list(vars(ww.explain(ww.linear, x, x))) == ["variant", "source", "problem", "device"]
    tuning = vars(ww.tune(ww.linear, x, x, budget=0.001))
    assert " ".join(tuning) == TUNING

    def keys(row):
        return " ".join(row).removeprefix(" ".join(get_op("linear").typical.fields()) + " ")

    tuned = document_of("tune", shapes, "--device=cpu", "--out", table)
    assert keys(tuned["summary"]) == "tuned cached failed planned speedups unstable grouped"
    (row,) = tuned["rows"]
    assert keys(row) == f"status device {TUNING} reason failed_candidates input_times"
    assert row.items() >= tuning.items()
    (row,) = json_rows(warpwave("import", table, "--json"))
    assert keys(row) == "line status hardware variant reason"
    run = warpwave("bench", "linear", "--device=cpu", "--shapes", shapes, "--json")
    assert keys(json.loads(run.stdout)) == "device hardware vendor ceilings rows summary worst"
    assert json.loads(run.stdout)["hardware"] == tuning["hardware"]
    assert keys(json_rows(run)[0]) == (
        "status variant source own_us peer_us no_overlap_us interleaved_own_us interleaved_peer_us"
        " vendor_inaccuracy disturbance floor_us reason speedup speedup_no_overlap"
        " speedup_interleaved floor_share"
    )
    listed = json.loads(warpwave("devices", "--json").stdout)
    assert keys(listed) == "devices unavailable"
    assert keys(listed["devices"][0]) == "device hardware model api arch units memory_bytes"


def test_what_life_and_a_ladder_print(cpu, tmp_path):
    with (world := tmp_path / "world").open("wb") as file:
        write_world(file, np.ones((2, 2, 2), np.uint8), 0)
    ran = document_of("life", world, world, 1, "--device=cpu")
    assert " ".join(ran) == "side time alive steps device seconds"
    ladder = document_of("bench", "reduce", "--ladder", "--device=cpu", "--problem=length=64")
    assert (
        " ".join(ladder)
        == "device hardware problem vendor peer_us floor_us floor_source rungs disturbance"
    )
    rung = ladder["rungs"][0]
    assert " ".join(rung) == "rung variant status own_us gain speedup floor_share reason"


@needs_compilers
def test_what_asm_and_pairs_print_and_write(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    tree, table = write_files(tmp_path / "tree", {"k.cu": storing(1)}), tmp_path / "pairs.parquet"
    shown = document_of("asm", tree / "k.cu", "--target=gfx942")
    assert " ".join(shown) == "columns kernels failed"
    assert " ".join(shown["columns"][0]) == "name target tool"
    assert " ".join(shown["kernels"][0]) == "signature columns diff"
    (code,) = shown["kernels"][0]["columns"]
    assert " ".join(code) == (
        "symbol target registers shared_bytes stack_bytes spilled_bytes max_threads wave_size"
        " scalar_registers spilled_scalars threads dynamic_shared_bytes occupancy mix listing"
    )
    assert " ".join(code["occupancy"]) == "blocks warps max_warps limits"
    assert " ".join(code["listing"][0]) == "text source"
    summary = document_of("pairs", tree, "-o", table)
    assert " ".join(summary) == "files pairs failed duplicates unpaired without_kernels resumed"
    assert " ".join(parquet.read_schema(table).names) == (
        "sass rdna function_hash file_hash path signature source nvidia_target amd_target"
        " nvidia_compiler amd_compiler nvidia_flags amd_flags nvidia_registers nvidia_shared_bytes"
        " nvidia_stack_bytes nvidia_spilled_bytes amd_registers amd_shared_bytes amd_stack_bytes"
        " amd_spilled_bytes amd_scalar_registers"
    )


def test_what_profile_prints_of_a_launch():
    assert " ".join(field.name for field in dataclasses.fields(LaunchFigures)) == (
        "kernel blocks threads registers shared_bytes us dram_gb_per_s memory_percent memory_parts"
        " compute_percent tensor_percent occupancy_percent allowed_occupancy_percent"
        " occupancy_limit bank_conflicts shared_wavefronts stalls bound bound_detail"
    )
