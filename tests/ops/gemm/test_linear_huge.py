"""Sizes at which a grid or a 32-bit offset runs out. Operands and reference stay on the GPU."""

import pytest

import warpwave as ww
from tests.support.linear import variant_names

_CHUNK_ELEMENTS = 2**27


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(7_200_000, 16, 12), (40_960, 128_256, 64), (8, 525_000, 8192), (525_000, 16, 8192)],
    ids=["many rows", "result past 2**32", "weight past 2**32", "x past 2**32"],
)
def test_every_element_of_a_huge_product(cuda, m, n, k):
    torch = pytest.importorskip("torch")
    needed = 2 * (m * k + n * k + m * n) + 48 * _CHUNK_ELEMENTS
    if torch.cuda.mem_get_info(cuda.name)[0] < needed:
        pytest.skip(f"needs {needed / 2**30:.0f} GiB of free GPU memory")
    try:
        failures = wrong_variants(torch, cuda, m, n, k)
    finally:
        torch.cuda.empty_cache()
    assert not failures


def wrong_variants(torch, device, m, n, k):
    """Small whole numbers sum exactly, so the result must equal float64's, rounded."""
    generator = torch.Generator(device.name).manual_seed(0)
    placed = {"dtype": torch.bfloat16, "device": device.name}
    x, weight, bias = (
        torch.empty(shape, **placed).random_(-3, 4, generator=generator)
        for shape in ((m, k), (n, k), (n,))
    )
    out = torch.empty((m, n), **placed)
    column_step = min(n, _CHUNK_ELEMENTS // k)
    row_step = _CHUNK_ELEMENTS // max(k, column_step)
    chunks = [
        (slice(top, top + row_step), slice(left, left + column_step))
        for top in range(0, m, row_step)
        for left in range(0, n, column_step)
    ]
    failures = {}
    for name in variant_names(x, weight, bias, sampling={"seeded": 0}):
        ww.linear(x, weight, bias, out=out.fill_(torch.nan), variant=name)
        for rows, columns in chunks:
            exact = x[rows].double() @ weight[columns].double().T + bias[columns].double()
            if not torch.equal(out[rows, columns], exact.to(out.dtype)):
                failures[name] = rows, columns
                break
    return failures
