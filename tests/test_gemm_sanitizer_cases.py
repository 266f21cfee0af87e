"""Small cases of each family with ragged edges, for compute-sanitizer and Oclgrind.

Every buffer has its exact size, so those tools see any overrun. PyTorch is never imported.
"""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from gemm_checks import normal, wrong_elements

import warpwave as ww
from warpwave.model import Target
from warpwave.model.dtypes import numpy_dtype
from warpwave.ops import GEMM, parse_problem

PIPELINED = "pipelined-m{}-n{}-k8-split{}-rows{}-columns{}-vector{}-buffers{}"
CASES = {
    "naive-coalesced0": "dtype=complex64,trans_a=C,batch=2",
    "shared-rows4": "dtype=float64,trans_b=T,epilogue=beta",
    "tiled-m16-n64": "dtype=float16,trans_a=T",
    "dots-m4": "N=5,K=70,batch=2,epilogue=alpha",
    PIPELINED.format(32, 32, 1, 4, 4, 4, 2): "M=36,N=44,K=28,batch=2",
    PIPELINED.format(48, 48, 2, 6, 6, 4, 1): "K=45,trans_a=T,trans_b=T,epilogue=beta",
    PIPELINED.format(16, 64, 1, 2, 4, 1, 2): "dtype=complex128,trans_a=R,trans_b=C",
    # Four passes of packets along K, whose addresses NVRTC 13.0 can get wrong.
    "pipelined-m64-n128-k16-split1-rows8-columns8-vector4-buffers2": "M=68,N=132,K=40",
    "mma_double-m32-n32-k16-split2-down2-across2-stages3": "dtype=float64,M=38,N=42,K=150",
    "mma_double-m32-n32-k16-split1-down2-across1-stages2": "dtype=float64,K=53,trans_a=T,trans_b=T",
    "mma_double-m32-n32-k8-split1-down2-across2-stages4": "dtype=complex128,K=53,trans_a=C,batch=2",
    "matrix_direct-m32-n16-split2-waves4": "dtype=bfloat16,K=328,trans_b=T,batch=2,epilogue=beta",
    "matrix_tiled-m96-n64-split2-buffers2-direct0": "dtype=float16,M=101,N=68,K=328,trans_b=T",
    "matrix_tiled-m128-n128-split1-buffers1-direct0": "dtype=bfloat16,M=130,K=203,batch=3",
    "matrix_tiled-m256-n256-split1-buffers2-direct1": "dtype=bfloat16,M=260,N=70,K=136,trans_b=T",
    "matrix_wide-m128-n128-split2-k8": "M=131,K=77,trans_a=T,epilogue=beta",
    "matrix_wide-m64-n64-split1-k16": "dtype=float64,M=66,N=70,K=50,batch=2",
    "mma_tiled-m32-n64-stages2": "dtype=bfloat16,K=200,trans_b=T,batch=3",
    "wgmma_persistent-m64-n64-down2-across2-band8-share1-ahead2-lead8": (
        "dtype=bfloat16,M=136,N=152,K=200,trans_a=T,batch=3,epilogue=beta"
    ),
}


def problem_of(fields):
    given = dict(pair.split("=") for pair in fields.split(","))
    return parse_problem({"op": "gemm", "M": 37, "N": 43, "K": 21} | given)


@pytest.mark.parametrize("name", CASES)
def test_ragged_edges(device, name):
    problem = problem_of(CASES[name])
    if not (variant := GEMM.variant(name, problem, device.target)):
        pytest.skip(f"needs another device than {device}")
    tensors, dtype = GEMM.operands(problem), numpy_dtype(problem.dtype)
    plan, numbers = (
        GEMM.plan(variant, problem, tensors, device.target),
        GEMM.sample_numbers(problem),
    )
    memory = {key: normal(t.size, dtype, seed) for seed, (key, t) in enumerate(tensors.items())}
    sizes = {key: values.nbytes for key, values in memory.items()} | dict(plan.scratch)
    buffers = {key: device.allocate(nbytes) for key, nbytes in sizes.items()}
    for key, values in memory.items():
        device.upload(buffers[key].address, values)
    addresses = {"c": 0} | {key: buffer.address for key, buffer in buffers.items()}
    device.load(plan, list(addresses))(list(addresses.values()), device.stream, numbers)
    device.download(memory["out"], addresses["out"])
    arrays = {
        k: np.ndarray(t.shape, dtype, memory[k], 0, t.byte_strides) for k, t in tensors.items()
    }
    for key, is_conjugate in zip("ab", problem.conjugates, strict=True):
        arrays[key] = arrays[key].conj() if is_conjugate else arrays[key]
    assert not len(wrong_elements(arrays.pop("out"), **arrays, **numbers))


def under_oclgrind(*arguments):
    """All that it prints, since its exit status says nothing."""
    simulators = [str(device) for device in ww.devices() if "Oclgrind" in device.target.name]
    if not simulators:
        pytest.skip("needs Oclgrind")
    command = [sys.executable, *(argument.format(device=simulators[0]) for argument in arguments)]
    environment = os.environ | {"OCLGRIND_DATA_RACES": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout, re.sub(r"\d+ warnings? generated\.\n", "", done.stderr)  # it ignores -w


def assert_ragged_edges_clean(file, passes):
    tests = f"{file}::test_ragged_edges"
    output, errors = under_oclgrind("-m", "pytest", "-qs", "--devices={device}", tests)
    assert f"{passes} passed" in output
    assert not errors


def test_the_portable_kernels_are_clean_under_oclgrind():
    portable = sum(
        bool(GEMM.variant(n, problem_of(f), Target("opencl", "gpu"))) for n, f in CASES.items()
    )
    assert_ragged_edges_clean(__file__, portable)


def test_oclgrind_reports_a_missing_barrier(tmp_path):
    script = tmp_path / "racy.py"
    script.write_text("""
import sys
import numpy as np
import warpwave as ww
from warpwave.toolchains import opencl
sound = opencl.source_text
opencl.source_text = lambda kernel: sound(kernel).replace("ww_barrier();", "")
ww.matmul(np.ones((4, 4), "f"), np.ones((4, 4), "f"), device=sys.argv[1], variant="shared-rows1")
""")
    assert "data race" in under_oclgrind(str(script), "{device}")[1]
