"""Small cases of each family of conv2d, correlate, stencil and life, for compute-sanitizer and
Oclgrind. Every buffer has its exact size, so those tools see any overrun.
"""

import pytest
from test_gemm_sanitizer_cases import assert_ragged_edges_clean
from test_streaming_sanitizer_cases import check_in_exact_buffers, problem_of

_CONV = "op=conv2d,images=2,height=7,width=9"
PROBLEMS = [
    f"{_CONV},channels=3,filters=5,window=3x2,stride=2x1,padding=1,dilation=1x2,bias=1",
    f"{_CONV},channels=16,filters=6,window=2,padding=same,groups=2,dtype=bfloat16,layout=nhwc",
    f"{_CONV},channels=8,filters=8,window=3,padding=1,groups=8,dtype=float16,layout=nhwc",
    "op=correlate,height=19,width=68,window=4x5",
    "op=correlate,height=3,width=2,window=7,dtype=float64,mode=constant",
    "op=stencil,depth=5,height=11,width=13,steps=3",
    "op=stencil,height=21,width=36,window=5x3,points=box,steps=2,boundary=wrap",
    "op=life,depth=5,height=9,width=37,steps=2,birth=4x5",
    "op=life,depth=64,height=1,width=3",
    f"{_CONV},channels=72,filters=40,window=3,stride=1x2,padding=1,dtype=bfloat16,layout=nhwc",
]


@pytest.mark.parametrize("fields", PROBLEMS)
def test_ragged_edges(device, fields):
    check_in_exact_buffers(problem_of(fields), device)


def test_the_kernels_are_clean_under_oclgrind():
    assert_ragged_edges_clean(__file__, len(PROBLEMS))
