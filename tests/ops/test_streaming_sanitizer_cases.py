"""Small cases of each family of reduce, scan, histogram and transpose, for compute-sanitizer and
Oclgrind. Every buffer has its exact size, so those tools see any overrun.
"""

import pytest

from tests.support.oclgrind import assert_ragged_edges_clean
from tests.support.small_cases import STREAMING_PROBLEMS, check_in_exact_buffers, problem_of


@pytest.mark.parametrize("fields", STREAMING_PROBLEMS)
def test_ragged_edges(device, fields):
    check_in_exact_buffers(problem_of(fields), device)


@pytest.mark.slow
def test_the_kernels_are_clean_under_oclgrind():
    assert_ragged_edges_clean(__file__, len(STREAMING_PROBLEMS))
