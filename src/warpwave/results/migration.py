"""What changed in stored results between format 1 and format 2."""

import re

# The variants that were renamed, each as its family and parameters. Values and their order stay.
_RENAMED = {
    "wgmma_split m n split share ahead lead": (
        "wgmma_splitk m n split_k ctas_per_sm l2_prefetch pdl_trigger"
    ),
    "wgmma_persistent m n down across band share ahead lead": (
        "wgmma_persistent m n cluster_m cluster_n group_m ctas_per_sm l2_prefetch pdl_trigger"
    ),
    "mma_direct m n warps prefetch release": "mma_direct m n warps l2_prefetch pdl_trigger",
    "mma_double m n k split down across stages": "mma_double m n k split_k warps_m warps_n stages",
    "matrix_direct m n split waves": "matrix_direct m n split_k waves",
    "matrix_tiled m n split buffers direct": "matrix_tiled m n split_k stages direct_to_lds",
    "matrix_wide m n split k": "mfma_float m n split_k k",
    "pipelined m n k split rows columns vector buffers": (
        "pipelined m n k split_k thread_m thread_n vector stages"
    ),
    "shared rows": "shared thread_m",
    "dots m": "gemv m",
    "stream m": "gemv_dot m",
    "sweep m": "gemv_axpy m",
    "panels v k": "packed_a vectors k",
    "packed v across k": "packed vectors panels_n k",
    # conv2d
    "wgmma_implicit m n down across share": "wgmma_implicit m n cluster_m cluster_n ctas_per_sm",
    "plain": "naive",
    "core pixels v": "cpu pixels vectors",
    # scan
    "phases threads packets": "three_phase threads vectors",
    "single_pass threads packets ahead": "single_pass threads vectors l2_prefetch",
    "chain kib": "chained kib",
    # correlate and stencil
    "march across down rows levels depth planes": (
        "march threads_x threads_y rows time_steps prefetch planes"
    ),
    "direct across down planes": "direct threads_x threads_y planes",
    "core strip rows": "cpu strip rows",
    # life
    "core rows planes": "cpu rows planes",
}


def variant_in_format_2(name: str) -> str:
    """Any name that did not change, or that format 1 never had, is returned as it is."""
    renamed = _RENAMED.get(re.sub(r"\d*(-|$)", " ", name).strip())
    values = re.findall(r"-[a-z]+(\d+)", name)
    if renamed is None or len(values) != renamed.count(" "):
        return name
    family, *parameters = renamed.split()
    return "-".join([family, *map("".join, zip(parameters, values, strict=True))])
