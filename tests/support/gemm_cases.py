"""A small case with ragged edges for each GEMM family, run in buffers of their exact sizes."""

import numpy as np
import pytest

from tests.support.gemm import normal, wrong_elements
from warpwave.core import round_up
from warpwave.core.dtypes import numpy_dtype
from warpwave.ops import GEMM, parse_problem

PIPELINED = "pipelined-m{}-n{}-k8-split_k{}-thread_m{}-thread_n{}-vector{}-stages{}"
CASES = {
    "naive-coalesced0": "dtype=complex64,trans_a=C,batch=2",
    "shared-thread_m4": "dtype=float64,trans_b=T,epilogue=beta",
    "tiled-m16-n64": "dtype=float16,trans_a=T",
    "gemv-m4": "N=5,K=70,batch=2,epilogue=alpha",
    PIPELINED.format(32, 32, 1, 4, 4, 4, 2): "M=36,N=44,K=28,batch=2",
    PIPELINED.format(48, 48, 2, 6, 6, 4, 1): "K=45,trans_a=T,trans_b=T,epilogue=beta",
    PIPELINED.format(16, 64, 1, 2, 4, 1, 2): "dtype=complex128,trans_a=R,trans_b=C",
    # Four passes of vectors along K, whose addresses NVRTC 13.0 can get wrong.
    "pipelined-m64-n128-k16-split_k1-thread_m8-thread_n8-vector4-stages2": "M=68,N=132,K=40",
    "mma_double-m32-n32-k16-split_k2-warps_m2-warps_n2-stages3": "dtype=float64,M=38,N=42,K=150",
    "mma_double-m32-n32-k16-split_k1-warps_m2-warps_n1-stages2": (
        "dtype=float64,K=53,trans_a=T,trans_b=T"
    ),
    "mma_double-m32-n32-k8-split_k1-warps_m2-warps_n2-stages4": (
        "dtype=complex128,K=53,trans_a=C,batch=2"
    ),
    "matrix_direct-m32-n16-split_k2-waves4": "dtype=bfloat16,K=328,trans_b=T,batch=2,epilogue=beta",
    "matrix_tiled-m96-n64-split_k2-stages2-direct_to_lds0": (
        "dtype=float16,M=101,N=68,K=328,trans_b=T"
    ),
    "matrix_tiled-m128-n128-split_k1-stages1-direct_to_lds0": "dtype=bfloat16,M=130,K=203,batch=3",
    "matrix_tiled-m256-n256-split_k1-stages2-direct_to_lds1": (
        "dtype=bfloat16,M=260,N=70,K=136,trans_b=T"
    ),
    "mfma_float-m128-n128-split_k2-k8": "M=131,K=77,trans_a=T,epilogue=beta",
    "mfma_float-m64-n64-split_k1-k16": "dtype=float64,M=66,N=70,K=50,batch=2",
    "skinny-m4-n16-k512-split_k1": "M=3,N=44,K=600,trans_b=T,epilogue=beta",
    "skinny-m8-n32-k256-split_k3": "M=11,K=301,trans_a=T,batch=2",
    "skinny-m1-n4-k1024-split_k1": "dtype=float64,N=1,K=1029",
    "skinny-m16-n128-k32-split_k10": "dtype=complex64,M=17,N=130,K=330,trans_a=C,trans_b=R",
    "mma_unaligned-m8-n32-k128-split_k1": "dtype=bfloat16,M=5,K=659,trans_b=T,epilogue=beta",
    "mma_unaligned-m48-n64-k128-split_k2": "dtype=float16,N=67,K=803,trans_a=T,batch=2",
    "mma_unaligned-m64-n64-k64-split_k1": "dtype=bfloat16,M=69,N=70,K=330,trans_b=T",
    "wgmma_splitk-m16-n128-split_k3-ctas_per_sm2-l2_prefetch4-pdl_trigger8": (
        "dtype=bfloat16,M=21,N=152,K=459"
    ),
    "wgmma_swapped-m80-cluster_m2-cluster_n2": "dtype=bfloat16,M=149,N=264,K=200,trans_b=T",
    "wgmma_swapped-m128-cluster_m1-cluster_n1": (
        "dtype=float16,M=136,N=139,K=72,trans_a=T,epilogue=alpha"
    ),
    "wgmma_unaligned-m64-n64-split_k1": "dtype=bfloat16,M=69,N=70,K=458,trans_b=T,epilogue=beta",
    "wgmma_unaligned-m128-n128-split_k3": "dtype=float16,M=142,N=140,K=1226,trans_a=T",
    "wgmma_unaligned-m192-n128-split_k2": "dtype=bfloat16,M=196,N=67,K=200,trans_a=T,trans_b=T",
    "wgmma_unaligned-m256-n64-split_k8": "dtype=bfloat16,M=261,N=72,K=532",
    "mma_tiled-m32-n64-stages2": "dtype=bfloat16,K=200,trans_b=T,batch=3",
    "mma_tiled-m64-n128-stages3": "dtype=float16,M=136,N=152,K=203,trans_a=T,epilogue=beta",
    "mma_splitk-m32-n64-stages4-split_k5": "dtype=bfloat16,N=72,K=456",
    "wgmma_persistent-m64-n64-cluster_m2-cluster_n2-group_m8"
    "-ctas_per_sm1-l2_prefetch2-pdl_trigger8": (
        "dtype=bfloat16,M=136,N=152,K=200,trans_a=T,batch=3,epilogue=beta"
    ),
}


def problem_of(fields):
    given = dict(pair.split("=") for pair in fields.split(","))
    return parse_problem({"op": "gemm", "M": 37, "N": 43, "K": 21} | given)


def check_gemm_case(device, name):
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
    if variant.family == "mma_unaligned":
        # memcheck takes a `cp.async` for a read of 16 bytes even if its source size is smaller.
        sizes |= {key: round_up(sizes[key], 16) for key in "ab"}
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
