"""More than 2³² elements."""

import numpy as np
import pytest

import warpwave as ww

LENGTH = 2**32 + 1


def test_an_argmax_and_a_sum_past_32_bits(cpu):
    values = np.zeros(LENGTH + 70, np.int8)  # pages that are only read take no memory
    values[[5, LENGTH + 3]] = 1, 2
    assert (ww.reduce(values, "argmax"), ww.reduce(values)) == (LENGTH + 3, 3)


@pytest.fixture
def ones(cuda):
    torch = pytest.importorskip("torch")
    if torch.cuda.mem_get_info(cuda.name)[0] < 10 * LENGTH:
        pytest.skip("needs 40 GiB of free GPU memory")
    yield torch.ones(LENGTH, dtype=torch.uint8, device=cuda.name)
    torch.cuda.empty_cache()


def test_a_sum_an_argmax_and_a_count(ones):
    ones[-1] = 2
    assert (ww.reduce(ones), ww.reduce(ones, "argmax")) == (LENGTH + 1, LENGTH - 1)
    assert ww.histogram(ones, 3, (0, 3))[0].tolist() == [0, LENGTH - 1, 1]


@pytest.mark.parametrize(
    "variant",
    [None, "single_pass-threads256-vectors8-l2_prefetch0", "three_phase-threads256-vectors4"],
)
def test_a_scan_is_right_to_the_end(ones, variant):
    torch, sums = pytest.importorskip("torch"), ww.scan(ones, variant=variant)
    for first in range(0, LENGTH, 2**27):
        part = sums[first : first + 2**27]
        assert torch.equal(part, torch.arange(first + 1, first + 1 + len(part), device=ones.device))


def test_a_transpose(ones):
    torch = pytest.importorskip("torch")
    x = ones.new_empty((65_540, 65_537)).random_()
    assert torch.equal(ww.transpose(x), x.T)
