"""A problem's text, which the commands print, is one that `--problem` reads back."""

import pytest

from warpwave.ops import all_ops, parse_problem


def parsed(text):
    return parse_problem(dict(field.split("=") for field in text.split(",")))


# In each, a field has the value that would be its default but for another field.
DEPENDENT_DEFAULTS = [
    "op=linear,M=1,N=2,K=3,dtype=float16,out_dtype=bfloat16",
    "op=quantize,rows=9,width=512,array_format=int4,block=row",
    "op=dequantize,rows=9,width=512,array_format=int4,scale_dtype=float32",
    "op=reduce,length=9,dtype=int32,out_dtype=float32",
    "op=grouped_linear,M=1,N=2,K=3,groups=4,dtype=float16,out_dtype=bfloat16",
]


@pytest.mark.parametrize(
    "problem", [*(op.typical for op in all_ops()), *map(parsed, DEPENDENT_DEFAULTS)], ids=str
)
def test_the_text_of_a_problem_gives_that_problem(problem):
    assert parsed(f"op={problem.op},{problem}") == problem
